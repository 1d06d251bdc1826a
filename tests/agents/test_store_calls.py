"""Each read and write of the long-term store is recorded once."""

import asyncio
import json

import pytest
from langgraph.config import get_store
from langgraph.graph import START
from langgraph.store.base import BaseStore, GetOp, InvalidNamespaceError, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

import otel_agents
from tests.support.graphs import builder
from tests.support.tracing import attributes

USERS = ("users",)
EVERY_OPERATION = ["put", "get", "search", "list_namespaces", "batch", "delete"]


@pytest.fixture(autouse=True)
def message_text(monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")


def with_store(store, node):
    return builder([(START, "remember")], remember=node).compile(store=store)


def use_all(state):
    store = get_store()
    store.put(USERS, "u1", {"diet": "vegan"})
    store.get(USERS, key="u1")
    store.search(USERS, limit=3)
    store.list_namespaces()
    found = store.batch(op for op in [GetOp(USERS, "u1"), PutOp(USERS, "u2", {"seat": "aisle"})])
    store.delete(USERS, "u1")
    return {"value": found[0].value}


async def ause_all(state, store=None):
    store = store or get_store()
    await store.aput(USERS, "u1", {"diet": "vegan"})
    await store.aget(USERS, key="u1")
    await store.asearch(USERS, limit=3)
    await store.alist_namespaces()
    found = await store.abatch(op for op in [GetOp(USERS, "u1"), PutOp(USERS, "u2", {"seat": "aisle"})])
    await store.adelete(USERS, "u1")
    return {"value": found[0].value}


def assert_all_recorded(traced, result):
    assert result["value"] == {"diet": "vegan"}
    spans = traced.of_kind("store")
    assert [span.name for span in spans] == [f"store {name}" for name in EVERY_OPERATION]
    assert {span.parent.span_id for span in spans} == {traced.one("node remember").context.span_id}
    put, get, search, namespaces, batch, _ = (
        [json.loads(attributes(span)[f"call.{part}"]) for part in ("arguments", "result")] for span in spans
    )
    item = {"namespace": ["users"], "key": "u1", "value": {"diet": "vegan"}}
    assert put == [item, None]
    assert get == [{"namespace": ["users"], "key": "u1"}, item]
    assert search == [{"namespace_prefix": ["users"], "limit": 3}, [item]]
    assert namespaces == [{}, [["users"]]]
    assert [op["operation"] for op in batch[0]] == ["get", "put"] and batch[1] == [item, None]
    assert traced.stored().complete and not traced.hazards()


def wrapping_store():
    """Of a class that is defined after `instrument()`, and gets its methods from a mixin."""

    class Forwarding:
        def batch(self, ops):
            return self.inner.batch(ops)

        async def abatch(self, ops):
            return await asyncio.to_thread(self.batch, ops)

    class Wrapping(Forwarding, BaseStore):
        inner = InMemoryStore()

        def put(self, namespace, key, value, **options):
            self.inner.put(namespace, key, value, **options)

    return Wrapping()


@pytest.mark.parametrize("make", [InMemoryStore, wrapping_store])
@pytest.mark.parametrize("is_async", [False, True])
def test_each_operation_is_one_span(traced, make, is_async):
    graph = with_store(make(), ause_all if is_async else use_all)
    assert_all_recorded(traced, asyncio.run(graph.ainvoke({})) if is_async else graph.invoke({}))


def test_sqlite(traced):
    with SqliteStore.from_conn_string(":memory:") as store:
        store.setup()
        assert_all_recorded(traced, with_store(store, use_all).invoke({}))


@pytest.mark.parametrize("node", [use_all, ause_all])
def test_a_store_that_batches_in_the_background(traced, node):
    async def main():
        async with AsyncSqliteStore.from_conn_string(":memory:") as store:
            await store.setup()
            return await with_store(store, node).ainvoke({})

    assert_all_recorded(traced, asyncio.run(main()))


def test_a_batching_store_that_the_node_opens_itself(traced):
    async def node(state):
        async with AsyncSqliteStore.from_conn_string(":memory:") as store:
            await store.setup()
            return await ause_all(state, store)

    assert_all_recorded(traced, asyncio.run(with_store(None, node).ainvoke({})))


def test_a_failure_reaches_the_app_and_the_span(traced):
    with pytest.raises(InvalidNamespaceError):
        with_store(InMemoryStore(), lambda state: get_store().put(("a.b",), "k", {})).invoke({})
    assert attributes(traced.one("store put"))["outcome"] == "error"


def test_nothing_is_recorded_outside_a_run_and_nothing_is_left_wrapped(traced):
    store = wrapping_store()
    store.put(USERS, "u1", {})
    assert not traced.spans
    otel_agents.uninstrument()
    assert not hasattr(type(store).batch, "__wrapped__") and not hasattr(InMemoryStore.get, "__wrapped__")
    assert "__init_subclass__" not in vars(BaseStore)


@pytest.mark.parametrize("setting", ["no text", "shape", "redact", "secret"])
def test_values_obey_the_privacy_settings(traced, monkeypatch, setting):
    if setting == "no text":
        monkeypatch.delenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    traced.restart(**{"shape": {"capture": "shape"}, "redact": {"redact": ["customer.ssn"]}}.get(setting, {}))

    def node(state):
        get_store().put(USERS, "u1", {"password" if setting == "secret" else "ssn": "078-05-1120"})
        get_store().put(USERS, "password" if setting == "secret" else "ssn", {"text": "219-09-9999"})
        get_store().search(USERS)

    with_store(InMemoryStore(), node).invoke({})
    assert len(traced.of_kind("store")) == 3
    assert b"078-05-1120" not in traced.otlp() and b"219-09-9999" not in traced.otlp()
