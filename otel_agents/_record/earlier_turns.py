"""What is known of the turns of a thread before this one."""

from dataclasses import dataclass
from functools import cached_property

from otel_agents._record.notes import ToolCallRecord


@dataclass(frozen=True)
class EarlierTurns:
    """The tool calls that a thread made before its last fresh input."""

    calls: tuple[ToolCallRecord, ...] = ()
    #: Those that may not have run: no result shows it, or only messages that a caller gave as input do.
    unsure: tuple[ToolCallRecord, ...] = ()
    #: Whether some turn is known only by its messages, which lack the calls that no model asked for.
    by_messages: bool = False
    #: Why some turn may have had more calls, if so.
    gap: str | None = None

    @cached_property
    def by_name(self) -> dict[str, list[ToolCallRecord]]:
        found: dict[str, list[ToolCallRecord]] = {}
        for call in self.calls:
            found.setdefault(call.name, []).append(call)
        return found
