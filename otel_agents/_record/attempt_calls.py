"""Lists the calls that were made under an attempt, its subgraphs' included, each with the attempts above it."""

import math
from collections.abc import Iterable, Iterator

from otel_agents import _semconv as semconv
from otel_agents._record.notes import AgentCall, ModelCallRecord, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, NoteT, StepRecord
from otel_agents._values.unknown import UnknownValue

CALLS_LOST = "the calls that were made before the run was resumed were not kept"

#: The attempts under which a call was made, outermost first.
Callers = tuple[NodeRunRecord, ...]


def calls_of(
    node: NodeRunRecord, kind: type[NoteT], about: ToolCallRecord | None = None
) -> list[tuple[Callers, NoteT]]:
    """The calls that were made under this attempt. With `about`, that call and those that began before it."""
    # Kept calls come from an earlier invocation, so they came first whatever that machine's clock said.
    until = about.time if about and node.kept_notes is None else math.inf
    return [
        (path, call)
        for path, call in _all_calls_of(node, kind)
        if call is about or (call.time <= until and not _is_no_call(call))
    ]


def _is_no_call(call: object) -> bool:
    """A gate stopped it, or the model only passed it on to one whose call is listed."""
    return isinstance(call, AgentCall) and (call.refused or (isinstance(call, ModelCallRecord) and call.wrapper))


def _all_calls_of(node: NodeRunRecord, kind: type[NoteT]) -> Iterable[tuple[Callers, NoteT]]:
    """A restored attempt has none, since they count under the attempt that made them."""
    return () if node.outcome == semconv.RESTORED and node.earlier else _calls_under((node,), kind)


def _calls_under(path: Callers, kind: type[NoteT]) -> Iterator[tuple[Callers, NoteT]]:
    if (kept := path[-1].kept_notes) and kind in kept:
        yield from (((*path, *under), call) for under, call in kept[kind])
        return
    yield from ((path, call) for call in path[-1].notes_of(kind))
    if any(record.missed_invocation for record in path[-1].all_subgraphs):
        raise UnknownValue(CALLS_LOST)
    for node in (node for record in path[-1].all_subgraphs for node in record.all_attempts()):
        # Each invocation of a subgraph hangs under the attempt that made it, so a restored node would count twice.
        if node.outcome != semconv.RESTORED:
            yield from _calls_under((*path, node), kind)


def tools_under(node: NodeRunRecord) -> list[tuple[Callers, ToolCallRecord]]:
    """Like `calls_of`, but with the refused ones."""
    return list(_all_calls_of(node, ToolCallRecord))


def tools_in(step: StepRecord) -> list[tuple[Callers, ToolCallRecord]]:
    return sorted((found for node in step.attempts for found in tools_under(node)), key=time_of)


def time_of(found: tuple[Callers, ToolCallRecord]) -> float:
    path, call = found
    return call.time if path[0].kept_notes is None else -math.inf


def is_made(found: tuple[Callers, ToolCallRecord]) -> bool:
    return not found[1].refused
