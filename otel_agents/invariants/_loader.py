"""Loads every rule in a file or a module."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import xxhash

from otel_agents.invariants._rule import Invariant


class LoadError(ValueError):
    """A file or module that the user named cannot be loaded."""


def load_module(source: str, *, take_name: bool = True) -> ModuleType:
    """Import `path/to/file.py` or `dotted.module`, once.

    Without `take_name`, a file outside a package gets a private module name, unless `import` finds it already.
    """
    try:
        if source.lower().endswith(".py") or "/" in source or Path(source).is_file():
            return _load_file(Path(source).resolve(), source, take_name)
        _make_importable(Path.cwd())
        return importlib.import_module(source)
    except LoadError:
        raise
    except (Exception, SystemExit) as error:
        raise LoadError(f"cannot load {source}: {type(error).__name__}: {error}") from error


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _load_file(path: Path, shown: str, take_name: bool) -> ModuleType:
    if not path.is_file():
        raise LoadError(f"cannot load {shown}: no such file")
    name = f"_otel_agents_{xxhash.xxh3_64_hexdigest(str(path).encode(errors='replace'))}"
    own_name = _import_name(path, take_name)
    _make_importable(path.parent)
    if name not in sys.modules:
        if own_name:
            return importlib.import_module(own_name)
        # Python knows the extension only in lower case.
        loader = SourceFileLoader(name, str(path)) if path.suffix.lower() == ".py" else None
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        if spec is None or spec.loader is None:
            raise LoadError(f"cannot load {shown}: not a Python file")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import_name(path: Path, take_name: bool) -> str | None:
    """The name under which `import` finds this very file, so that relative imports work and the app shares our copy."""
    root = next((folder for folder in path.parents if not (folder / "__init__.py").is_file()), path.parent)
    parts = path.relative_to(root).with_suffix("").parts
    if parts[-1] == "__main__" or not all(part.isidentifier() for part in parts):
        return None
    if take_name or root != path.parent:
        _make_importable(root)
    found = importlib.util.find_spec(parts[0])
    expected = path if root == path.parent else root / parts[0] / "__init__.py"
    is_same = found and found.origin and Path(found.origin).resolve() == expected
    return ".".join(parts).removesuffix(".__init__") if is_same else None


def load_invariants(sources: Iterable[str]) -> tuple[Invariant, ...]:
    """The rules at each module's top level, alone or in a list, tuple, set or dict."""
    rules: list[Invariant] = []
    for source in sources:
        # The app's folder may not be on the path yet, and may have a rules.py of its own.
        module = load_module(source, take_name=False)
        found = [rule for value in vars(module).values() for rule in _rules_in(value)]
        if not found:
            raise LoadError(f"{source} defines no invariants; decorate a function with @otel_agents.invariant")
        rules += found
    return tuple(dict.fromkeys(rules))


def _rules_in(value: object) -> list[Invariant]:
    items = value.values() if type(value) is dict else value if isinstance(value, list | tuple | set) else (value,)
    return [item for item in items if isinstance(item, Invariant)]
