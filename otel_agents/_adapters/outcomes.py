"""How a node, a call or a run ended, given what it raised."""

from langgraph.errors import GraphBubbleUp, ParentCommand

from otel_agents import _semconv as semconv


def ending_of(error: BaseException | None) -> tuple[str, BaseException | None]:
    """The outcome, and the error if it is a failure. LangGraph also pauses and hands off by raising."""
    if error is None or isinstance(error, ParentCommand):
        return semconv.OK, None
    if isinstance(error, GraphBubbleUp):
        return semconv.INTERRUPTED, None
    return (semconv.ERROR, error) if isinstance(error, Exception) else (semconv.CANCELLED, None)
