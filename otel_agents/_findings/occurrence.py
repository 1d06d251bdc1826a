"""One cause within one run: when it came, and what was said of it."""

from collections.abc import Iterator
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._findings.traits import ARGUMENT, TOOL, WRITE
from otel_agents._record.causes import HAZARD, VIOLATION, RunCause, cause_of_hazard
from otel_agents._record.notes import Hazard, Verdict
from otel_agents._record.run import RunRecord


class Occurrence(NamedTuple):
    #: Nanoseconds into the run by which it had happened.
    time: int
    #: Its verdict or hazard, or the error's message.
    detail: Verdict | Hazard | str
    #: Whether the run went on to its end as if nothing had happened.
    is_unhindered: bool = False
    #: The kind, name and aspect of each trait that the rule judged.
    symptoms: frozenset[tuple[str, str, str]] = frozenset()


def first_occurrence(record: RunRecord, cause: RunCause) -> Occurrence:
    whole = Occurrence(record.end_time - record.start_time, record.error.message if record.error else "")
    return min(_occurrences(record, cause), key=lambda each: each.time, default=whole)


def _occurrences(record: RunRecord, cause: RunCause) -> Iterator[Occurrence]:
    gate_acted = any(each.enforced or each.action for run in record.family() for each in run.verdicts)
    is_unhindered = record.outcome == semconv.OK and not (gate_acted or record.problems)
    for run in record.family():
        verdicts = (each for each in run.verdicts if each.verdict == semconv.VERDICT_VIOLATED)
        if verdict := next((each for each in verdicts if cause == RunCause(VIOLATION, each.invariant)), None):
            symptoms = frozenset({(TOOL, verdict.call, ARGUMENT), *((WRITE, key, "") for key, _ in verdict.reads)})
            yield Occurrence(_end_of(run, verdict.step) - record.start_time, verdict, is_unhindered, symptoms)
        hazards = run.own_hazards() if cause.kind == HAZARD else ()
        if hazard := next((each for each in hazards if cause_of_hazard(each) == cause), None):
            yield Occurrence(_end_of(run, hazard.step) - record.start_time, hazard, is_unhindered)


def _end_of(run: RunRecord, step: int) -> int:
    return max((node.end_time for node in run.all_attempts() if node.step <= step), default=run.start_time)
