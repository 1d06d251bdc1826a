"""Compares a run's path with a baseline. The nodes of a step have no order, so steps are sets."""

import difflib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

_Step = frozenset[str]
_NONE: _Step = frozenset()


class StepChange(NamedTuple):
    #: Its place in the new path, from 1.
    position: int
    added: tuple[str, ...]
    removed: tuple[str, ...]
    #: The watched nodes in this step, or in the one before or after it.
    near: tuple[str, ...]

    def __str__(self) -> str:
        nodes = " ".join([*(f"+{name}" for name in self.added), *(f"-{name}" for name in self.removed)])
        return f"at {self.position}: {nodes}" + (f" (near {', '.join(self.near)})" if self.near else "")


@dataclass(frozen=True)
class Drift:
    #: From 0, the same, to 1, nothing in common.
    distance: float
    changes: tuple[StepChange, ...]
    flagged: bool

    def __str__(self) -> str:
        return f"{self.distance:.0%} of the path changed, {'; '.join(map(str, self.changes))}"


def measure(
    baseline: Sequence[Collection[str]],
    path: Sequence[Collection[str]],
    threshold: float = 0,
    watch: Collection[str] = (),
) -> Drift:
    """Steps are aligned, and the distance is the mean share of each pair's nodes that only one of them has."""
    old, new = [frozenset(step) for step in baseline if step], [frozenset(step) for step in path if step]
    pairs = list(_aligned(old, new))
    changes, total, position = [], 0.0, 0
    for index, (was, now) in enumerate(pairs):
        position += bool(now)
        if was != now:
            total += len(was ^ now) / len(was | now)
            around = _NONE.union(*(step for pair in pairs[max(0, index - 1) : index + 2] for step in pair))
            added, removed, near = (tuple(sorted(nodes)) for nodes in (now - was, was - now, around & set(watch)))
            changes.append(StepChange(position + (not now), added, removed, near))
    distance = total / len(pairs) if pairs else 0
    return Drift(distance, tuple(changes), distance > threshold or any(change.near for change in changes))


def _aligned(old: list[_Step], new: list[_Step]) -> Iterator[tuple[_Step, _Step]]:
    for _, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        yield from zip_longest(old[old_start:old_end], new[new_start:new_end], fillvalue=_NONE)
