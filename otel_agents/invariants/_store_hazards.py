"""Hazards in the reads and writes of the long-term store."""

from collections.abc import Iterator

from otel_agents._record.notes import Hazard
from otel_agents._record.run import StepRecord


def lost_store_writes(step: StepRecord) -> Iterator[Hazard]:
    yield from ()
