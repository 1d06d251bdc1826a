"""Lost updates and edits in place in the long-term store, each beside code that is sound."""

import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from langgraph.types import RetryPolicy, Send

from otel_agents.invariants import no_hazards
from tests.support.agents import Scripted, asks_for
from tests.support.graphs import State, builder
from tests.support.tracing import Traced
from tests.support.versions import needs

ITEM = ("users",), "u1"
HELLO = {"messages": [("user", "hi")]}


def seeded(store=None):
    store = store or InMemoryStore()
    store.put(*ITEM, {"tags": ["new"]})
    return store


def side_by_side(store, **nodes):
    return builder([(START, name) for name in nodes], **nodes).compile(store=store)


def in_turn(store, schema=State, **nodes):
    return builder(zip([START, *nodes], nodes, strict=False), schema, **nodes).compile(store=store)


def adds(fact, wait=lambda: None):
    def add(state=None):
        known = get_store().get(*ITEM).value
        wait()
        get_store().put(*ITEM, {**known, fact: True})

    return add


def both_read():
    return threading.Barrier(2, timeout=10).wait


def as_tool(name, function):
    return tool(name, description="Remembers.")(lambda: function() or "done")


def found(traced):
    return [(each.kind, each.key, sorted(each.nodes), sorted(each.agents)) for each in traced.stored().hazards]


def lost(nodes, agents=None):
    return [("lost_update", "users/u1", nodes, agents or nodes)]


def test_two_nodes_rewrite_one_item(traced):
    traced.instrument(no_hazards())
    wait = both_read()
    side_by_side(seeded(), diet=adds("vegan", wait), travel=adds("aisle", wait)).invoke({})
    assert found(traced) == lost(["diet", "travel"])
    (event,) = traced.events("hazard")
    assert event["hazard.variant"] == "store" and "users/u1" in event["hazard.message"]
    assert "vegan" not in event["hazard.message"]
    assert traced.verdicts() == [("no_hazards", "held")]


def test_async_nodes_on_a_store_that_batches_their_reads(traced):
    def aadds(fact):
        async def add(state):
            known = (await get_store().aget(*ITEM)).value
            await get_store().aput(*ITEM, {**known, fact: True})

        return add

    async def main():
        async with AsyncSqliteStore.from_conn_string(":memory:") as store:
            await store.setup()
            await store.aput(*ITEM, {})
            await side_by_side(store, diet=aadds("vegan"), travel=aadds("aisle")).ainvoke({})
            return (await store.aget(*ITEM)).value

    assert len(asyncio.run(main())) == 1
    assert found(traced) == lost(["diet", "travel"])


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [("u1", 2, lost(["a", "b"])), ("u2", 2, []), ("u1", 1, [])],
    ids=["lost", "keys", "equal"],
)
def test_writes_with_no_read(traced, key, value, expected):
    def puts(key, value):
        return lambda state: get_store().put(("users",), key, {"n": value})

    side_by_side(InMemoryStore(), a=puts("u1", 1), b=puts(key, value)).invoke({})
    assert found(traced) == expected


def test_one_after_the_other_or_under_a_lock_is_silent(traced):
    in_turn(
        seeded(), a=lambda state: get_store().put(*ITEM, {"n": 1}), b=lambda state: get_store().put(*ITEM, {})
    ).invoke({})
    lock = threading.Lock()

    def counts(state):
        with lock:
            get_store().put(*ITEM, {"n": get_store().get(*ITEM).value.get("n", 0) + 1})

    side_by_side(seeded(), a=counts, b=counts, c=counts).invoke({})
    assert not traced.hazards()


def test_a_retry_does_not_race_with_itself(traced):
    tries = []

    def flaky(state):
        tries.append(1)
        get_store().put(*ITEM, {"n": len(tries)})
        if len(tries) == 1:
            raise ConnectionError

    in_turn(seeded(), a=(flaky, {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)})).invoke({})
    assert not traced.hazards()


