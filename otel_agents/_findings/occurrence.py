"""One cause within one run: when it occurred, and its details."""

from collections.abc import Iterator
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._findings.traits import ARGUMENT, MODEL, NODE, TOOL, WRITE, Subject
from otel_agents._record.causes import HAZARD, VIOLATION, RunCause, cause_of_hazard
from otel_agents._record.notes import Hazard, ModelCallRecord, ToolCallRecord, Verdict
from otel_agents._record.places import failure_place, under_way
from otel_agents._record.run import RUNNING, RunRecord


class Occurrence(NamedTuple):
    #: Nanoseconds into the run by which it had happened.
    time: int
    #: Its verdict or hazard, or the error's message.
    detail: Verdict | Hazard | str
    #: Whether the run went on to its end as if nothing had happened.
    is_unhindered: bool = False
    #: The kind, name and aspect of each trait that is the problem itself, such as what the rule read.
    symptoms: frozenset[tuple[str, str, str]] = frozenset()
    #: The node or call that failed, or that a gate stopped. A subject with no agent stands for any.
    points: frozenset[Subject] = frozenset()


def first_occurrence(record: RunRecord, cause: RunCause) -> Occurrence:
    if found := list(_occurrences(record, cause)):
        return min(found, key=lambda each: each.time)
    message = record.error.message if record.error else ""
    return Occurrence(record.end_time - record.start_time, message, points=frozenset(_where_it_ended(record)))


def _where_it_ended(record: RunRecord) -> Iterator[Subject]:
    place = under_way(record)[0] if record.outcome == RUNNING else failure_place(record)
    if place and (node := place.node):
        agent = node.agent or node.name
        if isinstance(place.call, ToolCallRecord):
            yield Subject(TOOL, agent, place.call.name)
        else:
            yield Subject(MODEL, agent) if isinstance(place.call, ModelCallRecord) else Subject(NODE, agent, node.name)


def _occurrences(record: RunRecord, cause: RunCause) -> Iterator[Occurrence]:
    gate_acted = any(each.enforced or each.action for run in record.family() for each in run.verdicts)
    is_unhindered = record.outcome == semconv.OK and not (gate_acted or record.problems)
    for run in record.family():
        verdicts = (each for each in run.verdicts if each.verdict == semconv.VERDICT_VIOLATED)
        if verdict := next((each for each in verdicts if cause == RunCause(VIOLATION, each.invariant)), None):
            symptoms = frozenset({(TOOL, verdict.call, ARGUMENT), *((WRITE, key, "") for key, _ in verdict.reads)})
            time = (run.judged_at or {}).get(verdict) or _end_of(run, verdict.step)
            points = frozenset(_stopped(run, verdict) if verdict.enforced else ())
            yield Occurrence(time - record.start_time, verdict, is_unhindered, symptoms, points)
        hazards = run.own_hazards() if cause.kind == HAZARD else ()
        if hazard := next((each for each in hazards if cause_of_hazard(each) == cause), None):
            symptoms = frozenset({(WRITE, hazard.key, "")})
            yield Occurrence(_end_of(run, hazard.step) - record.start_time, hazard, is_unhindered, symptoms)


def _stopped(run: RunRecord, verdict: Verdict) -> Iterator[Subject]:
    if verdict.call:
        yield Subject(TOOL, name=verdict.call)
    else:
        tasks = (task for step in run.steps if step.number == verdict.step for task in step.tasks)
        yield from (Subject(NODE, name=task.node) for task in tasks)


def _end_of(run: RunRecord, step: int) -> int:
    return max((node.end_time for node in run.all_attempts() if node.step <= step), default=run.start_time)
