"""The working parts of the pytest plugin, which loads them only for a suite that uses them."""

import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

import pytest

from otel_agents._model.run import Run, unwrap
from otel_agents.invariants._loader import LoadError
from otel_agents.invariants._rule import traits
from otel_agents.testing._explain import explain
from otel_agents.testing._golden.files import load_case
from otel_agents.testing._graphs import no_such_node
from otel_agents.testing._record import RecordOptions, record
from otel_agents.testing._recorded_run import RecordedRun, invocations
from otel_agents.testing._replay.offline import OfflineMode
from otel_agents.testing._replay.results import ReplayPolicy, never_applied, replay_cases
from otel_agents.testing._replay.suite import BoundCase, Suite

_MAX_SHOWN = 5


class AgentRuns(list[Run]):
    """Each invocation of a graph in this test, in the order in which they ended."""

    @property
    def last(self) -> Run:
        assert self, "no graph has run in this test"
        return self[-1]

    def record(self, graph: Any, input: Any, **options: Unpack[RecordOptions]) -> RecordedRun:
        """`otel_agents.testing.record`. The list gets one entry for the run, however often it was resumed."""
        run = record(graph, input, **options)
        self[:] = [*(each for each in self if unwrap(each).record not in invocations(run)), run]
        return run


def report_on(runs: AgentRuns) -> str:
    return "\n\n".join("\n".join([f"{run.graph}:", *explain(run, run.violations)]) for run in runs[-_MAX_SHOWN:])


class DriftWarning(UserWarning):
    """A golden case passed, by another path than its baseline."""


class GoldenFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        # The file is read only when the test runs, so a bad one fails its own test and stops no others.
        yield GoldenItem.from_parent(self, name=self.path.stem)


class GoldenItem(pytest.Item):
    def runtest(self) -> None:
        try:
            suite = _suite(self.config)
            case = BoundCase(suite, load_case(self.path))
            (result,) = replay_cases([case], ReplayPolicy())
        except LoadError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if result.played:
            self.user_properties.append(("tools_run", ", ".join(result.played.tools_run)))
        if result.status != "passed":
            pytest.fail("\n".join(result.lines()), pytrace=False)
        if result.drifted:
            warnings.warn_explicit(f"drift: {result.drift}", DriftWarning, str(self.path), 1)
        for note in result.notes:
            warnings.warn_explicit(note, UserWarning, str(self.path), 1)
        # A rule that is idle here may apply to another case, so warn only if the graph has none of its nodes.
        for rule in case.rules:
            problems = [no_such_node(case.graph, name) for name in traits(rule).nodes]
            if problems and all(problems) and rule.name in never_applied([result]):
                warnings.warn(f"{rule.name} applied to no run: {problems[0]}", stacklevel=1)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"golden case {self.name}"


@functools.cache
def _suite(config: pytest.Config) -> Suite:
    base = config.inipath.parent if config.inipath else config.rootpath

    def anchored(source: str) -> str:
        """Files are relative to the configuration, wherever pytest is started."""
        name = source.lower()
        return str(base / source) if ".py:" in name or ".json" in name or name.endswith(".py") else source

    pairs = (entry.partition("=") for entry in config.getini("otel_agents_stubs"))
    return Suite.load(
        anchored(config.getini("otel_agents_graph")),
        [anchored(source) for source in config.getini("otel_agents_invariants")],
        [node + equals + anchored(source) for node, equals, source in pairs],
        time_limit=float(config.getini("otel_agents_timeout")) or None,
        offline=OfflineMode(config.getini("otel_agents_allow_hosts")) if config.getini("otel_agents_offline") else None,
    )
