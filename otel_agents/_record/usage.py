"""The tokens and cost of some model calls."""

from collections.abc import Iterable
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.notes import ModelCallRecord

# A call that is under way has cost nothing yet, and one that failed with no answer is taken to be refused.
_MAY_BE_BILLED = (semconv.OK, semconv.CANCELLED)


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int
    #: US dollars. None if the price of any of the calls is not known, since a part would pass for the whole.
    cost: float | None


def usage_of(calls: Iterable[ModelCallRecord]) -> Usage:
    return total(map(_usage_of_one, calls))


def total(parts: Iterable[Usage]) -> Usage:
    taken = given = 0
    cost: float | None = 0.0
    for part in parts:
        taken, given = taken + part.input_tokens, given + part.output_tokens
        cost = None if cost is None or part.cost is None else cost + part.cost
    return Usage(taken, given, cost)


def _usage_of_one(call: ModelCallRecord) -> Usage:
    taken, given = call.input_tokens or 0, call.output_tokens or 0
    may_be_billed = call.outcome in _MAY_BE_BILLED or bool(call.finish_reason)
    is_free = not (taken or given) and (call.cached or call.wrapper or not may_be_billed)
    return Usage(taken, given, 0.0 if is_free else call.cost)
