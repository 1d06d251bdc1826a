"""How a node, a call or a run ended, given what it raised, and where it went."""

from typing import Any

from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Send

from otel_agents import _semconv as semconv
from otel_agents.invariants._rule import as_tuple


def ending_of(error: BaseException | None) -> tuple[str, BaseException | None]:
    """The outcome, and the error if it is a failure. LangGraph also pauses and hands off by raising."""
    if error is None or isinstance(error, ParentCommand):
        return semconv.OK, None
    if isinstance(error, GraphBubbleUp):
        return semconv.INTERRUPTED, None
    return (semconv.ERROR, error) if isinstance(error, Exception) else (semconv.CANCELLED, None)


def goto_targets(goto: Any) -> tuple[str, ...]:
    """The names in a `Command`'s `goto`, which is a name, a `Send`, or several of either."""
    return tuple(each.node if isinstance(each, Send) else str(each) for each in as_tuple(goto))
