"""What `why` and `audit` answer with."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from otel_agents._model.notes import ModelCall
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

#: The `detail` of a link that is about a model call.
IN_A_PROMPT, IN_A_REPLY = "in a model's prompt", "in a model's reply"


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
    #: The agent that `node` acted for. None where there is no node, or the record does not say.
    agent: str | None = field(default=None, compare=False)
    #: Which of that agent's model calls it is about, from 1, if the value is in a prompt or a reply.
    call: int | None = None

    @property
    def writes(self) -> list[tuple[str, Any]]:
        """For a reducer: (node, value) for each write that it merged."""
        return [(node, restore(doc)) for node, doc in self._writes]


def recorded_writes(link: Link) -> tuple[tuple[str, Recorded], ...]:
    """`link.writes` as the record holds them, so that a value which was withheld can still be shown."""
    return link._writes  # noqa: SLF001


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
    #: The model call in which it began: the reply holds it, and the prompt does not.
    call: ModelCall | None = field(default=None, compare=False)
    #: The figure in that call's prompt that is most like it, as written.
    nearest: str | None = None
    #: The agents and tools that it passed through on its way to `paths`, from its origin on.
    route: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.summary


SentenceVerdict: TypeAlias = Literal["supported", "unsupported", "contradicted", "miscited", "unchecked", "unknown"]

PROBLEMS = ("contradicted", "miscited", "unsupported")


@dataclass(frozen=True, slots=True)
class Sentence:
    """One sentence of an audited text. docs/provenance.md lists the verdicts."""

    text: str
    verdict: SentenceVerdict
    reason: str
    #: The passage that supports it, or else the one that it cites.
    source: str | None = None
    paragraph: int | None = None
    #: The figures, dates and quotations that the verdict is about, as written.
    claims: tuple[str, ...] = ()
    #: What was looked at: any of "citations", "figures", "dates", "quotations" and "meaning".
    checked: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Audit:
    """A text, sentence by sentence."""

    sentences: tuple[Sentence, ...]

    @property
    def problems(self) -> list[Sentence]:
        """The sentences that are unsupported, contradicted or miscited."""
        return [sentence for sentence in self.sentences if sentence.verdict in PROBLEMS]

    @property
    def verdict(self) -> Literal["unsupported", "unknown", "supported", "unchecked"]:
        """The first of these that holds for any sentence. Every problem counts as `unsupported`."""
        found = {sentence.verdict for sentence in self.sentences}
        if self.problems:
            return "unsupported"
        return "unknown" if "unknown" in found else "supported" if "supported" in found else "unchecked"

    def __iter__(self) -> Iterator[Sentence]:
        return iter(self.sentences)
