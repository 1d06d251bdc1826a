"""Groups runs by cause. The counts come from the list of runs, and only a sample of each group is read."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._findings.comparison import Baseline, Profile
from otel_agents._findings.contrast import TraitGap
from otel_agents._findings.occurrence import first_occurrence
from otel_agents._record.causes import ERROR, HAZARD, VIOLATION, RunCause, causes_of
from otel_agents._record.notes import Hazard, Verdict
from otel_agents._record.progress import DEAD, SILENT
from otel_agents._record.run import RunRecord
from otel_agents._spans.run_reader import TraceFormatError
from otel_agents._storage import StorageError
from otel_agents._storage.source import RunSource
from otel_agents._storage.summary import MOST_RUNS, STUCK, RunFilter, RunSummary

#: How many runs are taken from Jaeger or Tempo by default, since each must be downloaded.
FROM_A_SERVER = 1000
MAX_COMPARED = 30
# How many runs are read for one sample, at most and at least, and for all the samples of one sort.
_SAMPLE, _SOUND_SAMPLE, _LEAST_SAMPLE, _BUDGET = 100, 300, 30, 600
# How many more sound runs may be read in all, to find those that got as far as a problem.
_FURTHER = 1200


@dataclass
class CauseGroup:
    service: str
    graph: str
    cause: RunCause
    #: Newest first.
    runs: list[RunSummary] = field(default_factory=list)
    #: In the newest run: its verdict or hazard, or the error's message.
    detail: Verdict | Hazard | str = ""
    contrast: list[TraitGap] = field(default_factory=list)
    #: How many of its runs were compared with how many sound ones. None if it is not among the `MAX_COMPARED`.
    compared: tuple[int, int] | None = None


class Survey(NamedTuple):
    #: The most frequent first.
    groups: list[CauseGroup]
    #: All the runs that were looked at, newest first.
    runs: list[RunSummary]


def survey(source: RunSource, where: RunFilter, limit: int | None = None) -> Survey:
    most = limit or (MOST_RUNS if source.finds_any_run_id else FROM_A_SERVER)
    runs = source.runs(most, where)
    if len(runs) == most and not limit:
        source.notify(f"only the newest {most} runs were read; use --limit, --since or --until to choose others")
    groups: dict[tuple[str, str, RunCause], CauseGroup] = {}
    for run in runs:
        for cause in dict.fromkeys(_causes(source, run)):
            key = run.service, run.name, cause
            groups.setdefault(key, CauseGroup(*key)).runs.append(run)
    ranked = sorted(groups.values(), key=lambda group: -len(group.runs))
    # A filter on what went wrong would leave no sound run to compare with.
    unfiltered = where._replace(outcome=None, invariant=None, hazard=None)
    _compare(source, ranked[:MAX_COMPARED], source.runs(most, unfiltered) if ranked and unfiltered != where else runs)
    return Survey(ranked, runs)


def _causes(source: RunSource, run: RunSummary) -> Iterator[RunCause]:
    yield from (RunCause(VIOLATION, name) for name in run.violations)
    if run.causes:
        yield from map(RunCause.parse, run.causes)
    elif run.hazards or run.outcome == semconv.ERROR:  # stored before causes were listed
        found = [cause for record in _read(source, [run]) for cause in causes_of(record)]
        yield from found
        named = {cause.name for cause in found}
        yield from (RunCause(HAZARD, kind) for kind in run.hazards if kind not in named)
        if run.outcome == semconv.ERROR and all(cause.kind == HAZARD for cause in found):
            yield RunCause(ERROR, "unknown")
    elif run.outcome in (DEAD, SILENT) or run.is_stuck:
        name = run.outcome if run.outcome in (DEAD, SILENT) else STUCK
        yield RunCause(ERROR, name, run.progress.place if run.progress else "")


def _compare(source: RunSource, groups: Sequence[CauseGroup], runs: Sequence[RunSummary]) -> None:
    sound: dict[tuple[str, str], list[RunSummary]] = defaultdict(list)
    for run in runs:
        if run.outcome in (semconv.OK, semconv.INTERRUPTED) and not (run.violations or run.hazards):
            sound[run.service, run.name].append(run)
    graphs = dict.fromkeys((group.service, group.graph) for group in groups)
    allowance = iter(range(_FURTHER))  # one iterator, so that the graphs share the limit
    for graph in graphs:
        size = _sample_size(_SOUND_SAMPLE, len(graphs))
        chosen = _some(sound[graph], size + _FURTHER // 2)
        further = (run for run, _ in zip(chosen[size:], allowance, strict=False))
        baseline = Baseline(_sound_profiles(source, chosen[:size]), _sound_profiles(source, further))
        for group in (group for group in groups if (group.service, group.graph) == graph):
            for newest in _read(source, group.runs[:1]):
                group.detail = first_occurrence(newest, group.cause).detail
            records = _read(source, _some(group.runs, _sample_size(_SAMPLE, len(groups))) if baseline.runs else [])
            found = [(first_occurrence(record, group.cause), _profile(source, record)) for record in records]
            group.contrast, sound_size = baseline.compare(group.cause, found)
            group.compared = len(found), sound_size


def _profile(source: RunSource, record: RunRecord) -> Profile:
    return Profile.of(record, source.earlier(record) if record.resumed else ())


def _sound_profiles(source: RunSource, runs: Iterable[RunSummary]) -> Iterator[Profile]:
    return (_profile(source, record) for record in _read(source, runs) if not record.problems)


def _sample_size(most: int, samples: int) -> int:
    return min(most, max(_LEAST_SAMPLE, _BUDGET // samples))


def _some(runs: list[RunSummary], most: int) -> list[RunSummary]:
    """Seeded, so that the same runs give the same answer."""
    return random.Random(0).sample(runs, min(len(runs), most))


def _read(source: RunSource, runs: Iterable[RunSummary]) -> Iterator[RunRecord]:
    for run in runs:
        try:
            yield source.load_alone(run)
        except (StorageError, TraceFormatError) as error:
            source.notify(f"run {run.run_id} is counted, but cannot be read: {error}")
