"""Follows `update_state` and its async and bulk forms, which all go through `bulk_update_state` or its twin."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from langgraph.pregel import Pregel
from langgraph.types import Command
from opentelemetry import trace
from pydantic import BaseModel

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.describe import describe, may_hold_private_outputs
from otel_agents._adapters.outcomes import ending_of
from otel_agents._adapters.patches import Patch
from otel_agents._guard import Guarded
from otel_agents._record.graph import GraphInfo
from otel_agents._record.notes import failure_of
from otel_agents._recording.context import Current, current_attempt
from otel_agents._recording.session import Session, sessions
from otel_agents._spans.update import Update, UpdateRecord, describe_update, start_update
from otel_agents._values.document import Frozen
from otel_agents._values.freeze import freeze
from otel_agents._values.privacy import Privacy

_WHOLE_STATE, _COPY = "__root__", "__copy__"
# What `as_node` can be besides a node.
_SPECIAL = (engine.START, "__end__", "__input__", _COPY)
_current: ContextVar["_OpenUpdate | None"] = ContextVar("otel_agents_update", default=None)


class _OpenUpdate:
    def __init__(self, session: Session, graph: Any, config: Any, supersteps: Any) -> None:
        self.supersteps = supersteps
        self.result: Any = None
        #: Whether the checkpoint that it began from is known, or that there was none.
        self.has_begun = False
        route, settings = session.destination.spans(), _configurable(config)
        self._privacy = Privacy(session.policy(route.message_text))
        if caller := current_attempt.get():
            known = caller.recorder.writer.privacy
            self._privacy.private_keys.update(known.private_keys.copy())
            self._privacy.untracked_keys.update(known.untracked_keys.copy())
            for text in known.hidden.copy():
                self._privacy.hide(text)
        self._record = UpdateRecord(describe(graph), checkpoint_ns=str(settings.get("checkpoint_ns") or ""))
        self.taken_by(graph)
        thread_id = settings.get("thread_id")
        self.span = start_update(route.tracer, self._record.graph.name, None if thread_id is None else str(thread_id))

    def taken_by(self, graph: Any) -> None:
        """The graph that was called, and then the subgraph that it hands the update to, if any."""
        self._graph, record = graph, self._record
        record.graph = describe(graph)
        self._privacy.untracked_keys.update(record.graph.untracked_keys)
        record.updates = [each for step in _items(self.supersteps) for each in _updates(step, record.graph)]

    def loaded(self, graph: Any, checkpoint: Any) -> None:
        record = self._record
        # The later steps of a bulk update load what the earlier ones saved.
        if graph is self._graph and not self.has_begun:
            self.has_begun = True
            record.checkpoint_start, keys = str(checkpoint["id"]), record.graph.keys.keys()
            record.state = {key: freeze(value) for key, value in checkpoint["channel_values"].items() if key in keys}
            if may_hold_private_outputs(graph, checkpoint["versions_seen"]):
                self._privacy.private_keys.update(keys & checkpoint["channel_versions"])

    def inferred(self, as_node: str) -> None:
        updates = self._record.updates = list(self._record.updates)
        if (index := next((at for at, each in enumerate(updates) if not each.as_node), None)) is not None:
            updates[index] = updates[index]._replace(as_node=as_node)

    def end(self, error: BaseException | None) -> None:
        record = self._record
        try:
            record.outcome, failure = ending_of(error)
            record.error = None if failure is None else failure_of(failure, with_stack=False)
            record.checkpoint_end = str(_configurable(self.result).get("checkpoint_id") or "")
            if not self.has_begun and may_hold_private_outputs(self._graph, self._graph.nodes):
                self._privacy.private_keys.update(record.graph.keys)  # it is not known which nodes have run
            if self.span.is_recording():
                describe_update(self.span, record, self._privacy, time.time_ns())
        finally:
            self.span.end()


def _configurable(config: Any) -> Mapping[str, Any]:
    found = config.get("configurable") if isinstance(config, Mapping) else None
    return found if isinstance(found, Mapping) else {}


def _items(given: Any) -> list[Any]:
    """Anything but a list or a tuple is left unread: it is a mistake, or reading would use it up."""
    return list(given) if isinstance(given, list | tuple) else []


def _updates(step: Any, graph: GraphInfo) -> Iterator[Update]:
    for update in _items(step):
        values, as_node = (*_items(update), None, None)[:2]
        name = as_node if isinstance(as_node, str) and (as_node in graph.nodes or as_node in _SPECIAL) else ""
        if name == _COPY:  # it forks the checkpoint, and its values are updates to apply to the fork
            yield Update(name, [])
            yield from _updates(values, graph)
        else:
            yield Update(name, [(key, _frozen(key, value, graph)) for key, value in _writes(values, graph)])


def _frozen(key: str, value: Any, graph: GraphInfo) -> Frozen:
    # A bare string is a message too, but is known for one only if it is not inside an `Overwrite`.
    if key in graph.message_keys and engine.is_overwrite(value):
        value = value.get("value", next(iter(value.values()))) if isinstance(value, dict) else value.value
    return freeze(value)


def _writes(values: Any, graph: GraphInfo) -> list[tuple[str, Any]]:
    """Only those of the state's keys, since LangGraph drops the rest."""
    if isinstance(values, Command):
        return _writes(values.update, graph)
    if values is None:
        return []
    if _WHOLE_STATE in graph.keys or graph.entrypoint:
        return [(_WHOLE_STATE, values)]
    if isinstance(values, list | tuple):
        pairs = [pair for each in values for pair in ([each] if engine.is_keyed_write(each) else _writes(each, graph))]
    elif isinstance(values, BaseModel) or dataclasses.is_dataclass(values):
        pairs = [(key, getattr(values, key)) for key in graph.keys if hasattr(values, key)]
    else:
        pairs = list(values.items()) if isinstance(values, dict) else []
    return [(key, value) for key, value in pairs if key in graph.keys]


