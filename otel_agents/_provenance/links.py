"""What `why` answers with."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from otel_agents._values.document import Recorded
from otel_agents._values.restore import restore

Action: TypeAlias = Literal[
    "given",
    "inherited",
    "read",
    "rejected",
    "introduced",
    "wrote",
    "carried",
    "mentioned",
    "computed",
    "merged",
    "omitted",
    "dropped",
    "hidden",
]


@dataclass(frozen=True, slots=True)
class Link:
    """One thing that happened to a value. docs/provenance.md lists the actions."""

    action: Action
    kind: Literal["input", "source", "node", "reducer"]
    step: int
    node: str | None = None
    #: A JSON Pointer into the state, or a source's id.
    path: str = ""
    graph: str = ""
    #: The nodes that the subgraph was called through, outermost first.
    via: tuple[str, ...] = ()
    paragraph: int | None = None
    #: The words around the value.
    text: str = ""
    #: Why a source was rejected, a reducer's name, or where else than in the state the value was seen.
    detail: str = ""
    _writes: tuple[tuple[str, Recorded], ...] = field(default=(), repr=False, compare=False)

    @property
    def writes(self) -> list[tuple[str, Any]]:
        """For a reducer: (node, value) for each write that it merged."""
        return [(node, restore(doc)) for node, doc in self._writes]


def recorded_writes(link: Link) -> tuple[tuple[str, Recorded], ...]:
    """Like `Link.writes`, with the values as they were recorded, so that reading them cannot raise."""
    return link._writes


@dataclass(frozen=True, slots=True)
class Provenance:
    """A value's way through a run."""

    value: str
    #: `absent` if the run is whole and the value is nowhere in it. `unknown` if gaps leave its origin or fate open.
    verdict: Literal["traced", "absent", "unknown"]
    #: Where it first appeared. None unless that is certain.
    origin: Link | None
    #: Where it was last dropped, omitted or rejected. None unless it is certainly gone from the state.
    lost: Link | None
    chain: tuple[Link, ...]
    #: Where the state holds it now.
    paths: tuple[str, ...]
    #: What was cut, redacted or missing.
    gaps: tuple[str, ...]
    summary: str
    #: If a node introduced it, but had a figure that it could be rounded or converted from: that figure's origin.
    basis: Link | None = None

    def __str__(self) -> str:
        return self.summary
