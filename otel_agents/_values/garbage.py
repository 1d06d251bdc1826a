"""Holds off the garbage collector while many objects are made that are all kept, and that it would only rescan."""

import contextlib
import gc
import os
from collections.abc import Iterator

_pauses: list[None] = []


@contextlib.contextmanager
def garbage_collector_paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.pop()


def _resume_in_child() -> None:
    if _pauses:
        gc.enable()


if hasattr(os, "register_at_fork"):
    # The thread that paused it is not in the child.
    os.register_at_fork(after_in_child=_resume_in_child)
