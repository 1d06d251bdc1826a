"""Finds routes that go wrong: to a node that does not exist, or to two places where one was meant."""

import difflib
import re
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from langgraph.graph import END
from langgraph.types import Command, Send

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.loop import EngineLoop
from otel_agents._adapters.outcomes import goto_targets
from otel_agents._record.notes import Hazard, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._recording.recorder import OpenNodeRun, Recorder
from otel_agents.invariants._calls import title_of
from otel_agents.invariants._rule import as_tuple

# Anything longer may be a model's reply that was used as a route, and hazards hold no message text.
_NAME = re.compile(r"\s*[\w.:\-]{1,48}( [\w\-]{1,24})?\s*")
_MAX_TARGETS = 16


def check_routes(loop: EngineLoop, attempt: OpenNodeRun, writes: Iterable[tuple[str, Any]]) -> None:
    """Call for an attempt that has completed."""
    recorder, node = attempt.recorder, attempt.node
    if node.outcome == semconv.RESTORED:  # checked by the invocation that ran it
        return
    _report_unknown(recorder, loop.unknown_targets(writes), node)
    if attempt.handoff is None and not isinstance(attempt.returned, Command | list | tuple):
        return
    chosen = [name for name in _choices(attempt) if name == END or name in recorder.graph.nodes]
    if chosen and (edges := loop.static_targets(node.name)) and set(edges).isdisjoint(chosen):
        also = ", ".join(edges)
        message = (
            f"{_who(node, chosen[0])} chose {'END' if chosen[0] == END else chosen[0]} by goto, and the static edge "
            f"from {node.name} to {also} fired as well. Remove that edge, and name every next node in the goto."
        )
        recorder.report_once(Hazard(semconv.DOUBLE_ROUTE, node.name, (node.name,), node.step, message=message), node)


def check_entry_routes(loop: EngineLoop, recorder: Recorder) -> None:
    """Call at the barrier of `__start__`."""
    for task in loop.tasks.values():
        if unknown := loop.unknown_targets(task.writes):
            _report_unknown(recorder, unknown, None, "The router on START")


def check_callers_goto(recorder: Recorder, goto: Any) -> None:
    unknown = [name for name in goto_targets(goto) if name != END and name not in recorder.graph.nodes]
    _report_unknown(recorder, unknown, None, "The caller's Command")


def check_path_map(attempt: OpenNodeRun, error: KeyError) -> None:
    """A router's result that its path map lacks fails the node with a bare KeyError."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if (ends := engine.path_map_read_by(frame)) is not None and error.args:
        node, result = attempt.node, error.args[0]
        name = _shown(result) if isinstance(result, str) else None
        what = repr(name) if name else "a value"
        advice = _nearest(name, [end for end in ends if isinstance(end, str)]) or "Add it to the map, or correct it."
        message = f"The router of {node.name} returned {what}, which its path map lacks. {advice}"
        hazard = Hazard(semconv.UNKNOWN_TARGET, name or node.name, (node.name,), node.step, message=message)
        attempt.recorder.report_once(hazard, node)


def _report_unknown(recorder: Recorder, targets: list[str], node: NodeRunRecord | None, sender: str = "") -> None:
    record = recorder.record
    for target in list(dict.fromkeys(targets))[:_MAX_TARGETS]:
        name, nodes = _shown(target), (node.name,) if node else ()
        message = (
            f"{_who(node, target) if node else sender} routed to {repr(name) if name else 'a text'}, which is no "
            f"node of {title_of(record)}, so that route was dropped. {_advice(record, name)}"
        )
        key, agents = name or (node.name if node else engine.START), () if node else (record.agent or record.title,)
        hazard = Hazard(semconv.UNKNOWN_TARGET, key, nodes, record.last_step, agents=agents, message=message)
        recorder.report_once(hazard, node)


def _shown(target: str) -> str | None:
    return f"{target}" if _NAME.fullmatch(target) else None


def _advice(record: RunRecord, name: str | None) -> str:
    if record.parent and name in record.parent.nodes:
        return "The parent graph has that node: go there with Command(graph=Command.PARENT)."
    return _nearest(name, [*sorted(record.nodes), END]) or "Add that node, or correct the name."


def _nearest(name: str | None, known: list[str]) -> str:
    by_text = {each.lower().strip("_"): each for each in known}
    for near in difflib.get_close_matches((name or "").strip().lower(), by_text, n=1):
        return "Did you mean langgraph.graph.END?" if by_text[near] == END else f"Did you mean {by_text[near]!r}?"
    return ""


def _choices(attempt: OpenNodeRun) -> Iterator[str]:
    """Where each Command that names one place goes. Several places, or a list of Sends, are a fan-out on purpose."""
    for command in as_tuple(attempt.handoff or attempt.returned):
        if isinstance(command, Command):
            if isinstance(command.goto, Send):
                yield command.goto.node
            elif len(goto := as_tuple(command.goto)) == 1 and isinstance(goto[0], str):
                yield f"{goto[0]}"


def _who(node: NodeRunRecord, target: str) -> str:
    calls = (note for each in node.family() for note in each.notes if isinstance(note, ToolCallRecord))
    if call := next((call for call in calls if target in call.goto), None):
        return f"{call.agent}'s tool {call.name}"
    return node.name if node.agent == node.name else f"{node.agent}'s node {node.name}"
