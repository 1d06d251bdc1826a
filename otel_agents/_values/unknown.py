"""Stand-ins for what a trace does not hold. Reading one makes the verdict `unknown`, never a guess."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

# While a rule runs, each unknown value that it touches is listed here. So it is `unknown` even if it catches the error.
doubts: ContextVar[list[str] | None] = ContextVar("otel_agents_doubts", default=None)


def doubt(reason: str) -> None:
    if (found := doubts.get()) is not None:
        found.append(reason)


@contextlib.contextmanager
def doubts_set_aside() -> Iterator[None]:
    """For code that deals with `UnknownValue` itself, so that the rule which it serves can still be decided."""
    token = doubts.set([])
    try:
        yield
    finally:
        doubts.reset(token)


class UnknownValue(Exception):
    """The value was cut, redacted, not restorable or not recorded."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        doubt(reason)


class Unreadable:
    """Raises UnknownValue however it is used."""

    __slots__ = ("_reason",)

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            doubt(object.__getattribute__(self, "_reason"))
            raise AttributeError(name)
        _refuse(self)

    def __repr__(self) -> str:
        doubt(self._reason)
        return f"<unknown: {self._reason}>"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # isinstance() reads this before it answers False, and that answer would be a guess.
        doubt(self._reason)
        return type(self)


def _refuse(stand_in: Unreadable, *args: Any) -> NoReturn:
    raise UnknownValue(object.__getattribute__(stand_in, "_reason"))


_BINARY = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "divmod", "pow", "and", "or", "xor")
for _name in (
    *("bool", "len", "iter", "reversed", "contains", "getitem", "call", "hash", "str", "format", "bytes", "fspath"),
    *("eq", "ne", "lt", "le", "gt", "ge", "int", "float", "complex", "index", "round", "abs", "neg", "pos", "invert"),
    *(prefix + name for name in (*_BINARY, "lshift", "rshift") for prefix in ("", "r")),
):
    setattr(Unreadable, f"__{_name}__", _refuse)


def readable(value: Any) -> Any:
    if type(value) is Unreadable:
        _refuse(value)
    return value


class StoredObject(Unreadable):
    """A stored model or dataclass. Its fields can be read; its class, and so its methods, are gone."""

    __slots__ = ("_fields", "_name", "_truthy")

    def __init__(self, name: str, fields: dict[str, Any], *, truthy: bool) -> None:
        super().__init__(f"a stored {name} has only its fields")
        self._name = name
        self._fields = fields
        self._truthy = truthy

    def __getattr__(self, name: str) -> Any:
        fields = object.__getattribute__(self, "_fields")
        return readable(fields[name]) if name in fields else super().__getattr__(name)

    def __bool__(self) -> bool:
        return self._truthy or _refuse(self)

    def __repr__(self) -> str:
        doubt(self._reason)
        return f"{self._name}({', '.join(f'{name}={value!r}' for name, value in self._fields.items())})"


class PartialList(list[Any]):
    """Refuses to hand out an unreadable item, since nothing can intercept `item is None`."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return PartialList(found) if isinstance(index, slice) else readable(found)

    def __iter__(self) -> Iterator[Any]:
        return map(readable, super().__iter__())

    def __reversed__(self) -> Iterator[Any]:
        return map(readable, super().__reversed__())

    def __add__(self, other: Any) -> Any:
        return PartialList(super().__add__(other))

    def __radd__(self, other: Any) -> Any:
        return PartialList([*other, *super().__iter__()])

    def copy(self) -> "PartialList":
        return PartialList(super().__iter__())

    def pop(self, index: Any = -1) -> Any:
        return readable(super().pop(index))


class PartialDict(dict[Any, Any]):
    """Refuses to hand out an unreadable value, as `PartialList` does. Its keys can be read freely."""

    def __getitem__(self, key: Any) -> Any:
        return readable(super().__getitem__(key))

    def __iter__(self) -> Iterator[Any]:
        # Overriding this keeps dict(self) and {**self} off CPython's shortcut around __getitem__.
        return super().__iter__()

    def get(self, key: Any, default: Any = None) -> Any:
        return readable(super().get(key, default))

    def pop(self, *args: Any) -> Any:
        return readable(super().pop(*args))

    def setdefault(self, key: Any, default: Any = None) -> Any:
        return readable(super().setdefault(key, default))

    def values(self) -> Any:
        return {key: self[key] for key in self}.values()

    def items(self) -> Any:
        return {key: self[key] for key in self}.items()


class StoredDefaultDict(PartialDict):
    def __missing__(self, key: Any) -> NoReturn:
        raise UnknownValue("a stored defaultdict has lost its default")


class WithheldText(str):
    """Free text that was masked, cut or left out. It can be shown, but a rule that uses it is `unknown`."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        doubt(_WITHHELD)
        return super().__getattribute__(name)


def _doubting(name: str) -> Any:
    def method(self: str, *args: Any) -> Any:
        doubt(_WITHHELD)
        return getattr(str, name)(self, *args)

    return method


_WITHHELD = "a text was masked, cut or not captured"
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "hash", "len", "iter", "contains", "getitem", "add", "str", "format"):
    setattr(WithheldText, f"__{_name}__", _doubting(f"__{_name}__"))
