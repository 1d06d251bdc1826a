"""Long lists of rows are copied and exported in bulk, and off the event loop. Nothing else about them may differ."""

import asyncio
import copy
import dataclasses
import gc
import os
import threading
from decimal import Decimal
from typing import Any, NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

import otel_agents
from otel_agents import InvariantViolation, invariant
from tests.support.graphs import chain, thread, writes
from tests.support.tracing import Traced

KEY = "sk-" + "A1b2" * 8


def table(size=40):
    return [{"id": n, "name": f"n{n}", "tags": ["a", "b"], "price": n * 1.5} for n in range(size)]


def idle(state):
    return None


class Equal:
    def __eq__(self, other):
        raise AssertionError("the app's code was run")

    __hash__ = None


EDITS = {
    "a number": lambda rows: rows[7].update(id=70),
    "one for true": lambda rows: rows[1].update(id=True),
    "an equal decimal": lambda rows: rows[1].update(price=Decimal("1.5")),
    "the last key": lambda rows: rows[7].update(cost=rows[7].pop("price")),
    "the order of keys": lambda rows: rows[7].update(id=rows[7].pop("id")),
    "a nested list": lambda rows: rows[7]["tags"].append("c"),
    "an item to the next row": lambda rows: rows[8]["tags"].insert(0, rows[7]["tags"].pop()),
    "an object": lambda rows: rows[7].update(id=Equal()),
    "a cycle": lambda rows: [row.update(name=rows) for row in rows],
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_any_edit_in_place_is_seen(traced, edit):
    chain(first=idle, editor=lambda state: edit(state["value"]) and None, last=idle).invoke({"value": table()})
    assert ("in_place_mutation", "value", ("editor",)) in traced.hazards()
    assert traced.stored().steps[0].state["value"] == table() and gc.isenabled()


ODD = [
    *(KEY, "line\n--password hunter2", "é" * 9, "\ud800", "x" * 20_000, float("nan"), 2**70, 2**2000, None, True, 7),
    *(b"bytes", Decimal(1), (1, 2), {1: 2}, {"$type": "cut"}, {}, [], {"password": "hunter2"}, {KEY: 1}),
    *({"name": "API_KEY", "value": "hunter2"}, ["--token", "hunter2"], ["curl", "-u", "a:hunter2"], ["user", "Hi you"]),
    *({"role": "user", "content": "Hi you"}, {"type": "text", "text": "Hi you"}),
]


@settings(max_examples=150)
@given(st.sampled_from(ODD), st.sampled_from(["row", "cell", "column", "tag", "extra"]), st.booleans())
def test_a_row_is_exported_as_it_would_be_by_itself(odd, place, with_text):
    rows = table()
    if place == "row":
        rows[20] = odd
    elif place == "tag":
        rows[20]["tags"].append(odd)
    for row in {"cell": rows[20:21], "extra": rows[20:21], "column": rows}.get(place, ()):
        row["more" if place == "extra" else "name"] = copy.copy(odd)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY" if with_text else "NO_CONTENT")
        tracing = Traced().instrument()
        chain(idle=idle).invoke({"value": rows})
        # A path that may match at any depth makes every value be looked at by itself.
        one_by_one = Traced().instrument(redact=["**.absent"])
        chain(idle=idle).invoke({"value": rows})
    assert tracing.rebuilt_state() == one_by_one.rebuilt_state()
    assert b"hunter2" not in tracing.otlp() and KEY.encode() not in tracing.otlp()


def test_later_patches_and_rules_leave_earlier_states_as_they_were(traced):
    def spoil(run):
        run.state["value"][3]["tags"].append("by the rule")
        return run.state_before("change")["value"] == table()

    def change(state):
        return {"value": [*state["value"][:3], {**state["value"][3], "tags": ["a", "b", "c"]}, *state["value"][4:]]}

    traced.instrument(invariant(spoil, every_step=True))
    result = chain(change=change, idle=idle).invoke({"value": table()})
    assert traced.verdicts() == [("spoil", "held")] and traced.rebuilt_state()["value"] == result["value"]


@dataclasses.dataclass
class Item:
    id: int
    tags: Any


@dataclasses.dataclass(slots=True)
class SlimItem:
    id: int
    tags: Any


class ItemModel(BaseModel):
    id: Any = 0
    tags: Any = None


class OpenModel(ItemModel, extra="allow", validate_assignment=True):
    _note: str = "private"


class Pair(NamedTuple):
    id: int
    tags: Any


MUTABLE = [Item, SlimItem, ItemModel, OpenModel]
KINDS = [*MUTABLE, Pair, dict, lambda id, tags: (id, tags)]


def tags_of(row):
    return row["tags"] if type(row) is dict else row[1] if isinstance(row, tuple) else row.tags


@settings(max_examples=120)
@given(st.sampled_from(KINDS), st.sampled_from(KINDS), st.sampled_from([*ODD[:5], *ODD[6:]]), st.booleans())
def test_objects_are_recorded_and_given_to_rules_as_in_a_short_list(kind, inner, odd, is_nested):
    rows = [kind(id=n, tags=inner(id=n, tags=["a"]) if is_nested else ["a"]) for n in range(40)]
    rows[20] = kind(id=copy.copy(odd), tags=tags_of(rows[20]))
    seen = []
    tracing = Traced().instrument(invariant(lambda run: not seen.append(run.state["value"]), name="look"))
    chain(idle=idle).invoke({"value": rows})
    at_once = tracing.rebuilt_state()["value"]
    chain(idle=idle).invoke({"value": [rows[:20], rows[20:]]})
    assert at_once == [row for half in tracing.rebuilt_state()["value"] for row in half]
    assert seen[0] == rows and list(map(type, seen[0])) == list(map(type, rows))
    assert all(tags_of(made) is not tags_of(row) for made, row in zip(seen[0], rows, strict=True))


def test_a_rule_gets_what_objects_hold_beside_their_fields(traced):
    items, models = [Item(n, []) for n in range(40)], [ItemModel(id=n) for n in range(40)]
    items[9].note, models[9].tags = "kept", 1
    seen = []
    traced.instrument(invariant(lambda run: not seen.extend(run.state["value"]), name="look"))
    chain(idle=idle).invoke({"value": [items, models, [OpenModel(more=n) for n in range(40)]]})
    assert seen[0][9].note == "kept" and (seen[2][9].more, seen[2][9]._note) == (9, "private")
    assert [row.model_fields_set for row in seen[1][8:10]] == [{"id"}, {"id", "tags"}]


OBJECT_EDITS = {
    "one for true": lambda row: setattr(row, "id", True),
    "an object": lambda row: setattr(row, "id", Equal()),
    "a nested list": lambda row: row.tags.append("c"),
    "a deleted field": lambda row: delattr(row, "id"),
}


@pytest.mark.parametrize("kind", MUTABLE)
@pytest.mark.parametrize("edit", OBJECT_EDITS.values(), ids=OBJECT_EDITS)
def test_any_edit_of_an_object_is_seen(traced, kind, edit):
    rows = [kind(id=n, tags=["a"]) for n in range(40)]
    chain(first=idle, editor=lambda state: edit(state["value"][1]), last=idle).invoke({"value": rows})
    assert ("in_place_mutation", "value", ("editor",)) in traced.hazards()


@pytest.mark.parametrize("kind", [Item, Pair, dict])
def test_a_row_that_holds_itself_is_cut_alike_in_a_long_and_a_short_list(traced, kind):
    rows = [kind(id=n, tags=[]) for n in range(40)]
    tags_of(rows[3]).append(rows[3])
    chain(idle=idle).invoke({"value": rows})
    at_once = traced.rebuilt_state()["value"]
    chain(idle=idle).invoke({"value": rows[:5]})
    assert at_once[:5] == traced.rebuilt_state()["value"]


def test_a_gate_reads_models_that_were_made_without_their_constructor(traced):
    rows = [object.__new__(ItemModel) for _ in range(40)]
    for row in rows:
        object.__setattr__(row, "__dict__", {"id": 1, "tags": []})
        object.__setattr__(row, "__pydantic_fields_set__", set())
    traced.instrument(invariant(lambda run: run.state["value"][39].id == 1, name="ok", before="idle", enforce=True))
    chain(idle=idle).invoke({"value": rows})
    assert traced.verdicts() == [("ok", "held")]


@pytest.mark.parametrize("kind", [Item, Pair, dict])
def test_tables_that_each_refer_to_the_last_are_not_copied_out_as_a_tree(traced, kind):
    tables = [[kind(id=n, tags=[]) for n in range(40)]]
    for _ in range(13):
        tables.append([kind(id=n, tags=[tables[-1][n], tables[-1][n - 1]]) for n in range(40)])
    seen = []
    traced.instrument(invariant(lambda run: not seen.extend(run.state["value"]), name="look"))
    chain(idle=idle).invoke({"value": tables})
    assert seen[1] == tables[1] and seen[1] is not tables[1]
    assert seen[-1] is tables[-1], "a value that is shared too many times is handed over as it is"


def test_rows_that_all_refer_to_each_other_are_not_written_out(traced):
    rows = [{"links": []} for _ in range(200)]
    for number, row in enumerate(rows):
        row["links"] += (rows[(number * 7 + step) % 200] for step in range(30))
    chain(idle=idle).invoke({"value": rows})
    assert len(traced.otlp()) < 2_000_000


@dataclasses.dataclass
class Row:
    """Notes which threads take its snapshot, and can hold them up."""

    id: int

    def __getattribute__(self, name):
        if name == "__dict__":
            Row.on_read()
        return object.__getattribute__(self, name)


@pytest.fixture
def readers(monkeypatch):
    found = set()
    monkeypatch.setattr(Row, "on_read", lambda: found.add(threading.current_thread()), raising=False)
    return found


def large():
    return [*table(4000), Row(0)]


async def aidle(state):
    return None


def returning(value):
    async def node(state):
        return value

    return node


WAYS = {
    "input": lambda rows: (None, {"value": rows}),
    "write": lambda rows: ({"value": rows}, {}),
    "reducer": lambda rows: ({"log": rows}, {}),
    "send": lambda rows: (Command(goto=Send("last", {"rows": rows})), {}),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_large_value_is_read_off_the_event_loop_and_recorded_alike(traced, readers, way):
    returned, given = way(large())
    asyncio.run(chain(first=returning(returned), last=aidle).ainvoke(given))
    assert readers and threading.main_thread() not in readers
    in_async = traced.rebuilt_states(), traced.stored().trajectory, traced.stored().complete
    chain(first=lambda state: returned, last=idle).invoke(given)
    assert in_async == (traced.rebuilt_states(), traced.stored().trajectory, True)


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver()])
def test_a_gate_on_a_large_state_sees_it_whole_in_the_apps_thread(traced, checkpointer):
    seen = []

    @invariant(before="pay", enforce=True)
    def all_priced(run):
        seen.append((threading.current_thread(), run.state["value"]))
        return all(row["price"] >= 0 for row in run.state["value"])

    async def spoil(state):
        state["value"][-1]["price"] = -1

    traced.instrument(all_priced)
    rows = table(4000)
    with pytest.raises(InvariantViolation):
        asyncio.run(chain(checkpointer=checkpointer, spoil=spoil, pay=pytest.fail).ainvoke({"value": rows}, thread()))
    assert seen == [(threading.main_thread(), rows)]


