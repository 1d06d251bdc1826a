"""Runs a script or a module as `python` does.

`runpy.run_path` and `run_module` take `__main__` away when its last line has run, which breaks pickling in the threads
and exit handlers that go on.
"""

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType
from typing import Any

# What `python -m` itself calls.
_run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def first_on_path(target: str, *, module: bool) -> str:
    if module:
        return os.getcwd()
    return os.path.abspath(target) if _holds_main(target) else os.path.dirname(os.path.realpath(target))


def run_as_main(target: str, *, module: bool) -> None:
    main: Any = ModuleType("__main__")
    main.__builtins__ = builtins
    sys.modules["__main__"] = main
    if module:
        _run_as_main(target)
    elif _holds_main(target):
        _run_as_main("__main__", alter_argv=False)
    else:
        path = main.__file__ = os.path.abspath(target)
        compiled = path.endswith(".pyc")
        loader = main.__loader__ = (SourcelessFileLoader if compiled else SourceFileLoader)("__main__", path)
        # A script's bytecode is never cached.
        code: Any = (
            loader.get_code("__main__") if compiled else compile(loader.get_data(path), path, "exec", dont_inherit=True)
        )
        exec(code, vars(main))


def _holds_main(target: str) -> bool:
    """Whether it is a folder or a zip file."""
    return pkgutil.get_importer(os.path.abspath(target)) is not None
