"""Which of the exceptions that gates raised were caught by the app, as attributes of a run's span, and back."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.run import RunRecord


def caught_attributes(record: RunRecord) -> dict[str, list[str]]:
    caught = {key: member.verdicts[index] for key, member, index in _enforced(record) if member.verdicts[index].caught}
    names = sorted({verdict.invariant for verdict in caught.values()})
    return {semconv.CAUGHT: names, semconv.CAUGHT_VERDICTS: list(caught)}


def read_caught(record: RunRecord, attributes: Mapping[str, Any]) -> None:
    # The first release wrote no such attribute, but a run that ended well or paused has clearly gone on.
    went_on = record.outcome in (semconv.OK, semconv.INTERRUPTED)
    for key, member, index in _enforced(record):
        if went_on or key in attributes.get(semconv.CAUGHT_VERDICTS, ()):
            member.verdicts[index] = dataclasses.replace(member.verdicts[index], caught=True)


def _enforced(record: RunRecord) -> Iterator[tuple[str, RunRecord, int]]:
    """Each verdict that shut a gate, named by its run's id and its place among that run's."""
    for member in record.family():
        indexes = [index for index, verdict in enumerate(member.verdicts) if verdict.enforced]
        yield from ((f"{member.id}:{place}", member, index) for place, index in enumerate(indexes))
