"""The rule that keeps a whole request within its budget."""

import math
from collections.abc import Iterator
from typing import Unpack

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run, scope_of
from otel_agents._record.call_scope import CallScope
from otel_agents._record.notes import ModelCallRecord, ToolCallRecord
from otel_agents._record.run import RunRecord
from otel_agents._values.render import plural
from otel_agents._values.unknown import UnknownValue
from otel_agents.invariants._rule import Invariant, NoBillYet, Options, Violation, build, called

# Sums of prices differ in their last bits from the figure that a person writes.
_ROUNDING = 1e-9


def budget(
    *,
    tokens: int | None = None,
    cost: float | None = None,
    model_calls: int | None = None,
    tool_calls: int | None = None,
    seconds: float | None = None,
    **options: Unpack[Options],
) -> Invariant:
    """The request, with all its agents, stays within these limits. `cost` is in US dollars.

    It is checked before each model and tool call, and at the end. Time spent paused does not count.
    """
    given = {"tokens": tokens, "cost": cost, "model_calls": model_calls, "tool_calls": tool_calls, "seconds": seconds}
    limits = {name: limit for name, limit in given.items() if limit is not None}
    if not limits:
        raise ValueError(f"budget needs a limit: {', '.join(given)}")
    for name, limit in limits.items():
        if isinstance(limit, bool) or not isinstance(limit, int | float) or not 0 <= limit < math.inf:
            raise ValueError(f"{name}= takes a number that is not negative, got {limit!r}")
    if any(options.get(moment) for moment in ("before", "after", "every_step")):
        raise ValueError("a budget is checked before each call, so it takes no before=, after= or every_step=")
    if options.get("within") == "thread":
        raise ValueError('a budget is for one request, or with within="run" and graph= for one run of an agent')

    def check(view: Run) -> bool | Violation:
        scope, gaps = scope_of(view), list[str]()
        if _is_resumed_call(scope):
            raise NoBillYet
        if excess := next(_excesses(scope, limits, gaps), None):
            return Violation(excess, [scope.about.placed.path_in(scope.run.record)[0].name] if scope.about else [])
        if gaps:
            raise UnknownValue(gaps[0])
        if tokens is not None or cost is not None:
            spent = scope.models().spent()
            if scope.about and (spent.cut_off or (cost is not None and not spent.has_bill)):
                raise NoBillYet
            if spent.cut_off:
                raise UnknownValue(f"a call of {spent.cut_off} was cut off, and may have been billed")
        return True

    reads = ["model_calls"] if limits.keys() & {"tokens", "cost", "model_calls"} else []
    reads += ["tool_calls"] if tool_calls is not None or options.get("on_violation") == "ask" else []
    reads += ["steps", "start_time", "model_calls"] if seconds is not None else []
    return build(check, "budget", {**options, "before": called("*")}, reads=reads, is_budget=True)


def _is_resumed_call(scope: CallScope) -> bool:
    """A tool that paused, such as one that holds a sub-agent, was let through when it began."""
    about = scope.about
    if not (about and scope.top.resumed and isinstance(call := about.placed.call, ToolCallRecord)):
        return False
    return scope.tools().resumes(about.placed.path_in(scope.top), call)


def _excesses(scope: CallScope, limits: dict[str, float], gaps: list[str]) -> Iterator[str]:
    """How the budget is broken, going by what is known. `gaps` is given the reasons why more may have been spent."""
    about = scope.about
    call = about.placed.call if about else None
    # A count says nothing of a call of the other kind, even once a person has let it be exceeded.
    other = "" if call is None else "tool_calls" if isinstance(call, ModelCallRecord) else "model_calls"
    limits = {name: limit for name, limit in limits.items() if name != other}
    if limits.keys() & {"tokens", "cost", "model_calls"}:
        models = scope.models()
        spent, is_model = models.spent(), isinstance(call, ModelCallRecord)
        gaps += filter(None, [models.gap])
        if "tokens" in limits:
            # One more model call would go over a budget that is just used up.
            if spent.tokens + is_model > limits["tokens"]:
                yield f"{spent.tokens:,} tokens are spent, of a budget of {limits['tokens']:,}"
            gaps += [f"{spent.uncounted} did not report its tokens"] if spent.uncounted else []
        if "cost" in limits:
            if spent.cost > limits["cost"] + (-_ROUNDING if is_model else _ROUNDING):
                yield f"${spent.cost:.6g} is spent, of a budget of ${limits['cost']:g}"
            why = "did not report its tokens" if spent.unpriced == spent.uncounted else "has no known price"
            gaps += [f"the cost is not known, since {spent.unpriced} {why}"] if spent.unpriced else []
        if (count := spent.model_calls + is_model) > limits.get("model_calls", math.inf):
            yield f"{count} model {plural('call', count)}, where the budget is {limits['model_calls']}"
    if "tool_calls" in limits:
        tools = scope.tools()
        gaps += filter(None, [tools.gap])
        if (count := tools.counts.total() + (call is not None)) > limits["tool_calls"]:
            yield f"{count} tool {plural('call', count)}, where the budget is {limits['tool_calls']}"
    if "seconds" in limits:
        top = scope.top
        taken = ((call.time if call else _last_end(top)) - top.start_time) / 1e9
        if taken <= limits["seconds"] and top.resumed:
            taken += _earlier_seconds(top)
        if taken > limits["seconds"]:
            yield f"{taken:.3g} seconds are spent, of a budget of {limits['seconds']:g}"


def _last_end(record: RunRecord) -> int:
    opened = record.entry.end_time if record.entry else record.start_time
    return max((node.end_time for step in record.steps[-2:] for node in step.attempts), default=opened)


def _earlier_seconds(record: RunRecord) -> float:
    """For how long any of its nodes was running before it was resumed."""
    history = record.history()
    nodes = [*history.entries, *(history.cut_short or ()), *(node for step in history.steps for node in step.attempts)]
    if history.cut_short is None or history.unrecorded_from is not None or any(node.inferred for node in nodes):
        raise UnknownValue("it is not known how long the run took before it was resumed")
    total = reached = 0
    for start, end in sorted((node.start_time, node.end_time) for node in nodes if node.outcome != semconv.RESTORED):
        total, reached = total + max(0, end - max(start, reached)), max(reached, end)
    return total / 1e9
