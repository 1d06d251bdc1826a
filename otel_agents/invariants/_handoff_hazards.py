"""Finds `lost_handoff`: a tool's handoff that led nowhere, or one that cost the calls beside it their results."""

from collections.abc import Iterator

from otel_agents import _semconv as semconv
from otel_agents._record.moment import RunAsOf
from otel_agents._record.notes import AgentCall, Hazard, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord, StepRecord
from otel_agents.invariants import _calls as calls

_ONE_AT_A_TIME = "Bind the tools with parallel_tool_calls=False, so that a handoff comes alone."


class HandoffWatch:
    """A handoff is judged in the graph that it goes to, where it shows what arrived."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        #: Handoffs that were not followed at once, by target. The app may still route there by other means.
        self._not_followed: dict[str, tuple[NodeRunRecord, ToolCallRecord]] = {}

    def check(self, step: StepRecord, node: NodeRunRecord, own: list[AgentCall]) -> Iterator[Hazard]:
        """`own` are the attempt's own calls."""
        if not step.committed or node.outcome != semconv.OK:
            return
        for call in own:
            if isinstance(call, ToolCallRecord) and call.goto and not call.to_parent:
                self._expect(node, call)
        for inner in node.subgraphs:
            for each in inner.steps:
                made = [call for attempt in each.attempts for call in _handoffs_to_parent(attempt)]
                followed = [call for call in made if not set(call.goto).isdisjoint(node.next)]
                if followed and each is inner.steps[-1] and not each.committed:
                    yield from _lost_beside(followed, made, inner, node)
                else:
                    for call in made:
                        self._expect(node, call)

    def at_end(self) -> Iterator[Hazard]:
        """Call if the run ended well."""
        for target, (node, call) in self._not_followed.items():
            visits = RunAsOf(self._record).own_visits(target)
            if not visits or visits[-1].step <= node.step:
                message = (
                    f"{calls.agent_of(call)} handed off to {target} with {call.name}, but {target} never ran. "
                    f"Have {node.name} return the tool's Command, and let a ParentCommand pass through any except."
                )
                yield _hazard(call.name, node, call, message)

    def _expect(self, node: NodeRunRecord, call: ToolCallRecord) -> None:
        for target in call.goto:
            if target in self._record.nodes and target not in node.next:
                self._not_followed.setdefault(target, (node, call))


def _handoffs_to_parent(node: NodeRunRecord) -> list[ToolCallRecord]:
    return [call for call in calls.own_calls(node) if isinstance(call, ToolCallRecord) and call.goto and call.to_parent]


def _lost_beside(
    followed: list[ToolCallRecord], made: list[ToolCallRecord], inner: RunRecord, node: NodeRunRecord
) -> Iterator[Hazard]:
    """The handoff ended `inner` in mid-step, so only what it carried reached `node`'s graph."""
    winner, agent = followed[0], calls.agent_of(followed[0])
    settled = {call.id for call in followed}
    for call in made:
        if not any(call is each for each in followed):
            settled.add(call.id)
            message = f"{agent} called {winner.name} and {call.name} in one reply, and only {winner.name} was followed."
            yield _hazard(call.name, node, winner, f"{message} {_ONE_AT_A_TIME}")
    # The reply is read from the state, since a call beside the handoff may have been cancelled before it began.
    for said in reversed(calls.state_messages(inner, inner.last_step - 1)):
        settled.add(calls.result_id(said))
        if any(call["id"] == winner.id for call in calls.calls_in(said)):
            beside = [call for call in calls.calls_in(said) if call["id"] not in settled]
            arrived = set(map(calls.result_id, calls.written_messages(node))) if beside else ()
            for name in (str(call.get("name")) for call in beside if call["id"] not in arrived):
                message = f"{agent} called {name} beside {winner.name}, and the handoff left it without a result."
                yield _hazard(name, node, winner, f"{message} {_ONE_AT_A_TIME}")
            return


def _hazard(key: str, node: NodeRunRecord, handoff: ToolCallRecord, message: str) -> Hazard:
    return Hazard(semconv.LOST_HANDOFF, key, (node.name,), node.step, "", (calls.agent_of(handoff),), message)
