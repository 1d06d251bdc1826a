"""The pytest plugin. pytest imports it at every start, so all but its options and one fixture load on first use."""

import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("otel_agents_golden", "folders of golden cases to collect as tests", type="paths")
    parser.addini("otel_agents_graph", "the graph for golden cases: file.py:name, module:name or langgraph.json")
    parser.addini("otel_agents_invariants", "files or modules of invariants for golden cases", type="args")
    parser.addini("otel_agents_stubs", "nodes that golden cases do not run: node, or node=file.py:name", type="args")
    parser.addini("otel_agents_timeout", "seconds that a golden case may take; 0 for no limit", default="300")
    parser.addini("otel_agents_offline", "answer the calls of golden cases from their recordings", type="bool")
    parser.addini("otel_agents_allow_hosts", "HOST or HOST:PORT that an offline case may connect to", type="args")


def pytest_configure(config: pytest.Config) -> None:
    if folders := config.getini("otel_agents_golden"):
        if not config.getini("otel_agents_graph"):
            raise pytest.UsageError("otel_agents_golden needs otel_agents_graph, the graph to replay the cases on")
        if not re.fullmatch(r"\d+\.?\d*", str(config.getini("otel_agents_timeout"))):
            raise pytest.UsageError("otel_agents_timeout is a number of seconds, such as 300")
        config.pluginmanager.register(_GoldenCollector(folders), "otel_agents_golden")
        if config.args_source == config.ArgsSource.TESTPATHS:
            # Otherwise cases outside `testpaths` would never run, and nothing would say so.
            visited = [(config.rootpath / each).resolve() for each in config.args]
            config.args += [str(each) for each in folders if not any(map(each.resolve().is_relative_to, visited))]


@pytest.fixture
def agent_runs(request: pytest.FixtureRequest) -> Iterator[Any]:
    """A list of every graph run in this test, with `.last` and `.record(...)`. A failed test shows their paths."""
    from otel_agents._model.run import Run
    from otel_agents.testing._pytest import AgentRuns
    from otel_agents.testing._scope import watching

    if not request.config.pluginmanager.has_plugin("otel_agents_runs"):
        request.config.pluginmanager.register(_RunReporter(), "otel_agents_runs")
    runs = request.node.stash[_RUNS] = AgentRuns()
    with watching(lambda record: runs.append(Run(record))):
        yield runs
    del request.node.stash[_RUNS]


_RUNS = pytest.StashKey[Any]()


class _RunReporter:
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.failed and (runs := item.stash.get(_RUNS, None)):
            from otel_agents.testing._pytest import report_on

            report.sections.append(("agent runs", report_on(runs)))


class _GoldenCollector:
    def __init__(self, folders: list[Path]) -> None:
        self._folders = [folder.resolve() for folder in folders]
        for folder in self._folders:
            cases = (path.relative_to(folder) for path in folder.rglob("*") if self._is_case(path))
            # pytest does not look into hidden folders.
            if all(any(part.startswith(".") for part in case.parts) for case in cases):
                raise pytest.UsageError(f"otel_agents_golden: there are no cases in {folder}")

    def _is_case(self, path: Path) -> bool:
        is_yaml = path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".")
        return is_yaml and any((path.parent.resolve() / path.name).is_relative_to(each) for each in self._folders)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if not self._is_case(file_path):
            return None
        from otel_agents.testing._pytest import GoldenFile

        return GoldenFile.from_parent(parent, path=file_path)
