"""Chooses what to compare a finding's runs with: the sound runs that had the same chance to go wrong."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from otel_agents._findings.contrast import Sample, TraitGap, contrast
from otel_agents._findings.occurrence import Occurrence
from otel_agents._findings.traits import Subject, Trait, traits_of
from otel_agents._record.causes import VIOLATION, RunCause
from otel_agents._record.notes import AgentCall
from otel_agents._record.run import RunRecord

# If fewer sound runs got as far as the problem, then getting there is what sets the others apart.
_LEAST_PEERS = 8
_ENOUGH_PEERS = 40


class Profile(NamedTuple):
    """What is kept of a run, to compare it."""

    traits: list[Trait]
    resumed: bool
    #: The rules that judged it.
    rules: frozenset[str]

    @classmethod
    def of(cls, record: RunRecord, earlier: Iterable[RunRecord]) -> "Profile":
        notes = (note for run in record.family() for node in run.all_attempts() for note in node.notes)
        rules = {rule for note in notes if isinstance(note, AgentCall) for rule, _ in note.verdicts}
        rules.update(verdict.invariant for run in record.family() for verdict in run.verdicts)
        return cls(list(traits_of(record, earlier)), record.resumed, frozenset(rules))

    def reached(self, points: frozenset[Subject]) -> int | None:
        """When the run itself first got to one of them."""
        own = (trait for trait in self.traits if trait.time >= 0 and not trait.subject.aspect)
        return min((it.time for it in own if {it.subject, it.subject._replace(agent="")} & points), default=None)


class Baseline:
    """The sound runs of one graph. `more` are read only if few of `runs` got as far as some problem."""

    def __init__(self, runs: Iterable[Profile], more: Iterator[Profile]) -> None:
        self.runs, self._more = list(runs), more
        self._samples: dict[tuple[int, ...], Sample] = {}

    def compare(self, cause: RunCause, found: Sequence[tuple[Occurrence, Profile]]) -> tuple[list[TraitGap], int]:
        """What sets the runs apart, and from how many sound ones."""
        points = frozenset(point for occurrence, _ in found for point in occurrence.points)
        resumed = {run.resumed for _, run in found}

        def arrivals_of(runs: Iterable[Profile]) -> Iterator[tuple[Profile, int]]:
            for run in runs:
                is_alike = run.resumed in resumed and (cause.kind != VIOLATION or cause.name in run.rules)
                if is_alike and (time := run.reached(points) if points else 0) is not None:
                    yield run, time

        arrivals = list(arrivals_of(self.runs))
        arrivals += itertools.islice(arrivals_of(self._read_more()), max(0, _ENOUGH_PEERS - len(arrivals)))
        alike = [run for run in self.runs if run.resumed in resumed] or self.runs
        has_peers = len(arrivals) >= min(_LEAST_PEERS, len(alike))
        sound = self._sample([run for run, _ in arrivals] if has_peers else alike)

        # What follows a problem may be its effect, and so may the lack of what would have followed.
        before = Sample((trait for trait in run.traits if trait.time <= occurrence.time) for occurrence, run in found)
        lacks = None
        if all(occurrence.is_unhindered for occurrence, _ in found):
            lacks = Sample(run.traits for _, run in found), sound
        elif has_peers and all(occurrence.points for occurrence, _ in found):
            lacks = before, Sample((trait for trait in run.traits if trait.time < time) for run, time in arrivals)
        symptoms = {symptom for occurrence, _ in found for symptom in occurrence.symptoms}
        return contrast(before, sound, lacks, lambda it: (it.kind, it.name, it.aspect) in symptoms), sound.size

    def _read_more(self) -> Iterator[Profile]:
        for run in self._more:
            self.runs.append(run)
            yield run

    def _sample(self, runs: list[Profile]) -> Sample:
        if (key := tuple(map(id, runs))) not in self._samples:
            self._samples[key] = Sample(run.traits for run in runs)
        return self._samples[key]