def test_a_wide_step_is_reported_once_and_a_flood_is_capped(traced):
    def worker(n):
        get_store().put(("users",), f"u{n % 30}", {"n": n})

    made = builder([], worker=worker).add_conditional_edges(START, lambda state: [Send("worker", n) for n in range(90)])
    made.compile(store=InMemoryStore()).invoke({})
    keys = [key for _, key, _ in traced.hazards()]
    assert len(keys) == len(set(keys)) == 20


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("is_async", [False, True])
def test_tools_of_one_reply(traced, together, is_async):
    wait = both_read() if together else lambda: None
    tools = [as_tool("diet", adds("vegan", wait)), as_tool("seat", adds("aisle", wait))]
    turns = [["diet", "seat"]] if together else [["diet"], ["seat"]]
    agent = create_agent(Scripted(turns=turns), tools, store=seeded(), name="clerk")
    asyncio.run(agent.ainvoke(HELLO)) if is_async else agent.invoke(HELLO)
    assert found(traced) == (lost(["tools"], ["clerk"]) if together else [])
    assert all("tool diet" in each.message and "tool seat" in each.message for each in traced.stored().hazards)


def test_tools_that_one_node_runs(traced):
    wait = both_read()
    tools = ToolNode([as_tool("diet", adds("vegan", wait)), as_tool("seat", adds("aisle", wait))])
    in_turn(seeded(), MessagesState, tools=tools).invoke({"messages": [asks_for("diet", "seat")]})
    assert [kind for kind, *_ in found(traced)] == ["lost_update"]

    def one_by_one(state):
        for n in range(2):
            as_tool("save", lambda n=n: get_store().put(*ITEM, {"n": n})).invoke({})

    in_turn(seeded(), loop=one_by_one).invoke({})
    assert found(traced) == []


def specialist(name, wait):
    return create_agent(Scripted(turns=[["save"]]), [as_tool("save", adds(name, wait))], name=name)


@pytest.mark.parametrize("together", [True, False])
def test_agents_behind_tools(traced, together):
    wait = both_read() if together else lambda: None
    agents = [specialist(name, wait) for name in ("diet", "travel")]
    tools = [as_tool(f"ask_{agent.name}", lambda agent=agent: agent.invoke(HELLO) and None) for agent in agents]
    turns = [["ask_diet", "ask_travel"]] if together else [["ask_diet"], ["ask_travel"]]
    create_agent(Scripted(turns=turns), tools, store=seeded(), name="boss").invoke(HELLO)
    assert found(traced) == (lost(["tools"], ["diet", "travel"]) if together else [])


def test_a_tool_does_not_race_with_the_agent_that_it_calls(traced):
    inner = create_agent(Scripted(turns=[["end"]]), [as_tool("end", lambda: get_store().put(*ITEM, {"at": "end"}))])

    def delegate():
        get_store().put(*ITEM, {"at": "start"})
        inner.invoke(HELLO)

    create_agent(Scripted(turns=[["delegate"]]), [as_tool("delegate", delegate)], store=seeded()).invoke(HELLO)
    assert found(traced) == []


@needs("langgraph-supervisor")
def test_agents_that_a_supervisor_calls_in_turn_are_silent(traced):
    from langgraph_supervisor import create_supervisor

    def saves(name):
        model = Scripted(turns=[["save"]] * (2 if name == "diet" else 7))
        return create_agent(model, [as_tool("save", lambda: get_store().put(*ITEM, {"by": name}))], name=name)

    boss = Scripted(turns=[["transfer_to_diet"], *[["transfer_to_travel"]] * 4])
    create_supervisor([saves("diet"), saves("travel")], model=boss).compile(store=seeded()).invoke(HELLO)
    assert {span.attributes["gen_ai.agent.name"] for span in traced.of_kind("store")} == {"diet", "travel"}
    assert not [each for each in traced.stored().hazards if each.variant == "store"]


@needs("deepagents")
def test_the_subagents_of_a_deep_agent(traced):
    from deepagents import create_deep_agent

    wait, names = both_read(), ("diet", "travel")
    subagents = [{"name": name, "description": name, "runnable": specialist(name, wait)} for name in names]
    model = Scripted(turns=[[("task", {"description": "save it", "subagent_type": name}) for name in names]])
    create_deep_agent(model, subagents=subagents, store=seeded()).invoke(HELLO)
    assert found(traced) == lost(["tools"], ["diet", "travel"])