@contextlib.contextmanager
def _following(graph: Any, config: Any, supersteps: Any) -> Iterator[_OpenUpdate | None]:
    update, outer, guarded = None, _current.get(), Guarded([])
    with guarded:
        if outer and outer.supersteps is supersteps:
            outer.taken_by(graph)
        elif (session := sessions.active()) and not session.gates_only:
            update = _OpenUpdate(session, graph, config, supersteps)
    if update is None:
        yield None
        return
    token, error = _current.set(update), None
    try:
        with Current(trace.set_span_in_context(update.span), current_attempt.get()):
            yield update
    except BaseException as raised:
        error = raised
        raise
    finally:
        with contextlib.suppress(ValueError):  # an abandoned coroutine, collected in another context
            _current.reset(token)
        with guarded:
            update.end(error)
        del error


def _bulk_update(original: Any) -> Any:
    def bulk_update_state(graph: Any, config: Any, supersteps: Any, *args: Any, **options: Any) -> Any:
        with _following(graph, config, supersteps) as update:
            result = original(graph, config, supersteps, *args, **options)
            if update:
                update.result = result
            return result

    return bulk_update_state


def _abulk_update(original: Any) -> Any:
    async def abulk_update_state(graph: Any, config: Any, supersteps: Any, *args: Any, **options: Any) -> Any:
        with _following(graph, config, supersteps) as update:
            result = await original(graph, config, supersteps, *args, **options)
            if update:
                update.result = result
            return result

    return abulk_update_state


def _migrate_checkpoint(original: Any) -> Any:
    """LangGraph calls it with each checkpoint that it loads, which saves us a read of our own."""

    def migrate_checkpoint(graph: Any, checkpoint: Any, *args: Any, **options: Any) -> Any:
        if update := _current.get():
            with Guarded([]):
                update.loaded(graph, checkpoint)
        return original(graph, checkpoint, *args, **options)

    return migrate_checkpoint


def _empty_checkpoint(original: Any) -> Any:
    def empty_checkpoint(*args: Any, **options: Any) -> Any:
        if update := _current.get():
            update.has_begun = True
        return original(*args, **options)

    return empty_checkpoint


def _infer_as_node(original: Any) -> Any:
    def infer_as_node(*args: Any, **options: Any) -> Any:
        as_node = original(*args, **options)
        if isinstance(as_node, str) and (update := _current.get()):
            update.inferred(as_node)
        return as_node

    return infer_as_node


def update_patches() -> list[Patch]:
    return [
        Patch(Pregel, "bulk_update_state", _bulk_update, None),
        Patch(Pregel, "abulk_update_state", _abulk_update, None),
        Patch(Pregel, "_migrate_checkpoint", _migrate_checkpoint, None),
        Patch(engine.find("pregel", "main"), "empty_checkpoint", _empty_checkpoint, None),
        Patch(Pregel, "_infer_as_node", _infer_as_node, None),
    ]
