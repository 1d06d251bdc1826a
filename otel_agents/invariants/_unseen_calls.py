"""Warns when a node seems to have carried out a gated call without a LangChain tool, where no gate can see it."""

from collections.abc import Sequence

from otel_agents import _semconv as semconv
from otel_agents._guard import guard
from otel_agents._record.notes import ToolCallRecord
from otel_agents._record.run import StepRecord
from otel_agents.invariants._calls import result_id, written_messages
from otel_agents.invariants._requested_calls import requested_of
from otel_agents.invariants._rule import Invariant, matches_any, traits


def warn_of_unseen_calls(step: StepRecord, rules: Sequence[Invariant]) -> None:
    for node in step.attempts:
        if node.outcome != semconv.OK or node.subgraphs or any(type(note) is ToolCallRecord for note in node.notes):
            continue
        answered = {result_id(message) for message in written_messages(node) if message.get("status") != "error"}
        asked = requested_of(node.task) if answered - {None} else []
        for tool in {name for name, call_id in asked if call_id in answered}:
            for rule in rules:
                if not traits(rule).is_budget and matches_any(traits(rule).before_tools, tool):
                    guard.warn_once(
                        f"unseen {rule.name} {node.name}",
                        f"{rule.name} did not see the call of {tool} that the node {node.name!r} answered. If that "
                        "node runs a plain function, make it a LangChain tool and call its invoke().",
                    )
