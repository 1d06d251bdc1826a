"""The links that have been found for a value, and what could not be read."""

from dataclasses import dataclass, field
from typing import NamedTuple

from otel_agents._provenance.model_texts import MessageReader
from otel_agents._provenance.results import Link
from otel_agents._provenance.search import ValueSearch
from otel_agents._record.notes import ModelCallRecord

FROM_AN_EARLIER_RUN = "an earlier run of the thread put it in the state"


class Invention(NamedTuple):
    """A model call whose reply holds the value, though its whole prompt is known and does not."""

    link: Link
    call: ModelCallRecord


@dataclass
class Chain:
    """The links found so far, and what could not be read. Shared by a run and its subgraphs."""

    search: ValueSearch
    links: list[Link] = field(default_factory=list)
    gaps: dict[str, None] = field(default_factory=dict)
    #: For each link: which top-level step it is in, and how many gaps had been met by then.
    places: list[tuple[int, int]] = field(default_factory=list)
    #: For each top-level step, how many gaps had been met at its start.
    gaps_at_start: list[int] = field(default_factory=lambda: [0])
    #: Whether any gap is where a message's text, or a call's arguments or result, would be.
    met_withheld_text: bool = False
    inventions: list[Invention] = field(default_factory=list)
    #: When each model call began that was shown the value and repeated it.
    repeated_at: list[int] = field(default_factory=list)
    #: Whether a tool was called with it after a model had made it up, as when it is saved to a file.
    tools_were_told: bool = False
    reader: MessageReader = field(default_factory=MessageReader)