def test_a_run_with_a_large_state_pauses_and_resumes(traced):
    async def ask(state):
        return {"n": interrupt("?")}

    graph, config = chain(checkpointer=InMemorySaver(), load=writes(value=table(4000)), ask=ask), thread()
    asyncio.run(graph.ainvoke({}, config, interrupt_before=["ask"]))
    asyncio.run(graph.ainvoke(None, config))
    asyncio.run(graph.ainvoke(Command(resume=1), config))
    runs = traced.stored_runs()
    assert [(run.outcome, len(run.state["value"])) for run in runs] == [("interrupted", 4000)] * 2 + [("ok", 4000)]
    assert [task.node for task in runs[0].pending] == ["ask"]


@pytest.mark.parametrize("cancels", [1, 2])
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_run_that_is_cancelled_during_a_snapshot_ends_cleanly(traced, monkeypatch, way, cancels):
    reading, go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(Row, "on_read", lambda: reading.set() or go_on.wait(30), raising=False)
    returned, given = way(large())

    async def main():
        run = asyncio.create_task(chain(first=returning(returned), last=pytest.fail).ainvoke(given))
        await asyncio.to_thread(reading.wait, 30)
        run.cancel()
        await asyncio.sleep(0)
        if cancels > 1:
            run.cancel()
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await run

    asyncio.run(main())
    assert traced.stored().outcome == "cancelled" and otel_agents.flush()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_that_is_forked_during_a_snapshot_collects_its_garbage(traced, monkeypatch):
    codes = []

    def fork():
        if not (codes or gc.isenabled()):
            codes.append(os.waitpid(os.fork() or os._exit(not gc.isenabled()), 0)[1])

    monkeypatch.setattr(Row, "on_read", fork, raising=False)
    chain(idle=idle).invoke({"value": [{"row": Row(n)} for n in range(40)]})
    assert codes == [0] and gc.isenabled()
