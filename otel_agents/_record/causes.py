"""What went wrong in a run and where, in names that are the same whenever the same thing goes wrong."""

from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Failure, Hazard, has_raised
from otel_agents._record.places import failure_place
from otel_agents._record.run import RunRecord

VIOLATION, HAZARD, ERROR = "violation", "hazard", "error"
_MAX_CAUSES = 32
_MAX_PLACE = 200


class RunCause(NamedTuple):
    kind: str
    #: The rule's name, the hazard's kind, or the error's type.
    name: str
    place: str = ""

    def __str__(self) -> str:
        return ":".join(self)

    @classmethod
    def parse(cls, text: str) -> "RunCause":
        kind, _, rest = text.partition(":")
        return cls(kind, rest[:-1]) if kind == VIOLATION else cls(kind, *rest.partition(":")[::2])


def causes_of(record: RunRecord) -> list[RunCause]:
    """What raised out of it, if anything did, and its hazards."""
    found = [_raised(record, record.error)] if record.outcome == semconv.ERROR and record.error else []
    return list(dict.fromkeys((*found, *map(cause_of_hazard, record.hazards()))))[:_MAX_CAUSES]


def _raised(record: RunRecord, error: Failure) -> RunCause:
    shut = [each for run in record.family() for each in run.verdicts if has_raised(each) and not each.caught]
    # A gate's exception only repeats its verdict.
    if error.type.endswith(".InvariantViolation") and shut and shut[-1].verdict == semconv.VERDICT_VIOLATED:
        return RunCause(VIOLATION, shut[-1].invariant)
    return RunCause(ERROR, error.type, str(failure_place(record) or "")[:_MAX_PLACE])


def cause_of_hazard(hazard: Hazard) -> RunCause:
    # A key that the app or a model made up may differ in each run, and may hold a value.
    made_up = (semconv.DROPPED_WRITE, semconv.UNKNOWN_TARGET, semconv.BROKEN_HISTORY, semconv.INCONSISTENT_VIEW)
    place = min(hazard.nodes, default="") if hazard.kind in made_up or hazard.variant == "store" else hazard.key
    return RunCause(HAZARD, hazard.kind, place[:_MAX_PLACE])
