"""Stops a run at a gate.

Why a gate cannot be skipped:

1. Gates are found in the session and its processors, and judged on the record in memory. Neither needs a span or a
   metric, and whatever the SDK raises is caught where it is called.
2. Only `held` opens a gate. If finding or judging the gates fails, the adapter raises `unjudged` instead.
3. The default is to refuse. LangGraph starts every node, @task and error handler through one function, and there a task
   with a gated name must carry the mark that it gets once its gates have held. So a run that was never followed, or a
   hook that is no longer called, shuts the gate.
4. If that one function cannot be hooked, gates are refused when they are declared.
5. A gate on a call is judged where LangChain starts a tool or a model, below any middleware. A call that arrives there
   from no known attempt is refused, and so is one that reaches a second hook, further in, without having been judged.

tests/core/test_gates_fail_closed.py breaks each SDK call and each hook in turn.
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence

from otel_agents import _semconv as semconv
from otel_agents._guard import guard
from otel_agents._record.notes import ToolCallRecord, Verdict, failure_of, has_raised
from otel_agents._record.places import is_same_failure
from otel_agents._record.run import NodeRunRecord, RunRecord, StepRecord
from otel_agents.invariants._calls import result_id, written_messages
from otel_agents.invariants._requested_calls import requested_of
from otel_agents.invariants._rule import Invariant, InvariantViolation, matches_any, traits

ENDINGS = {"violated": "was violated", "unknown": "could not be decided", "error": "ended in an error"}
_WAY_OUT = (
    "To go on, give the thread a fresh input, or check the step yourself and resume it in a process "
    "with OTEL_AGENTS_REPORT_ONLY=1"
)


def refusal(verdicts: Sequence[Verdict], remark: str = "") -> InvariantViolation | None:
    """The exception for the verdicts that shut a gate, if there are any."""
    if not verdicts:
        return None
    reasons = "; ".join(map(_reason, verdicts))
    undecided = any(v.verdict == semconv.VERDICT_UNKNOWN and not v.call for v in verdicts)
    remark = _WAY_OUT if undecided else remark
    return InvariantViolation(f"{reasons}. {remark}." if remark else reasons, verdicts)


def _reason(verdict: Verdict) -> str:
    step = f"step {verdict.step}" if verdict.step >= 0 else "a step"
    where = f"a call of {verdict.call}" if verdict.call else step
    if verdict.verdict == semconv.VERDICT_HELD:
        return f"invariant {verdict.invariant} asked about {where}, and it was not approved"
    return f"invariant {verdict.invariant} {ENDINGS[verdict.verdict]} before {where}: {verdict.message}"


def unjudged(gates: Iterable[Invariant], nodes: Collection[str], why: str, step: int = -1) -> InvariantViolation | None:
    """The exception for the gates on these nodes, which could not be judged. A budget is a gate on any node."""
    due = [gate for gate in gates if any(name in nodes for name in gate.before) or traits(gate).is_budget]
    return refusal([Verdict(gate.name, "unknown", step, gate.severity, why, enforced=True) for gate in due])


def unjudged_call(gates: Iterable[Invariant], name: str, why: str, step: int = -1) -> InvariantViolation | None:
    """The exception for these gates on a call of this tool or model, which could not be judged."""
    raised = Verdict("", "unknown", step, message=why, enforced=True, action=semconv.ACTION_RAISED, call=name)
    return refusal([dataclasses.replace(raised, invariant=gate.name, severity=gate.severity) for gate in gates])


def warn_of_unseen_calls(step: StepRecord, rules: Sequence[Invariant]) -> None:
    """Warns when a node seems to have carried out a gated call without a LangChain tool, where no gate can see it."""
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


@dataclasses.dataclass
class RaisedViolations:
    """Tells the exceptions of gates that ended a run from those that the app caught.

    Exceptions hold the app's frames, so drop this when the run is over.
    """

    #: Each exception that is on its way up, with the verdicts behind it.
    exceptions: list[tuple[BaseException, tuple[Verdict, ...]]] = dataclasses.field(default_factory=list)
    attempt_errors: dict[NodeRunRecord, BaseException] = dataclasses.field(default_factory=dict)

    def mark_caught(self, record: RunRecord, error: BaseException | None) -> tuple[Verdict, ...]:
        """Marks the verdicts whose exception was caught, and returns the others."""
        last = record.steps[-1].nodes if record.steps else []
        # LangGraph raises only the first error of a step. The others were not caught either.
        failed = last if last and record.outcome == semconv.ERROR and not record.steps[-1].committed else []
        endings = [error, *(self.attempt_errors.get(node) for node in failed if node.caller is None)]
        endings += (each for node in failed for each in self._beside_the_first(node))
        ids = {id(each) for ending in endings for each in _with_causes(ending, set())}
        uncaught = tuple(verdict for raised, verdicts in self.exceptions if id(raised) in ids for verdict in verdicts)
        # A cancelled node had no chance to catch anything, so the gates that shut in it count as uncaught.
        for node in (node for node in last if node.outcome == semconv.CANCELLED):
            inner = (v for subgraph in node.subgraphs for member in subgraph.family() for v in member.verdicts)
            uncaught += tuple(
                v for v in (*inner, *(v for v in record.verdicts if v.step == node.step)) if has_raised(v)
            )
        for member in record.family():
            for index, verdict in enumerate(member.verdicts):
                if has_raised(verdict) and not any(verdict is each for each in uncaught):
                    member.verdicts[index] = dataclasses.replace(verdict, caught=True)
        return uncaught

    def _beside_the_first(self, node: NodeRunRecord) -> Iterator[BaseException]:
        """A node that runs all the calls of a reply at once raises only the first error among them."""
        errors = [call.error for call in node.notes if isinstance(call, ToolCallRecord) and call.id and call.error]
        if any(is_same_failure(node.error, error) for error in errors):
            for raised, _ in self.exceptions:
                failure = failure_of(raised, with_stack=False)
                if any(is_same_failure(failure, error) for error in errors):
                    yield raised


def _with_causes(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for each in (error.__cause__, error.__context__, *grouped):
            yield from _with_causes(each, seen)
