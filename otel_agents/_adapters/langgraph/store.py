"""Records the reads and writes of the long-term store."""

import asyncio
import contextlib
import functools
from collections.abc import Iterator, Mapping, ValuesView
from contextvars import ContextVar
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from otel_agents._adapters.langchain.calls import CallKind
from otel_agents._adapters.langchain.patches import arecorded, recorded
from otel_agents._adapters.patches import Patch
from otel_agents._record.notes import StoreCallRecord, ToolCallRecord
from otel_agents._record.run import RUNNING, NodeRunRecord
from otel_agents._recording.context import running_attempt
from otel_agents._recording.open_call import OpenCall
from otel_agents._recording.recorder import OpenNodeRun
from otel_agents._values.document import Frozen
from otel_agents._values.freeze import freeze
from otel_agents.invariants._store_hazards import Access, Address, Branch, note_accesses
from otel_agents.invariants._stored_state import HeldItem

# Each operation, with the names of the parameters that can be given by position.
_OPERATIONS = {
    "get": ("namespace", "key"),
    "put": ("namespace", "key", "value", "index"),
    "delete": ("namespace", "key"),
    "search": ("namespace_prefix",),
    "list_namespaces": (),
    "batch": ("ops",),
}
_IN_BATCH = {GetOp: "get", PutOp: "put", SearchOp: "search", ListNamespacesOp: "list_namespaces"}
# A store's methods call each other, and one store may wrap another. Only the outermost call is recorded.
_inside: ContextVar[bool] = ContextVar("otel_agents_store", default=False)

#: An operation's name, and its arguments by name.
_Request = tuple[str, dict[str, Any]]


class _StoreCall(OpenCall):
    store: BaseStore
    #: The one operation, or those of a batch, with their arguments frozen and with the item that each names.
    parts: list[tuple[str, Frozen, Address | None]]


def _begin(operation: str, attempt: OpenNodeRun, store: BaseStore, /, *args: Any, **options: Any) -> OpenCall:
    given = {**dict(zip(_OPERATIONS[operation], args, strict=False)), **options}
    ops = given.get("ops")
    requests = [(operation, given)] if operation != "batch" else [*map(_request, ops if type(ops) is list else ())]
    parts = [(name, _arguments(each), _address(each.get("namespace"), each.get("key"))) for name, each in requests]
    arguments = [{"operation": name, **doc} for name, doc, _ in parts] if operation == "batch" else parts[0][1]
    node = attempt.node
    call = StoreCallRecord(node.name, node.step, attempt.recorder.now(), operation, RUNNING, 0, arguments, None)
    opened = _StoreCall(attempt, call)
    opened.store, opened.parts = store, parts
    _hide_redacted(attempt, [(address, doc.get("value")) for _, doc, address in parts if address])
    return opened


def _request(op: Any) -> _Request:
    name = next((name for cls, name in _IN_BATCH.items() if isinstance(op, cls)), None)
    if name is None:
        return "unknown", {}
    return "delete" if name == "put" and op.value is None else name, op._asdict()


def _arguments(given: dict[str, Any]) -> Any:
    plain = {name: list(value) if type(value) is tuple else value for name, value in given.items()}
    if isinstance(value := plain.get("value"), Mapping) and not isinstance(value, dict):
        plain["value"] = dict(value)
    return freeze({name: value for name, value in plain.items() if value is not None and name != "refresh_ttl"})


def _address(namespace: Any, key: Any) -> Address | None:
    is_valid = isinstance(namespace, tuple | list) and all(isinstance(label, str) for label in namespace)
    return (tuple(namespace), str(key)) if is_valid and key is not None else None


def _plain(result: Any) -> Any:
    if isinstance(result, Item):
        found = {"namespace": list(result.namespace), "key": result.key, "value": result.value}
        return found if (score := getattr(result, "score", None)) is None else {**found, "score": score}
    return [*map(_plain, result)] if type(result) in (list, tuple) else result


def _finish(opened: OpenCall, result: Any) -> None:
    call = opened.call
    assert isinstance(opened, _StoreCall) and isinstance(call, StoreCallRecord)
    call.result = doc = freeze(_plain(result))
    results, docs = (result, doc) if call.name == "batch" else ([result], [doc])
    if type(results) is type(docs) is list:
        answers = zip(opened.parts, results, docs, strict=False)
        touched = [each for part, *answer in answers for each in _touched(*part, *answer)]
        _hide_redacted(opened.attempt, [(address, value) for address, is_write, value in touched if not is_write])
        _report(opened, touched)


def _hide_redacted(attempt: OpenNodeRun, items: list[tuple[Address, Frozen]]) -> None:
    """`redact` can name an item's key, as it can a key of the state."""
    if (privacy := attempt.recorder.writer.privacy).is_selective:
        with attempt.recorder.lock:
            for (_, key), value in items:
                privacy.learn(value, privacy.for_copy(key))


