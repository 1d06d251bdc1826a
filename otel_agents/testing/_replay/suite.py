"""Binds golden cases to a graph, its rules and its stubs, and runs them. A case that does not fit is refused first."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from otel_agents._settings import load_settings
from otel_agents._values.document import Path as Place
from otel_agents.invariants._loader import LoadError, load_invariants
from otel_agents.invariants._rule import Invariant
from otel_agents.testing._golden.earlier_turns import past_of
from otel_agents.testing._golden.files import CaseFile
from otel_agents.testing._golden.values import BadValue, ValueBuilder
from otel_agents.testing._graphs import asks_for_async, known_keys, nearest, no_such_node, nodes_named_by
from otel_agents.testing._injector import Amend, FaultInjector, StandInFor, fresh_copy
from otel_agents.testing._output_cache import OutputCache
from otel_agents.testing._playback.playback import Playback
from otel_agents.testing._playback.recording import Recording
from otel_agents.testing._process import instrumented_rules
from otel_agents.testing._replay.app_loader import GraphFactory, load_graph, load_stubs
from otel_agents.testing._replay.case_run import CaseRun, crash_problem, judge_case, timeout_problem
from otel_agents.testing._replay.no_verdict import reviewed
from otel_agents.testing._replay.offline import OfflineMode, loading_app
from otel_agents.testing._runner import GraphRunner, OutOfTime
from otel_agents.testing._task import FaultPlan
from otel_agents.testing.faults import Fault


@dataclass(eq=False)
class Suite:
    make_graph: GraphFactory
    rules: Sequence[Invariant] = ()
    stubs: Mapping[str, Any] = field(default_factory=dict)
    #: Seconds for each run.
    time_limit: float | None = None
    #: Whether spans go where `instrument()` sends them.
    export: bool = False
    force_async: bool = False
    offline: OfflineMode | None = None
    #: Whether a run has passed its time limit, so that a node may be running still.
    has_hung: bool = False

    def __post_init__(self) -> None:
        self.graph = self.graph_for({})
        self.builder = ValueBuilder(self.graph)
        for name in self.stubs:
            self.require_node(name, "stub")

    @classmethod
    def load(cls, graph: str, invariants: Sequence[str], stubs: Iterable[str], **options: Any) -> "Suite":
        with loading_app(options.get("offline")):
            make_graph = load_graph(graph)
            # With none named, the rules are those that the app would run with.
            rules = load_invariants(invariants) or instrumented_rules()
            rules = rules or load_invariants(load_settings().invariants)
            return cls(make_graph, rules, load_stubs(stubs), **options)

    def graph_for(self, configurable: dict[str, Any]) -> Any:
        with loading_app(self.offline):
            return self.make_graph(configurable)

    def require_node(self, name: str, purpose: str) -> None:
        if problem := no_such_node(self.graph, name):
            raise LoadError(f"cannot {purpose} {name}: {problem}")


class BoundCase:
    """A case with its values built and its names checked against the graph, ready to run."""

    def __init__(self, suite: Suite, file: CaseFile, recording: Recording | None = None) -> None:
        """Offline, `recording` takes the place of the file beside the case."""
        self.suite, self.file, case = suite, file, file.case
        self.rules = self._chosen_rules()
        self.source = suite.offline.source_for(file, suite.builder, recording) if suite.offline else None
        try:
            build = suite.builder.build
            self._values = {
                name: build(getattr(case, name), (name,)) for name in ("input", "context", "resume", "state")
            }
            self._stubs = {**suite.stubs, **build(case.stubs, ("stubs",))}
            self._config = build(case.config.model_dump(exclude_none=True), ("config",))
            self._faults = [
                fault.model_copy(update={"value": build(fault.value, ("faults", at, "value"))} if fault.value else {})
                for at, fault in enumerate(case.faults)
            ]
        except BadValue as error:
            raise file.error(error.place, str(error)) from error
        configurable = self._config.get("configurable")
        #: A factory may build another graph for this case's config.
        self.graph = suite.graph_for(fresh_copy(configurable)) if configurable else suite.graph
        named: list[tuple[Place, str]] = [(("stubs", name), name) for name in case.stubs]
        named += ((("expect", "must_not_run", at), name) for at, name in enumerate(case.expect.must_not_run))
        named += ((("faults", at), name) for at, fault in enumerate(case.faults) for name in nodes_named_by(fault))
        for place, name in named:
            if problem := no_such_node(self.graph, name):
                raise file.error(place, problem)

    def _chosen_rules(self) -> list[Invariant]:
        wanted, loaded = self.file.case.expect.invariants, [rule.name for rule in self.suite.rules]
        for at, name in enumerate(wanted or ()):
            if name not in loaded:
                known = f"; those loaded are {', '.join(loaded)}" if loaded else "; none were loaded with --invariants"
                problem = f"there is no invariant {name!r}{nearest(name, loaded) or known}"
                raise self.file.error(("expect", "invariants", at), problem)
        return [rule for rule in self.suite.rules if wanted is None or rule.name in wanted]

    @cached_property
    def notes(self) -> list[str]:
        """Names the case's keys that the graph lacks, since LangGraph drops those silently."""
        notes = []
        for part, known in known_keys(self.graph).items():
            given = self._values[part]
            if isinstance(given, dict) and (ignored := [str(key) for key in given if key not in known]):
                notes.append(f"the graph's {part} has no key {', '.join(ignored)}, so that part is ignored")
        for address in dict.fromkeys(self.suite.offline.refused if self.suite.offline else ()):
            notes.append(f"as it was loaded, the app tried to connect to {address}, which was refused offline")
        return notes

    def run(
        self,
        faults: Sequence[Fault] = (),
        *,
        cache: OutputCache | None = None,
        stand_in_for: StandInFor | None = None,
        amend: Amend | None = None,
        new_playback: Callable[[], Playback] | None = None,
    ) -> CaseRun:
        """`new_playback` makes what answers the run's calls. By default, an offline suite's recording does."""
        while True:
            plan = FaultPlan([*self._faults, *faults], self.file.case.seed)
            playback = new_playback() if new_playback else Playback(self.source) if self.source else None
            kept = OutputCache(cache) if cache else None
            if case_run := self._run_once(FaultInjector(plan, self._stubs, kept, stand_in_for, amend, playback)):
                return reviewed(self.file.case, case_run)

    def _run_once(self, injector: FaultInjector) -> CaseRun | None:
        """None if the graph turned out to need `ainvoke`, and is to be run again."""
        suite, values, config = self.suite, fresh_copy(self._values), fresh_copy(self._config)
        graph = suite.graph_for(config.get("configurable", {}))
        runner = GraphRunner(
            graph,
            rules=self.rules,
            injector=injector,
            config=config,
            export=suite.export,
            force_async=suite.force_async,
            past=past_of(self.file.case),
            **values,
        )
        try:
            run = runner.run(suite.time_limit)
        except OutOfTime as late:
            suite.has_hung = True
            return CaseRun(injector, [timeout_problem(late, suite.time_limit, started=bool(injector.tasks))])
        except Exception as error:
            return CaseRun(injector, [crash_problem(error)])
        if not runner.force_async and asks_for_async(run.error):
            suite.force_async = True
            return None
        return judge_case(self.file.case, runner, run)
