"""The two JSON-shaped forms of a value, `Frozen` and `Encoded`, and the names that they use.

In both, whatever is not a plain list or string-keyed dict is an object with a "$type" member.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, Protocol, TypeAlias, TypeGuard


class _Unscrubbed(Protocol):
    """Lets a frozen value be read freely, while mypy refuses it where an `Encoded` one is asked for."""

    def __getattr__(self, name: str) -> Any: ...
    def __getitem__(self, slot: Any) -> Any: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __len__(self) -> int: ...


#: A snapshot of a live value: a copy of its containers that shares its leaves. It is never edited, and holds secrets.
Frozen: TypeAlias = Any | _Unscrubbed
#: What may leave the process: pure JSON, scrubbed and capped. An `Encoder` makes it from a frozen value.
Encoded: TypeAlias = Mapping[str, "Encoded"] | Sequence["Encoded"] | str | float | None
#: What a record holds: frozen while the run is live, and encoded, perhaps damaged, once it is read from a trace.
#: So it may hold secrets, as a frozen value does. `walk.py` reads either form.
Recorded: TypeAlias = Frozen

Path: TypeAlias = tuple[str | int, ...]

TYPE: Final = "$type"
CLASS: Final = "$class"
ITEMS: Final = "items"
CUSTOM_TRUTH: Final = "$custom_truth"

RECORDS: Final = frozenset({"model", "message", "dataclass", "namedtuple", "namespace"})
SEQUENCES: Final = frozenset({"tuple", "set", "frozenset", "deque", "list"})
# Members are the mapping's entries, each named by its key's JSON text.
MAPPINGS: Final = frozenset({"dict", "ordereddict", "defaultdict", "counter"})

CUT: Final = "cut"
REDACTED: Final = "redacted"
SCRUBBED: Final = "scrubbed"
SHAPE: Final = "shape"
OPAQUE: Final = "opaque"
# As a member of an input, stands for the state key of the same name, so that it is not sent twice.
SAME_AS_STATE: Final = "state"
# Stands for a key's default that only the user's factory can make.
UNMADE: Final = "unmade"
# In what the commands show, stands for a value that an incomplete trace does not hold.
NOT_KNOWN: Final = "unknown"
MARKERS: Final = frozenset({CUT, REDACTED, SCRUBBED, SHAPE, OPAQUE, UNMADE})

#: Stands for a value that a gate's evidence left out.
NOT_KEPT: Final = {TYPE: CUT, "of": "unkept"}

#: The `reason` of an `Unexplored` value that raised when it was read.
UNREADABLE: Final = "unreadable"

SCALARS: Final = frozenset({str, int, float, bool, type(None)})


class _Missing:
    def __repr__(self) -> str:
        return "MISSING"


MISSING: Final[Any] = _Missing()


class Tagged(dict[str, Any]):
    """A frozen "$type" object, which remembers the live object that it was taken from."""

    __slots__ = ("origin",)
    origin: Any

    def copy(self) -> "Tagged":
        twin = Tagged(self)
        twin.origin = self.origin
        return twin


class KeyName(str):
    """The JSON text of a mapping's key, which remembers the key."""

    key: Any


@dataclass(slots=True, eq=False, repr=False)
class Unexplored:
    """A frozen leaf for a container that closes a cycle, lies too deep, is too vast or raises when it is read."""

    origin: Any
    reason: str


class Op(NamedTuple):
    """One RFC 6902 operation."""

    op: str
    path: Path
    value: Recorded = None


def is_object(doc: Recorded) -> TypeGuard[dict[str, Any]]:
    return type(doc) is dict or type(doc) is Tagged


def type_of(doc: Recorded) -> str | None:
    """The "$type" of a value, or None for plain JSON. It is a text even if the value is damaged."""
    kind = doc.get(TYPE) if type(doc) is dict or type(doc) is Tagged else None
    return None if kind is None else str(kind)


def is_message(doc: Recorded) -> bool:
    """Whether it is one of LangChain's message objects."""
    return (type(doc) is dict or type(doc) is Tagged) and doc.get(TYPE) == "message"


def members(doc: Any) -> dict[str, Any]:
    """An object's entries without the "$" ones that describe it."""
    return {name: item for name, item in doc.items() if str(name)[:1] != "$"} if TYPE in doc else doc


def class_name(cls: type) -> str:
    return cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"