def _touched(
    operation: str, arguments: Frozen, address: Address | None, result: Any, doc: Frozen
) -> Iterator[tuple[Address, bool, Frozen]]:
    """Each item, whether it was written, and its value. That is None where there is no such item."""
    if address and (operation == "delete" or (operation == "put" and "value" in arguments)):
        yield address, True, arguments.get("value")
    elif address and operation == "get":
        yield address, False, doc.get("value") if isinstance(result, Item) else None
    elif operation == "search" and type(result) is type(doc) is list:
        for item, found in zip(result, doc, strict=False):
            if isinstance(item, Item) and (address := _address(item.namespace, item.key)):
                yield address, False, found.get("value")


def _report(opened: _StoreCall, touched: list[tuple[Address, bool, Frozen]]) -> None:
    """Hands the accesses to the node that made them, and to each node that is running that one's graph."""
    if not touched:
        return
    recorder, node, store = opened.attempt.recorder, opened.attempt.node, opened.store
    tools: list[ToolCallRecord] = []
    outer = opened.outer
    while outer:
        tools[:0] = [outer.call] if isinstance(outer.call, ToolCallRecord) else []
        outer = outer.outer
    memory, request = _memory_of(store), [*recorder.lineage()][-1].record
    made = request, node, tools[-1] if tools else None, opened.call.time, recorder.now()
    accesses = [Access(*made, id(store), *each, _held(memory, each[0])) for each in touched]
    below: list[Branch] = [*tools]
    for each in recorder.lineage():
        with each.lock:  # or the step might close between the test and the note, which would then be kept for ever
            if node.outcome == RUNNING:
                note_accesses(node, (*_with_callers(node), *below), accesses)
        below, node = [each.record], each.record.calling_node or node


def _with_callers(node: NodeRunRecord) -> list[NodeRunRecord]:
    return [*_with_callers(node.caller), node] if node.caller else [node]


def _memory_of(store: BaseStore) -> Any:
    """The items of an `InMemoryStore`, or of one that this store wraps. Other stores hand out copies."""
    for each in (store, *getattr(store, "__dict__", {}).values()):
        if InMemoryStore in type(each).__mro__ and isinstance(items := getattr(each, "_data", None), dict):
            return items
    return None


def _held(memory: Any, address: Address) -> HeldItem | None:
    def look_up() -> Any:
        return memory.get(address[0], {}).get(address[1])

    if memory is None or not isinstance(item := look_up(), Item):
        return None
    return HeldItem(item.value, freeze(item.value), lambda: look_up() is item)


@contextlib.contextmanager
def _entering(store: Any) -> Iterator[bool]:
    """Gives whether to record the call."""
    token = _inside.set(True)
    try:
        yield not _is_batching(store)
    finally:
        with contextlib.suppress(ValueError):  # an abandoned coroutine, collected in another context
            _inside.reset(token)


def _is_batching(store: Any) -> bool:
    """Whether this is the background task in which an async store sends, as a batch, calls that we have recorded."""
    try:
        return (task := asyncio.current_task()) is not None and task is getattr(store, "_task", None)
    except RuntimeError:
        return False


def _is_outermost(store: Any) -> bool:
    # A mixin's method may also serve classes that are not stores.
    return running_attempt() is not None and not _inside.get() and isinstance(store, BaseStore)


def _listed(operation: str, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A batch may be an iterator, which both we and the store have to read."""

    def listed(ops: Any) -> Any:
        return list(ops) if isinstance(ops, Iterator | tuple | set | ValuesView) else ops

    if operation != "batch":
        return args, options
    if "ops" in options:
        return args, {**options, "ops": listed(options["ops"])}
    return (*map(listed, args[:1]), *args[1:]), options


def _wrap(operation: str, is_async: bool, original: Any) -> Any:
    kind = CallKind(functools.partial(_begin, operation), _finish)
    traced = (arecorded if is_async else recorded)(kind, original)

    def call(store: Any, /, *args: Any, **options: Any) -> Any:
        if not _is_outermost(store):
            return original(store, *args, **options)
        args, options = _listed(operation, args, options)
        with _entering(store) as is_new:
            return (traced if is_new else original)(store, *args, **options)

    async def acall(store: Any, /, *args: Any, **options: Any) -> Any:
        if not _is_outermost(store):
            return await original(store, *args, **options)
        args, options = _listed(operation, args, options)
        with _entering(store) as is_new:
            return await (traced if is_new else original)(store, *args, **options)

    return acall if is_async else call


def store_patches() -> list[Patch]:
    return [
        Patch(BaseStore, prefix + name, functools.partial(_wrap, name, bool(prefix)), None, overrides=True)
        for name in _OPERATIONS
        for prefix in ("", "a")
    ]
