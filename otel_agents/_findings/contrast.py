"""Finds the traits that far more of one group of runs has than of another, where chance cannot explain that."""

import bisect
import functools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from otel_agents._findings.traits import ARGUMENT, INPUT, NODE, RESULT, TAG, TOOL, WRITTEN, Scalar, Subject, Trait
from otel_agents._statistics import fisher_p

IS, AT_LEAST, AT_MOST, LACKS = "is", "at least", "at most", "lacks"
# The highest accepted probability that a finding gets any claim by chance alone.
_SIGNIFICANCE = 0.005
_LEAST_GAP = 0.1
# Symptoms and inputs rank lower: they show the problem, or who meets it, and not what brings it about.
_SYMPTOM_WEIGHT, _INPUT_WEIGHT = 0.5, 0.75
_MAX_SHOWN, _MAX_OF_A_KIND = 5, 2


class TraitGap(NamedTuple):
    subject: Subject
    relation: str
    value: Scalar
    #: The shares of the finding's runs, and of the sound ones, of which it holds.
    share: float
    sound_share: float
    strength: float


class _Hits(NamedTuple):
    subject: Subject
    relation: str
    value: Scalar
    hits: int
    sound_hits: int


class Sample:
    """The traits of some runs, counted."""

    def __init__(self, runs: Iterable[Iterable[Trait]]) -> None:
        self.size = 0
        # The flag keeps True apart from 1.
        self.counts: Counter[tuple[Subject, Scalar, bool]] = Counter()
        #: For a number, the greatest and the least in each run, sorted. The least are negated.
        self.extremes: dict[tuple[Subject, str], list[float]] = defaultdict(list)
        self.times: dict[Subject, list[int]] = defaultdict(list)
        for traits in runs:
            self._add(traits)
        for numbers in self.extremes.values():
            numbers.sort()

    def _add(self, traits: Iterable[Trait]) -> None:
        self.size += 1
        by_subject: dict[Subject, list[Trait]] = defaultdict(list)
        for trait in traits:
            by_subject[trait.subject].append(trait)
        for subject, found in by_subject.items():
            self.counts.update({(subject, each.value, type(each.value) is bool) for each in found})
            self.times[subject].append(min(each.time for each in found))
            if numbers := [each.value for each in found if type(each.value) is int or type(each.value) is float]:
                self.extremes[subject, AT_LEAST].append(max(numbers))
                self.extremes[subject, AT_MOST].append(-min(numbers))


def contrast(
    sample: Sample, sound: Sample, lacks: tuple[Sample, Sample] | None, is_symptom: Callable[[Subject], bool]
) -> list[TraitGap]:
    """Strongest first, and of equals the one that came first in the runs.

    `lacks` has both groups again, for finding missing traits. Their runs are cut off at the same point, so that no
    trait is missing only because a run stopped early.
    """
    if not (sample.size and sound.size):
        return []
    tallies = [*_tallies(sample, sound), *(_lacks(*lacks) if lacks else ())]
    level = _corrected_level(tallies, sample.size, sound.size)
    best: dict[Subject, tuple[TraitGap, _Hits]] = {}
    for tally in tallies:
        share, sound_share = tally.hits / sample.size, tally.sound_hits / sound.size
        weight = _SYMPTOM_WEIGHT if is_symptom(tally.subject) else _INPUT_WEIGHT if tally.subject.kind == INPUT else 1
        strength = round((share - sound_share) * weight, 6)
        found = TraitGap(tally.subject, tally.relation, tally.value, share, sound_share, strength)
        rival = best.get(tally.subject)
        if share - sound_share >= _LEAST_GAP and (rival is None or found.strength > rival[0].strength):
            best[tally.subject] = found, tally
    shown = [
        it
        for it, tally in best.values()
        if fisher_p(tally.hits, sample.size, tally.sound_hits, sound.size) <= level
        and not _only_repeats_the_call(tally, sample, sound)
    ]

    def order(it: TraitGap) -> tuple[float, bool, bool, bool, float, Subject]:
        time = statistics.median(sample.times.get(it.subject) or [0])
        return (
            -it.strength,
            it.subject.kind == INPUT,
            it.relation == LACKS,
            # "It ran" ranks below what a node did. "It did not run" ranks above what it did not do, which it explains.
            (it.subject.kind == NODE) != (it.relation == LACKS),
            time,
            it.subject,
        )

    return list(_varied(sorted(shown, key=order), is_symptom))[:_MAX_SHOWN]


def _only_repeats_the_call(tally: _Hits, sample: Sample, sound: Sample) -> bool:
    """Whether it is an argument or a result that every call of the tool has."""
    if not (tally.subject.kind == TOOL and tally.subject.aspect in (ARGUMENT, RESULT)):
        return False
    called = tally.subject._replace(aspect="", path=""), True, True
    return (tally.hits, tally.sound_hits) == (sample.counts[called], sound.counts[called])


def _tallies(sample: Sample, sound: Sample) -> Iterator[_Hits]:
    """Every test, even those that favour the sound runs, since the correction must count all that were tried."""
    for key in {**sample.counts, **sound.counts}:
        if key[0].aspect != WRITTEN:
            yield _Hits(key[0], IS, key[1], sample.counts[key], sound.counts[key])
    for (subject, relation), ours in sample.extremes.items():
        theirs = sound.extremes.get((subject, relation), [])
        for bound in sorted({*ours, *theirs}):
            counts = (len(numbers) - bisect.bisect_left(numbers, bound) for numbers in (ours, theirs))
            yield _Hits(subject, relation, bound if relation == AT_LEAST else -bound, *counts)


def _lacks(sample: Sample, sound: Sample) -> Iterator[_Hits]:
    for key, count in sound.counts.items():
        if key[0].aspect == WRITTEN or (key[0].kind in (TOOL, NODE, TAG) and not key[0].aspect):
            yield _Hits(key[0], LACKS, None, sample.size - sample.counts[key], sound.size - count)


def _corrected_level(tallies: Sequence[_Hits], size: int, sound_size: int) -> float:
    """Tarone's correction: the level is shared among the tests, less those too rare or too common ever to reach it."""

    @functools.cache
    def least_p(total: int) -> float:
        return fisher_p(min(total, size), size, max(0, total - size), sound_size)

    least = sorted(least_p(tally.hits + tally.sound_hits) for tally in tallies)
    return _SIGNIFICANCE / next((n for n, p in enumerate(least) if n and p > _SIGNIFICANCE / n), len(least) or 1)


def _varied(found: Iterable[TraitGap], is_symptom: Callable[[Subject], bool]) -> Iterator[TraitGap]:
    """One cause shows in many writes, which would crowd out the other kinds."""
    seen: Counter[str] = Counter()
    for each in found:
        seen[kind := "symptom" if is_symptom(each.subject) else each.subject.kind] += 1
        if seen[kind] <= _MAX_OF_A_KIND:
            yield each
