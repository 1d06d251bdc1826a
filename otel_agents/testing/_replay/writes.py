"""The format of a writes file: what each node and call of a good run gave, kept so that it can stand in for them."""

from pathlib import Path
from typing import Any, Literal, Self

import xxhash
from pydantic import BaseModel, model_validator

from otel_agents._record.held_messages import check_references
from otel_agents._values.document import MISSING
from otel_agents.testing._golden.files import CaseFile, beside, write_file
from otel_agents.testing._playback.recording import RecordedCall, as_bytes, pack, read_json, reading, unpack

VERSION = 2
SUFFIX = ".writes.json"
_FIELDS = {
    "decision": set(),
    "tool": {"outcome", "arguments", "result"},
    "model": {"outcome", "input_tokens", "output_tokens"},
}


class SavedNote(BaseModel):
    """A decision, an observation or a source, or a call of a tool or a model."""

    kind: Literal["decision", "observation", "source", "tool", "model"]
    #: For a call, a dict of the fields that `_FIELDS` lists.
    value: Any
    name: str = ""
    #: A decision's confidence, or an observation's age in seconds.
    number: float | None = None
    rejected: str | None = None

    @model_validator(mode="after")
    def _has_its_fields(self) -> Self:
        needed = _FIELDS.get(self.kind)
        if needed is not None and not (isinstance(self.value, dict) and needed <= self.value.keys()):
            raise ValueError(f"this is not the value of a {self.kind}")
        return self


class SavedVisit(BaseModel):
    """One visit of a node."""

    node: str
    visit: int
    update: list[tuple[str, Any]] = []
    #: What a @task returned.
    output: Any = None
    next: list[str] = []
    sends: list[tuple[str, Any]] = []
    #: How many interrupts it raised.
    asked: int = 0
    said: list[SavedNote] = []


class SavedEvent(BaseModel):
    """A call's answer, a subgraph's input, or the end of a visit, at any depth."""

    kind: Literal["call", "input", "visit"]
    by: str
    branch: dict[str, str] = {}
    #: Who answers for it: an agent, or the path of a node.
    owner: str
    #: Whether its node is part of a loop of a model and its tools.
    in_agent: bool = False
    #: The node of the top graph under which it happened, and the position of the event of its own or enclosing visit.
    top: str
    within: int | None = None
    #: For a call, its position in `calls`. For a visit of the top graph, its position in `visits`.
    at: int | None = None
    #: For a visit in a subgraph.
    visit: SavedVisit | None = None
    #: For an input that is known whole, a list that holds it.
    input: list[Any] = []


class SavedWrites(BaseModel):
    """The contents of a `.writes.json` file."""

    version: int
    #: A digest of what the case gave the graph when this was saved.
    given: str | None = None
    visits: list[SavedVisit]
    #: The nodes whose writes the trace does not hold whole.
    withheld: list[str] = []
    #: In an order in which each comes after all that led to it. Empty if the run had no call and no subgraph.
    events: list[SavedEvent] = []
    calls: list[RecordedCall] = []

    @model_validator(mode="after")
    def _refers_to_what_it_has(self) -> Self:
        for event in self.events:
            count = len(self.calls if event.kind == "call" else self.visits)
            is_lost = event.kind == "call" if event.at is None else not 0 <= event.at < count
            if is_lost or not 0 <= (event.within or 0) < len(self.events):
                raise ValueError(f"an event of {event.by} refers to what the file does not hold")
        return self

    def node_names(self) -> set[str]:
        """Those of the nodes that ran, at any depth."""
        inner = (event.by.rpartition("/")[2] for event in self.events if event.kind == "visit")
        return {*(visit.node for visit in self.visits), *self.withheld, *inner}

    def visit_of(self, event: SavedEvent) -> SavedVisit | None:
        return event.visit if event.at is None or event.kind != "visit" else self.visits[event.at]

    def save(self, file: CaseFile) -> None:
        self.given = _given(file)
        data = self.model_dump(exclude_defaults=True, exclude={"calls"})
        write_file(writes_path(file.path), as_bytes({**data, "calls": pack(self.calls)} if self.calls else data))

    def fits(self, file: CaseFile) -> bool:
        """Whether the case's input is still the same. If not, blame would name a node that did not change."""
        return self.given in (None, _given(file))


def _given(file: CaseFile) -> str:
    case = file.case
    given = (case.input, case.state, case.context, case.resume, *filter(None, [case.config.configurable]))
    return xxhash.xxh3_64_hexdigest(ascii(given).encode())


def writes_path(case_path: Path) -> Path:
    return beside(case_path, SUFFIX)


def load_writes(case_path: Path) -> SavedWrites | None:
    path = writes_path(case_path)
    if (data := read_json(path)) is MISSING:
        return None
    with reading(path):
        if isinstance(data, dict) and data.get("version") not in (1, VERSION):
            raise ValueError(f"it has format version {data.get('version')!r}, and this release reads up to {VERSION}")
        saved = SavedWrites.model_validate(data)
        unpack(saved.calls)
        check_references(data)
    return saved
