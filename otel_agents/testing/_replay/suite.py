"""Binds golden cases to a graph and its rules, and refuses those that do not fit before anything runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from otel_agents._settings import load_settings
from otel_agents._values.document import Path as Place
from otel_agents.invariants._loader import LoadError, load_invariants
from otel_agents.invariants._rule import Invariant
from otel_agents.testing._body import fresh_copy
from otel_agents.testing._fault import Fault
from otel_agents.testing._golden.files import CaseFile, find_cases, load_case
from otel_agents.testing._golden.values import BadValue, Builder
from otel_agents.testing._graphs import asks_for_async, nearest, no_such_node
from otel_agents.testing._play import OutOfTime, Play
from otel_agents.testing._replay.loading import GraphFactory, load_graph, load_stubs
from otel_agents.testing._replay.outcome import Outcome, judge_case
from otel_agents.testing._scope import instrumented_rules
from otel_agents.testing._steering import Steering
from otel_agents.testing._tape import Tape
from otel_agents.testing._visit import StandIn, Visit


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
    #: Whether a run has passed its time limit, so that a node may be running still.
    has_hung: bool = False

    def __post_init__(self) -> None:
        self.graph = self.make_graph({})
        self.builder = Builder(self.graph)
        for name in self.stubs:
            self.require_node(name, "stub")

    @classmethod
    def load(cls, graph: str, invariants: Sequence[str], stubs: Iterable[str], **options: Any) -> "Suite":
        make_graph = load_graph(graph)
        # With none named, the rules are those that the app would run with.
        rules = load_invariants(invariants) or instrumented_rules()
        rules = rules or load_invariants(load_settings().invariants)
        return cls(make_graph, rules, load_stubs(stubs), **options)

    def require_node(self, name: str, purpose: str) -> None:
        if problem := no_such_node(self.graph, name):
            raise LoadError(f"cannot {purpose} {name}: {problem}")

    def cases(self, places: Iterable[Path]) -> list["BoundCase"]:
        return [BoundCase(self, load_case(path)) for path in find_cases(places)]


class BoundCase:
    def __init__(self, suite: Suite, file: CaseFile) -> None:
        self.suite, self.file, case = suite, file, file.case
        self.rules = self._chosen_rules()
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
        self.graph = suite.make_graph(fresh_copy(configurable)) if configurable else suite.graph
        named: list[tuple[Place, str]] = [(("stubs", name), name) for name in case.stubs]
        named += ((("expect", "must_not_run", at), name) for at, name in enumerate(case.expect.must_not_run))
        named += ((("faults", at), name) for at, fault in enumerate(case.faults) for name in fault._nodes)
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
        """LangGraph drops the keys that a graph lacks, without a word."""
        builder, notes = getattr(self.graph, "builder", None), []
        if builder and "__root__" not in builder.channels:
            for part, known in (("input", builder.schemas[builder.input_schema]), ("state", builder.channels)):
                given = self._values[part]
                if isinstance(given, dict) and (ignored := [str(key) for key in given if key not in known]):
                    notes.append(f"the graph's {part} has no key {', '.join(ignored)}, so that part is ignored")
        return notes

    def play(
        self,
        faults: Sequence[Fault] = (),
        *,
        tape: Tape | None = None,
        recorded: Callable[[Visit], StandIn | None] | None = None,
        amend: Callable[[Visit, Any], Any] | None = None,
    ) -> Outcome:
        suite, values, config = self.suite, fresh_copy(self._values), fresh_copy(self._config)
        steering = Steering([*self._faults, *faults], self._stubs, self.file.case.seed, tape, recorded, amend)
        graph = suite.make_graph(config.get("configurable", {}))
        play = Play(
            graph,
            rules=self.rules,
            steering=steering,
            config=config,
            export=suite.export,
            force_async=suite.force_async,
            **values,
        )
        try:
            run = play.run(suite.time_limit)
        except OutOfTime as late:
            suite.has_hung = True
            return Outcome.out_of_time(steering, suite.time_limit, late.busy, blocked=late.blocked)
        except Exception as error:
            return Outcome.never_started(steering, error)
        if not play.force_async and asks_for_async(run.error):
            suite.force_async = True
            return self.play(faults, tape=tape, recorded=recorded, amend=amend)
        return judge_case(self.file.case, play, run)
