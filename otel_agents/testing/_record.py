"""`record` and `arecord`."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run
from otel_agents.invariants._rule import Invariant, InvariantViolation, as_invariants
from otel_agents.testing._graphs import compiled, no_such_node, nodes_named_by
from otel_agents.testing._injector import FaultInjector
from otel_agents.testing._process import instrumented_rules
from otel_agents.testing._recorded_run import RecordedRun, misspelt
from otel_agents.testing._runner import GraphRunner, unasked_text
from otel_agents.testing._task import FaultPlan
from otel_agents.testing.faults import Fault


class RecordOptions(TypedDict, total=False):
    invariants: Iterable[Invariant | Callable[[Run], Any]] | None
    stubs: Mapping[str, Any] | None
    faults: Fault | Iterable[Fault] | None
    config: Mapping[str, Any] | None
    context: Any
    resume: Sequence[Any] | None
    state: Mapping[str, Any] | None
    seed: int


def record(graph: Any, input: Any, **options: Unpack[RecordOptions]) -> RecordedRun:
    """Run the graph's real nodes, in a fresh thread, and return the run.

    invariants: the rules to check. By default, those given to `instrument()`.
    stubs: for each node that must not run, its output, or a function from its input to that.
    faults: what goes wrong on purpose, from `otel_agents.testing.faults`.
    config, context: as for `invoke`. With a `thread_id`, the graph's own checkpointer is used.
    resume: the answers to interrupts, in order.
    state: what the thread holds before the input.
    seed: decides the faults that are left to chance.

    What the graph raises is raised, unless a fault struck or a gate stopped the run. Then it is the run's `error`.
    """
    runner = _prepare(graph, input, options)
    return _conclude(runner, runner.run())


async def arecord(graph: Any, input: Any, **options: Unpack[RecordOptions]) -> RecordedRun:
    """Like `record`, with `ainvoke` on the caller's event loop."""
    runner = _prepare(graph, input, options)
    return _conclude(runner, await runner.arun())


def _prepare(graph: Any, input: Any, options: RecordOptions) -> GraphRunner:
    if unknown := sorted(options.keys() - RecordOptions.__annotations__.keys()):
        raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(RecordOptions.__annotations__)}")
    graph, stubs, given = compiled(graph), options.get("stubs") or {}, options.get("faults") or ()
    faults = [given] if isinstance(given, Fault) else list(given)
    if strays := [fault for fault in faults if not isinstance(fault, Fault)]:
        raise TypeError(f"faults= takes what otel_agents.testing.faults makes, got {strays[0]!r}")
    resume = options.get("resume") or ()
    if not isinstance(resume, list | tuple):
        raise TypeError(f"resume= takes a list of answers, such as [{resume!r}]")
    # Checked first: with a misspelt stub, the real node would run.
    for name in (*stubs, *(node for fault in faults for node in nodes_named_by(fault))):
        if problem := no_such_node(graph, name):
            raise ValueError(problem)
    rules = instrumented_rules() if options.get("invariants") is None else as_invariants(options["invariants"])
    injector = FaultInjector(FaultPlan(faults, options.get("seed", 0)), stubs)
    config, state = options.get("config") or {}, options.get("state") or {}
    return GraphRunner(graph, input, rules, injector, config, options.get("context"), resume, state)


def _conclude(runner: GraphRunner, run: RecordedRun) -> RecordedRun:
    if run.error and not (run.faults or isinstance(run.error, InvariantViolation)):
        raise run.error
    for fault in runner.injector.plan.never_struck():
        warnings.warn(f"{fault} never struck, so this run did not test it", stacklevel=3)
    if runner.unasked and run.outcome == semconv.OK:
        warnings.warn(unasked_text(len(runner.unasked)), stacklevel=3)
    for name in runner.injector.stubs:
        if problem := misspelt(run, name):
            raise ValueError(f"{problem}. The real node may have run.")
    return run
