"""Built-in rules about which nodes and tools run, and in what order."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, Unpack

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run, scope_of
from otel_agents._record.call_scope import CallScope
from otel_agents._record.growing_list import GrowingList
from otel_agents._record.moment import RunAsOf
from otel_agents.invariants._next_call import has_completed, next_call, too_many
from otel_agents.invariants._ordering import Completed, OrderedEvent, calls_of_tool, earliest
from otel_agents.invariants._requested_calls import requested_calls
from otel_agents.invariants._rule import Called, Invariant, Options, Subject, Violation, as_tuple, build

_STEPS = ("steps",)


def precedes(first: Subject, second: Subject, **options: Unpack[Options]) -> Invariant:
    """Every visit of `second` has an earlier, completed one of `first`. Nodes of one step are unordered."""

    _require_calls(options, first)

    def judge(scope: CallScope, *, recorded: bool) -> bool | Violation:
        # Each turn of a thread answers for its own calls.
        run, this_turn = scope.run, scope if scope.within == "run" else CallScope(scope.run, "request", scope.about)
        later = earliest(this_turn, second, recorded=recorded)
        if not (later or _starting(run, second, options)):
            return True
        done = Completed(scope, first, recorded=recorded)
        early = done.first_unpreceded(later)
        if done and early is None:
            return True
        is_past = early and not (early.call and early.call is run.moment.tool)
        when = f"came in step {early.step}" if early and is_past else "is about to run"
        nodes = _to_blame([second, first], GrowingList([early] if early else []))
        return Violation(f"{second} {when} with no earlier {first}", nodes)

    def check(view: Run) -> bool | Violation:
        scope = scope_of(view)
        if upcoming := next_call(scope, second):
            return upcoming.follows(first)
        gap = scope.run.record.history().unrecorded_from
        # Calls may have gone unrecorded from step `gap` on. The rule still holds if `first` came before that step.
        if (gap is not None or scope.within == "thread") and judge(scope, recorded=True):
            done = Completed(scope, first, recorded=True)
            if gap is None or not isinstance(second, Called) or any(each.step < gap for each in done):
                return True
        return judge(scope, recorded=False)

    name = _name(first, "precedes", second)
    return build(check, name, options, (first, second), irreversible=True, limits=[second], reads=_STEPS)


def must_run(node: str | Called, *others: str | Called, **options: Unpack[Options]) -> Invariant:
    """Each of these nodes runs to completion."""
    nodes = (node, *others)
    _require_calls(options, *nodes)

    def check(view: Run) -> bool | Violation:
        missing = [name for name in nodes if not _completed(scope_of(view), name)]
        return Violation(f"{', '.join(map(str, missing))} did not run", _to_blame(missing)) if missing else True

    return build(check, _name("must_run", *nodes), options, nodes, reads=_STEPS)


def never_runs(node: str | Called, *others: str | Called, **options: Unpack[Options]) -> Invariant:
    """None of these nodes ever starts."""
    nodes = (node, *others)
    _require_calls(options, *nodes)

    def check(view: Run) -> bool | Violation:
        run = (scope := scope_of(view)).run
        if upcoming := next_call(scope, *nodes):
            return upcoming.violation(f"{upcoming.call.name} must never be called")
        # What this invocation saw comes first, since it decides even if the history has gaps.
        named = [name for name in nodes if isinstance(name, Called) or not run.moment.tool]
        run.require_no_overlap()
        found = [it for it in named if (isinstance(it, str) and run.has_begun(it)) or _starting(run, it, options)]
        calls: dict[Subject, GrowingList[OrderedEvent]] = {}
        for name in () if found else dict.fromkeys(named):
            if isinstance(name, Called):
                calls[name] = calls_of_tool(scope, name)
            if run.count_visits(name) if isinstance(name, str) else calls[name]:
                found.append(name)
        if not found:
            return True
        return Violation(f"{', '.join(map(str, found))} must never run", _to_blame(found, *calls.values()))

    return build(check, _name("never_runs", *nodes), options, nodes, irreversible=True, limits=nodes, reads=_STEPS)


def at_most(node: str | Called, visits: int, **options: Unpack[Options]) -> Invariant:
    """The node is visited at most this often. Each `Send` is a visit; a retry is not."""
    if not isinstance(visits, int) or visits < 0:
        raise ValueError(f"at_most needs a number of visits, got {visits!r}")

    def check(view: Run) -> bool | Violation:
        run = (scope := scope_of(view)).run
        if isinstance(node, Called) and (upcoming := next_call(scope, node)):
            return upcoming.is_within(node, visits)
        # A tool that paused is called again on the resume, and the two are one call.
        calls = GrowingList[OrderedEvent]() if isinstance(node, str) else calls_of_tool(scope, node)
        seen = calls.where("not paused", lambda each: not (each.call and each.call.outcome == semconv.INTERRUPTED))
        count = (run.count_visits(node) if isinstance(node, str) else len(seen)) + _starting(run, node, options)
        if count <= visits:
            return True
        unit, what = ("call", node.tool) if isinstance(node, Called) else ("visit", node)
        return Violation(too_many(count, unit, what, visits), _to_blame([node], seen))

    name = _name(f"at_most_{visits}", node)
    return build(check, name, options, (node,), irreversible=True, limits=[node], reads=_STEPS)


def requires(node: str | Called, *, when: Callable[[Any], object], **options: Unpack[Options]) -> Invariant:
    """If `when(state)` is true, the node has run. If its parameter is named `run`, `when` gets the Run instead."""
    wants_run = next(iter(inspect.signature(when).parameters), None) == "run"

    def check(view: Run) -> bool | Violation:
        needed = when(view if wants_run else view.state)
        if inspect.isawaitable(needed) or inspect.isgenerator(needed):
            raise TypeError(f"when= returned a {type(needed).__name__}, which is neither true nor false")
        if not needed or _completed(scope_of(view), node):
            return True
        condition = getattr(when, "__name__", "<lambda>").replace("<lambda>", "its condition")
        return Violation(f"{condition} is true, but {node} has not run", _to_blame([node]))

    return build(check, _name("requires", node), options, (node,), reads=(*_STEPS, when) if wants_run else _STEPS)


def _starting(run: RunAsOf, node: Subject, options: Options) -> int:
    """How many visits are about to start, or how many calls the nodes in `before=` are about to make."""
    if run.moment.phase != "before":
        return 0
    if isinstance(node, Called):
        return sum(map(node.matches, requested_calls(run, as_tuple(options.get("before")))))
    return sum(task.node == node for task in run.pending)


def _require_calls(options: Options, *counted: Subject) -> None:
    within = options.get("within", "run")
    if within != "run" and (node := next((each for each in counted if not isinstance(each, Called)), None)):
        raise ValueError(f"within={within!r} takes in the calls of other runs, but {node} is counted only in its own")


def _completed(scope: CallScope, node: str | Called) -> bool:
    if isinstance(node, str):
        return scope.run.ran(node)
    if scope.about:
        return has_completed(scope, node)
    # Try the recorded calls first: one of them settles it, even if others went unrecorded.
    return any(Completed(scope, node, recorded=recorded) for recorded in (True, False))


def _to_blame(named: Iterable[Subject], *seen: GrowingList[OrderedEvent]) -> list[str]:
    """This graph's nodes under which these calls were made, and those that the rule names."""
    callers: list[str] = []
    for events in seen:
        times = events.each("callers", _caller).reduce("first calls", _first_calls) or {}
        callers += sorted(times, key=times.__getitem__)
    return list(dict.fromkeys((*callers, *(name for name in named if isinstance(name, str)))))


def _caller(event: OrderedEvent) -> list[dict[str, int]]:
    return [{event.attempts[0].name: event.call.time}] if event.call and event.attempts else []


def _first_calls(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    earlier = {name: time for name, time in second.items() if name not in first or time < first[name]}
    return first | earlier if earlier else first


def _name(*parts: Subject) -> str:
    return "_".join(part if isinstance(part, str) else str(part).replace("(", "_").replace(")", "") for part in parts)
