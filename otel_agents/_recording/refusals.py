"""Follows the exceptions that gates raise, to tell those that ended a run from those that the app caught."""

import dataclasses
from collections.abc import Iterator

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Verdict
from otel_agents._record.run import NodeRunRecord, RunRecord


class Refusals:
    """Those of one run and its subgraphs. It holds exceptions, and so the app's frames, only until the run is over."""

    def __init__(self) -> None:
        #: Each exception that is on its way up, with the verdicts behind it.
        self.raised: list[tuple[BaseException, tuple[Verdict, ...]]] = []
        #: What attempts ended with, once a gate has shut.
        self.errors: dict[NodeRunRecord, BaseException] = {}

    def settle(self, record: RunRecord, error: BaseException | None) -> tuple[Verdict, ...]:
        """Marks the verdicts whose exception was caught, and returns the others."""
        raised, errors, self.raised, self.errors = self.raised, self.errors, [], {}
        # LangGraph raises only the first error of a step. The others were not caught either.
        failed = (
            record.steps[-1].nodes
            if record.outcome == semconv.ERROR and record.steps and not record.steps[-1].committed
            else []
        )
        endings = [error, *(errors.get(node) for node in failed if node.caller is None)]
        uncaught = {id(each) for ending in endings for each in _with_causes(ending, set())}
        escaped = tuple(verdict for exception, verdicts in raised if id(exception) in uncaught for verdict in verdicts)
        # A node that was cut off never got to catch anything.
        for node in (node for step in record.steps[-1:] for node in step.nodes if node.outcome == semconv.CANCELLED):
            inner = (v for subgraph in node.subgraphs for member in subgraph.family() for v in member.verdicts)
            escaped += tuple(v for v in (*inner, *(v for v in record.verdicts if v.step == node.step)) if v.enforced)
        for member in record.family():
            for index, verdict in enumerate(member.verdicts):
                if verdict.enforced and not any(verdict is each for each in escaped):
                    member.verdicts[index] = dataclasses.replace(verdict, caught=True)
        return escaped


def _with_causes(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for each in (error.__cause__, error.__context__, *grouped):
            yield from _with_causes(each, seen)
