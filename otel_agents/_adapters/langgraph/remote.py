"""Adds the trace context to the requests of a `RemoteGraph`."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from opentelemetry import propagate

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.patches import Patch
from otel_agents._guard import guard
from otel_agents._recording.session import sessions

# Every other way to call one, such as `invoke` or `batch`, goes through one of these. The deprecated `stream_events`
# does not, and is left alone: a wrapper would be named as the source of its warning, which hides that from the app.
_SYNC = ("stream", "get_state", "get_state_history", "update_state", "get_graph")


def _with_context(remote: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The call's keyword arguments, with our headers. The app's own dict is never changed, since it may be reused."""
    try:
        session = sessions.active()
        if session is None or session.gates_only:
            return options
        ours: dict[str, str] = {}
        propagate.inject(ours)
        ours.pop("baggage", None)  # the app's data, which it has not chosen to send there
        given = dict(options.get("headers") or {})
        if ours and ours.keys().isdisjoint(str(name).lower() for name in (*given, *_fixed_headers(remote))):
            return {**options, "headers": {**given, **ours}}
    except Exception as fault:
        guard.caught("recording", fault)
    return options


def _fixed_headers(remote: Any) -> Iterator[str]:
    for client in (remote.client, remote.sync_client):
        with contextlib.suppress(AttributeError, TypeError):  # no client, or a stand-in for one
            yield from client.http.client.headers


def _sending_context(original: Any) -> Any:
    def call(remote: Any, /, *args: Any, **options: Any) -> Any:
        return original(remote, *args, **_with_context(remote, options))

    async def acall(remote: Any, /, *args: Any, **options: Any) -> Any:
        return await call(remote, *args, **options)

    def stream(remote: Any, /, *args: Any, **options: Any) -> Iterator[Any]:
        yield from call(remote, *args, **options)

    async def astream(remote: Any, /, *args: Any, **options: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(call(remote, *args, **options)) as source:
            async for chunk in source:
                yield chunk

    if inspect.isasyncgenfunction(original):
        return astream
    if inspect.isgeneratorfunction(original):
        return stream
    return acall if inspect.iscoroutinefunction(original) else call


def remote_patches() -> list[Patch]:
    owner = engine.find("pregel.remote", "RemoteGraph")
    methods = {name: vars(owner).get(name) for each in _SYNC for name in (each, f"a{each}")} if owner else {}
    return [
        Patch(owner, name, _sending_context, None)
        for name, method in methods.items()
        if method and "headers" in inspect.signature(method).parameters
    ]
