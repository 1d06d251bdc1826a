"""The changes that `explore` can make to a run, as learned from watching it."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple

from otel_agents._record.notes import ObservationRecord
from otel_agents._values.diff import differ
from otel_agents.testing import faults
from otel_agents.testing._barrier import Contention
from otel_agents.testing._fault import Fault
from otel_agents.testing._replay.outcome import Outcome
from otel_agents.testing._visit import Visit


class Choice(NamedTuple):
    """Changes of which a run can have only one."""

    #: What they are about, the same in every run.
    subject: tuple[object, ...]
    #: The most telling first.
    options: list[Fault]
    #: False if there were too many to list.
    whole: bool = True


def order_choice(contention: Contention, limit: int, seed: int) -> Choice:
    step, writers = contention
    whole = len(writers) <= 20 and math.factorial(len(writers)) - 1 <= limit
    # A reversal flips every pair, and the rotations let each writer be first and last.
    telling = (writers[::-1], *(writers[at:] + writers[:at] for at in range(1, min(len(writers), limit))))
    orders = dict.fromkeys((writers, *telling))
    dice = random.Random(repr((seed, contention)))
    if whole:
        orders.update(dict.fromkeys(itertools.permutations(writers)))
    while not whole and len(orders) <= limit:
        orders[tuple(dice.sample(writers, len(writers)))] = None
    options = [faults.merge_order(*order, step=step) for order in list(orders)[1:]]
    return Choice(("order", step, frozenset(writers)), options, whole)


def fault_choices(outcome: Outcome) -> Iterator[Choice]:
    visits = list(outcome.steering.visits.values())
    for visit in sorted(visits, key=lambda visit: (visit.path, visit.number)):
        if visit.steering.stub_for(visit) is None:
            path, when = visit.path, visit.number
            fatal = (faults.fail, faults.time_out, faults.return_nothing)
            yield Choice(("node", path, when), [make(path, visit=when) for make in (*fatal, faults.crash)])
            for tool in sorted(visit.tools):
                yield Choice(("tool", path, when, tool), [make(path, tool=tool, visit=when) for make in fatal])
            if not visit.is_call and visit.task.step > _first_step(visit, visits):
                yield Choice(("state", path, when), [faults.stale_state(path, visit=when)])
        for key, merges in visit.written.items():
            kinds = (faults.drop_write, faults.duplicate_write) if merges else (faults.drop_write,)
            options = [make(visit.path, key, visit=visit.number) for make in kinds]
            yield Choice(("write", visit.path, visit.number, key), options)
    yield from _stale_readings(outcome)


def _first_step(visit: Visit, visits: list[Visit]) -> int:
    return min(other.task.step for other in visits if other.parent is visit.parent)


def _stale_readings(outcome: Outcome) -> Iterator[Choice]:
    """A node can be given a reading from an earlier step. None is made up."""
    latest: dict[str, ObservationRecord] = {}
    visits = {visit.task.id: visit for visit in outcome.steering.visits.values()}
    for record in outcome.run._records if outcome.run else ():
        for step in (step for member in record.family() for step in member.steps):
            seen = [(node, note) for node in step.nodes for note in node.notes if isinstance(note, ObservationRecord)]
            for node, note in seen:
                old, visit = latest.get(note.name), visits.get(node.task.id)
                if old and visit and differ(old.value, note.value):
                    fault = faults.stale_observation(visit.path, note.name, old.value, visit=visit.number)
                    yield Choice(("reading", visit.path, visit.number, note.name), [fault])
            latest.update((note.name, note) for _, note in seen)
