"""Stops a run at a gate.

Why a gate cannot be skipped:

1. Gates are found in the session and its processors, and judged on the record in memory. Neither needs a span or a
   metric, and whatever the SDK raises is caught where it is called.
2. Only `held` opens a gate. If finding or judging the gates fails, the adapter raises `unjudged` instead.
3. The default is to refuse. LangGraph starts every node, @task and error handler through one function, and there a task
   with a gated name must carry the mark that it gets once its gates have held. So a run that was never followed, or a
   hook that is no longer called, shuts the gate.
4. If that one function cannot be hooked, gates are refused when they are declared.

tests/core/test_gates_fail_closed.py breaks each SDK call and each hook in turn.
"""

from collections.abc import Collection, Iterable, Sequence

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Verdict
from otel_agents.invariants._rule import Invariant, InvariantViolation

ENDINGS = {"violated": "was violated", "unknown": "could not be decided", "error": "ended in an error"}
_WAY_OUT = (
    "To go on, give the thread a fresh input, or check the step yourself and resume it in a process "
    "with OTEL_AGENTS_REPORT_ONLY=1"
)


def refusal(verdicts: Sequence[Verdict]) -> InvariantViolation | None:
    """The exception for the verdicts that shut a gate, if there are any."""
    if not verdicts:
        return None
    reasons = "; ".join(map(_reason, verdicts))
    undecided = any(v.verdict == semconv.VERDICT_UNKNOWN for v in verdicts)
    return InvariantViolation(f"{reasons}. {_WAY_OUT}." if undecided else reasons, verdicts)


def _reason(verdict: Verdict) -> str:
    step = f"step {verdict.step}" if verdict.step >= 0 else "a step"
    return f"invariant {verdict.invariant} {ENDINGS[verdict.verdict]} before {step}: {verdict.message}"


def unjudged(gates: Iterable[Invariant], nodes: Collection[str], why: str, step: int = -1) -> InvariantViolation | None:
    """The exception for the gates on these nodes, which could not be judged."""
    due = [gate for gate in gates if any(name in nodes for name in gate.before)]
    return refusal([Verdict(gate.name, "unknown", step, gate.severity, why, enforced=True) for gate in due])
