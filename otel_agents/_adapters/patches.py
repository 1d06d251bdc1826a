"""The one registry of the wrappers that we put on other libraries' functions."""

import functools
import inspect
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from otel_agents._guard import guard


class Patch(NamedTuple):
    owner: Any
    name: str
    #: It can return None to leave the function as it is.
    wrap: Callable[[Any], Any]
    #: What it lets us record, as named in the warning if the function is missing. None if no warning is needed.
    gives: str | None
    #: Whether to apply it even if the patches that follow runs cannot be applied.
    alone: bool = False
    #: Whether to also wrap the method wherever a subclass overrides it, even one that is defined later.
    overrides: bool = False
    #: Whether the owner may only inherit it, as a socket does from a class that cannot be changed.
    inherited: bool = False


class _Applied(NamedTuple):
    holder: "PatchSet"
    patch: Patch
    #: None if the owner only inherited it.
    original: Any
    wrapper: Any


#: Oldest first. Two sets can wrap one function, as tracing and fault injection both do with `BaseTool.run`.
_applied: list[_Applied] = []
_lock = threading.RLock()


class PatchSet:
    """Patches that are in place for as long as anyone holds the set."""

    def __init__(self, patches: Callable[[], list[Patch]]) -> None:
        self.patches = patches
        self.holders = 0
        #: What this version of LangGraph does not let us record.
        self.lost: tuple[str, ...] = ()

    @property
    def working(self) -> list[str]:
        """What is being recorded."""
        given = (each.patch.gives for each in _applied if each.holder is self)
        return [name for name in dict.fromkeys(given) if name and name not in self.lost]

    def acquire(self) -> None:
        with _lock:
            self.holders += 1
            if self.holders == 1:
                self._apply()

    def release(self) -> None:
        with _lock:
            self.holders -= 1
            if self.holders == 0:
                _remove_unheld()

    def _apply(self) -> None:
        present = {patch: _function_of(patch) if patch.owner else None for patch in self.patches()}
        gone = [patch for patch, original in present.items() if original is None and patch.gives]
        self.lost = tuple(dict.fromkeys(patch.gives for patch in gone if patch.gives))
        if gone:
            names = ", ".join(patch.name for patch in gone)
            message = f"this version of LangGraph lacks {names}, so {', '.join(self.lost)} cannot be traced"
            guard.warn_once("patches", f"{message}, and no invariant can hold; upgrade otel-agents")
        wanted = [patch for patch in present if present[patch] is not None]
        wanted = [patch for patch in wanted if patch.alone or "runs" not in self.lost]
        self._place(patch for patch in wanted if not patch.overrides)
        for base in {patch.owner for patch in wanted if patch.overrides}:
            self._follow_subclasses(base, [patch for patch in wanted if patch.overrides and patch.owner is base])

    def _place(self, patches: Iterable[Patch]) -> None:
        wrapped = {each.patch[:2] for each in _applied if each.holder is self}
        for patch in patches:
            if patch[:2] not in wrapped:
                wrapped.add(patch[:2])
                original, found = vars(patch.owner).get(patch.name), _function_of(patch)
                function = getattr(found, "__func__", found)
                if (made := patch.wrap(function)) is None:
                    continue
                wrapper = functools.wraps(function)(made)
                placed = staticmethod(wrapper) if isinstance(original, staticmethod) else wrapper
                setattr(patch.owner, patch.name, placed)
                _applied.append(_Applied(self, patch, original, placed))

    def _follow_subclasses(self, base: Any, patches: list[Patch]) -> None:
        original = vars(base).get("__init_subclass__")

        def init_subclass(cls: Any, /, **options: Any) -> None:
            (original.__get__(None, cls) if original else super(base, cls).__init_subclass__)(**options)
            with _lock:
                if self.holders:
                    self._place(_as_defined_for([cls], patches))

        self._place(_as_defined_for(_with_subclasses(base), patches))
        base.__init_subclass__ = hook = classmethod(init_subclass)
        _applied.append(_Applied(self, Patch(base, "__init_subclass__", classmethod, None), original, hook))


def _function_of(patch: Patch) -> Any:
    return getattr(patch.owner, patch.name, None) if patch.inherited else vars(patch.owner).get(patch.name)


def _with_subclasses(cls: type) -> list[type]:
    children: list[type] = type.__subclasses__(cls)
    return [cls, *(each for child in children for each in _with_subclasses(child))]


def _as_defined_for(classes: list[type], patches: list[Patch]) -> Iterator[Patch]:
    """The patches, moved to each class or mixin from which these classes get the method."""
    for cls, patch in itertools.product(classes, patches):
        owner = next(each for each in cls.__mro__ if patch.name in vars(each))
        method = vars(owner)[patch.name]
        if inspect.isfunction(method) and not getattr(method, "__isabstractmethod__", False):
            yield patch._replace(owner=owner)


def _remove_unheld() -> None:
    # Where someone has wrapped our wrapper, it has to stay. With no session, it does nothing.
    for index, (holder, patch, original, wrapper) in reversed(list(enumerate(_applied))):
        if not holder.holders:
            current = vars(patch.owner).get(patch.name)
            if current is wrapper and original is None:
                delattr(patch.owner, patch.name)
            elif current is wrapper:
                setattr(patch.owner, patch.name, original)
            if current is wrapper or current is original or current is None or _is_unwrapped(current, patch):
                del _applied[index]


def _is_unwrapped(function: Any, patch: Patch) -> bool:
    """Whether it is the class's own method again, as when a patch from before ours was undone and took ours with it."""
    code = getattr(function, "__code__", None)
    own_name = f"{getattr(patch.owner, '__qualname__', '')}.{patch.name}"
    return getattr(code, "co_qualname", None) == own_name and not hasattr(function, "__wrapped__")


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