@pytest.mark.parametrize("together", [True, False])
def test_tasks(traced, together):
    wait = both_read() if together else lambda: None
    diet, travel = (task(name=name)(adds(name, wait)) for name in ("diet", "travel"))

    @entrypoint(store=seeded())
    def main(_):
        first = diet()
        together or first.result()
        return [travel().result(), first.result()]

    main.invoke(1)
    assert found(traced) == (lost(["diet", "travel"]) if together else [])


@settings(max_examples=25)
@given(st.permutations([0, 0, 1, 1, 2, 2]))
def test_a_loss_is_reported_exactly_when_a_fact_is_missing(order):
    """Each node reads at its first turn, and writes at its second."""
    traced, store, turns = Traced().instrument(), seeded(), list(order)

    async def turn(me):
        while turns[0] != me:
            await asyncio.sleep(0)
        turns.pop(0)

    def node(me):
        async def add(state):
            await turn(me)
            known = store.get(*ITEM).value
            await turn(me)
            store.put(*ITEM, {**known, f"fact{me}": True})

        return add

    asyncio.run(side_by_side(store, **{f"n{me}": node(me) for me in range(3)}).ainvoke({}))
    assert len(traced.hazards()) == (len(store.get(*ITEM).value) < 4)


def edits_what_it_got(state=None):
    get_store().get(*ITEM).value["tags"].append("vip")


def edits_what_it_found(state):
    get_store().search(("users",))[0].value["seen"] = True


def edits_what_it_put(state):
    get_store().put(*ITEM, {"tags": (tags := [])})
    tags.append("vip")


def edits_a_shallow_copy(state):
    dict(get_store().get(*ITEM).value)["tags"].append("vip")


@pytest.mark.parametrize("node", [edits_what_it_got, edits_what_it_found, edits_what_it_put, edits_a_shallow_copy])
def test_an_edit_in_place(traced, node):
    def reads(state):
        get_store().get(*ITEM)

    in_turn(seeded(), before=reads, tag=node, again=node, after=reads).invoke({})
    assert found(traced) == [("shared_mutation", "users/u1", ["tag"], ["tag"])]
    assert traced.stored().hazards[0].variant == "store"


def puts_it_back(state):
    (value := get_store().get(*ITEM).value)["tags"].append("vip")
    get_store().put(*ITEM, value)


def edits_a_copy(state):
    dict(get_store().get(*ITEM).value)["seen"] = True


def returns_a_message_that_it_put(state):
    get_store().put(*ITEM, {"last": (reply := AIMessage("hello"))})
    return {"messages": [reply]}


@pytest.mark.parametrize("node", [puts_it_back, edits_a_copy, returns_a_message_that_it_put])
def test_sound_edits_are_silent(traced, node):
    in_turn(seeded(), MessagesState, tag=node).invoke(HELLO)
    assert found(traced) == []


def test_a_database_hands_out_copies(traced):
    with SqliteStore.from_conn_string(":memory:") as store:
        store.setup()
        in_turn(seeded(store), tag=edits_what_it_got).invoke({})
    assert found(traced) == []


def test_an_edit_by_a_subagents_tool_is_reported_once(traced):
    clerk = create_agent(Scripted(turns=[["tag"]]), [as_tool("tag", edits_what_it_got)], name="clerk")
    in_turn(seeded(), MessagesState, desk=clerk).invoke(HELLO)
    assert found(traced) == [("shared_mutation", "users/u1", ["tools"], ["clerk"])]
    assert traced.stored().hazards[0].message.startswith("clerk's tool tag edited")


def test_a_reader_is_not_blamed_for_another_request_that_is_about_to_put(traced):
    store, has_read, has_edited, has_ended = seeded(), *(threading.Event() for _ in range(3))

    def reader(state):
        store.get(*ITEM)
        has_read.set()
        has_edited.wait(10)

    def writer(state):
        has_read.wait(10)
        (value := store.get(*ITEM).value)["seen"] = True
        has_edited.set()
        has_ended.wait(10)
        store.put(*ITEM, value)

    other = threading.Thread(target=in_turn(store, writer=writer).invoke, args=({},))
    other.start()
    in_turn(store, reader=reader).invoke({})
    has_ended.set()
    other.join()
    assert not traced.hazards()
