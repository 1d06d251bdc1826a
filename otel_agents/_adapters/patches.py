"""Puts wrappers on other libraries' methods, and takes them off again."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from otel_agents._guard import guard


class Seam(NamedTuple):
    owner: Any
    name: str
    wrap: Callable[[Any], Any]
    #: What cannot be recorded without it. None if only some versions of LangGraph have the feature.
    gives: str | None
    #: Whether it is of use even if runs cannot be followed.
    alone: bool = False


class Hooks:
    """In place for as long as anyone holds them."""

    def __init__(self, seams: Callable[[], list[Seam]]) -> None:
        self._seams = seams
        self._renew_lock()
        self._holders = 0
        self._installed: list[tuple[Seam, Any, Any]] = []
        #: What this version of LangGraph does not let us record.
        self.lost: tuple[str, ...] = ()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    @property
    def working(self) -> list[str]:
        """What is being recorded."""
        return list(dict.fromkeys(s.gives for s, _, _ in self._installed if s.gives and s.gives not in self.lost))

    def acquire(self) -> None:
        with self._lock:
            self._holders += 1
            if self._holders == 1:
                self._install()

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._uninstall()

    def _install(self) -> None:
        present = {seam: vars(seam.owner).get(seam.name) if seam.owner else None for seam in self._seams()}
        gone = [seam for seam, original in present.items() if original is None and seam.gives]
        self.lost = tuple(dict.fromkeys(seam.gives for seam in gone if seam.gives))
        if gone:
            names = ", ".join(seam.name for seam in gone)
            message = f"this version of LangGraph lacks {names}, so {', '.join(self.lost)} cannot be traced"
            guard.warn_once("seams", f"{message}, and no invariant can hold; upgrade otel-agents")
        still_wrapped = {seam[:2] for seam, _, _ in self._installed}
        for seam, original in present.items():
            if original is not None and (seam.alone or "runs" not in self.lost) and seam[:2] not in still_wrapped:
                function = getattr(original, "__func__", original)
                wrapper = functools.wraps(function)(seam.wrap(function))
                placed = staticmethod(wrapper) if isinstance(original, staticmethod) else wrapper
                setattr(seam.owner, seam.name, placed)
                self._installed.append((seam, original, placed))

    def _uninstall(self) -> None:
        # Where someone has wrapped our wrapper, it has to stay. With no session, it does nothing.
        for entry in self._installed[:]:
            seam, original, placed = entry
            current = vars(seam.owner).get(seam.name)
            if current is placed:
                setattr(seam.owner, seam.name, original)
            if current is placed or current is original or current is None:
                self._installed.remove(entry)
