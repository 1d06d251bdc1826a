"""Each hazard on a graph that has it, and silence on graphs that only look alike."""

import operator
from collections import Counter
from decimal import Decimal
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import InvalidUpdateError
from langgraph.graph import END, START, MessagesState
from langgraph.types import Command, Send, interrupt

import otel_agents
from tests.support.graphs import State, builder, chain, logs, parallel, thread, writes
from tests.support.tracing import attributes


def with_reducer(reducer, kind=dict):
    return TypedDict("Schema", {"value": Annotated[kind, reducer]}, total=False)


def merging(reducer, kind, old, *written):
    nodes = {f"w{index}": writes(value=value) for index, value in enumerate(written)}
    parallel(with_reducer(reducer, kind), **nodes).invoke({} if old is None else {"value": old})


def shallow(old, new):
    return {**old, **new}


def deep(old, new):
    return {k: deep(old[k], new[k]) if isinstance(old.get(k), dict) and k in new else v for k, v in (old | new).items()}


def extend_in_place(old, new):
    old.extend(new)
    return old


def test_lost_update_names_the_path_and_the_overwritten_writer(traced):
    parallel(bos=writes(metrics={"use": 72, "bos": 1}), dal=writes(metrics={"use": 68, "dal": 1})).invoke({})
    who = {"nodes": ("bos", "dal"), "agents": ("bos", "dal")}
    assert traced.events("hazard") == [
        {"hazard.kind": "lost_update", "key": "metrics", **who, "step": 1, "hazard.path": "/use"}
    ]
    assert attributes(traced.one("reduce metrics"))["overwritten"] == ("bos",)
    assert attributes(traced.top)["hazards"] == ("lost_update",)
    assert (attributes(traced.top)["has_hazards"], attributes(traced.top)["violated"]) == (True, False)


@pytest.mark.parametrize(
    ("reducer", "kind", "old", "written", "path"),
    [
        (operator.or_, dict, None, [{"m": {"x": 1}}, {"m": {"y": 2}}], "/m"),
        (operator.or_, dict, {"u": 50}, [{"u": 72}, {"u": 50}], "/u"),
        (shallow, dict, {"u": 60}, [{"u": 72}, {"u": 68}], "/u"),
        (deep, dict, {"m": {"u": 60}}, [{"m": {"u": 72, "a": 1}}, {"m": {"u": 68}}], "/m/u"),
        (lambda old, new: new, int, 1, [9, 5], None),
        (lambda old, new: new, dict, None, [{"a": 1}, {"b": 2}], None),
        (lambda old, new: new, list, None, [["b"], ["a"]], None),
    ],
)
def test_lost_update_under_other_reducers(traced, reducer, kind, old, written, path):
    merging(reducer, kind, old, *written)
    assert [(event["hazard.kind"], event.get("hazard.path")) for event in traced.events("hazard")] == [
        ("lost_update", path)
    ]


@pytest.mark.parametrize(
    ("reducer", "kind", "old", "written"),
    [
        pytest.param(operator.or_, dict, None, [{"a": 1}, {"b": 2}], id="own keys"),
        pytest.param(operator.or_, dict, None, [{"u": 1}, {"u": 1.0}], id="the same value"),
        pytest.param(operator.or_, dict, {"u": 50}, [{"u": 50, "a": 1}, {"u": 68}], id="the old value handed back"),
        pytest.param(operator.or_, set, None, [{1}, {1, 2}], id="a union"),
        pytest.param(operator.or_, bool, None, [False, True], id="any"),
        pytest.param(operator.or_, bool | None, None, [False, True], id="an optional flag"),
        pytest.param(operator.or_, Counter, None, [Counter(a=1), Counter(a=2)], id="a counter's union"),
        pytest.param(operator.or_, set, None, [set(range(110)), set(range(120))], id="a large union"),
        pytest.param(lambda a, b: max(a, b), tuple, None, [(1, "a"), (2, "b")], id="the greatest tuple"),
        pytest.param(lambda a, b: sorted(a + b)[:1], list, None, [[5], [3]], id="a top-k"),
        pytest.param(
            lambda a, b: b, dict, None, [{"p": Decimal(5), "x": 1}, {"p": Decimal(3)}], id="the cheapest record"
        ),
        pytest.param(operator.add, int, -5, [5, 3], id="a sum that equals the last write"),
        pytest.param(lambda a, b: a + b, int, -5, [5, 3], id="an unknown sum"),
        pytest.param(lambda a, b: max(a, b), int, 1, [5, 9], id="a maximum"),
        pytest.param(lambda a, b: min(a, b), int, 7, [-3, -5], id="a minimum"),
        pytest.param(lambda a, b: a + b, list, None, [[], ["x"]], id="an empty write"),
        pytest.param(lambda a, b: (a + b)[-1:], list, ["o"], [["x"], ["y"]], id="a window"),
        pytest.param(deep, dict, None, [{"m": {"x": 1}}, {"m": {"y": 2}}], id="a deep merge"),
        pytest.param(
            lambda a, b: b if b["score"] > a.get("score", 0) else a,
            dict,
            {"score": 1, "by": "a"},
            [{"score": 5, "by": "z"}, {"score": 9, "by": "m"}],
            id="the best record",
        ),
    ],
)
def test_no_lost_update(traced, reducer, kind, old, written):
    merging(reducer, kind, old, *written)
    assert traced.hazards() == []


def test_write_conflict_names_both_writers_and_the_error_still_arrives(traced):
    with pytest.raises(InvalidUpdateError):
        parallel(a=writes(value="a"), b=writes(value="b"), c=writes(n=1)).invoke({})
    assert traced.hazards() == [("write_conflict", "value", ("a", "b"))]
    assert [node.writes for node in traced.stored().steps[0].nodes] == [{"value": "a"}, {"value": "b"}, {"n": 1}]


@pytest.mark.parametrize("result", [{"vaule": 1, "n": 1}, Command(update={"vaule": 1}), [Command(update={"vaule": 1})]])
def test_dropped_write(traced, result):
    chain(a=lambda state: result).invoke({})
    assert traced.hazards() == [("dropped_write", "vaule", ("a",))]


def test_a_subgraphs_private_keys_and_a_sends_own_argument_are_not_dropped_writes(traced):
    class Inner(TypedDict):
        scratch: int
        n: int

    made = builder([(START, "team")], team=chain(Inner, inner=writes(scratch=1, n=2)), work=lambda job: {**job, "n": 3})
    made.add_conditional_edges("team", lambda state: Send("work", {"job": "x"})).compile().invoke({"n": 0})
    assert traced.hazards() == []


def test_a_key_that_a_node_passes_to_its_router_is_not_a_dropped_write(traced):
    made = builder([(START, "a")], a=writes(hint="stop", typo=1))
    made.add_conditional_edges("a", lambda state: END if state["hint"] == "stop" else "a").compile().invoke({})
    assert traced.hazards() == [("dropped_write", "typo", ("a",))]


def test_a_node_that_edits_in_place_and_returns_nothing(traced):
    result = chain(a=lambda state: state["value"].append("extra")).invoke({"value": ["job"]})
    assert traced.hazards() == [("in_place_mutation", "value", ("a",))]
    assert traced.rebuilt_state() == result
    assert traced.rebuilt_states()[0]["value"] == ["job"]


def test_an_edit_among_parallel_nodes_names_them_all(traced):
    result = parallel(a=lambda state: state["value"]["deep"].append(1), b=writes(n=1)).invoke({"value": {"deep": []}})
    assert traced.hazards() == [("in_place_mutation", "value", ("a", "b"))]
    assert traced.rebuilt_state() == result


def test_an_edit_that_is_returned_is_no_hazard(traced):
    def edit(state):
        state["value"].append("extra")
        state["metrics"]["x"] = 1
        return {"value": state["value"], "metrics": state["metrics"]}

    result = chain(a=edit).invoke({"value": ["job"]})
    assert (traced.hazards(), traced.rebuilt_state()) == ([], result)


@pytest.mark.parametrize(
    ("reducer", "routed", "hazards"),
    [
        (extend_in_place, True, [("in_place_mutation", "value", ("a",))]),
        (extend_in_place, False, []),
        (operator.add, True, []),
    ],
)
def test_a_reducer_that_edits_in_place_is_a_hazard_where_a_router_previews_it(traced, reducer, routed, hazards):
    made = builder([(START, "a")], with_reducer(reducer, list), a=writes(value=["x"]))
    if routed:
        made.add_conditional_edges("a", lambda state: END)
    result = made.compile().invoke({"value": ["start"]})
    assert (traced.hazards(), traced.rebuilt_state()) == (hazards, result)


@pytest.mark.parametrize(
    "second",
    [chain(inner=logs("inner")), chain(inner=writes()), lambda state: state, lambda s: {"log": [*s["log"], "x"]}],
)
def test_duplicated_items(traced, second):
    chain(first=logs("first"), second=second).invoke({})
    assert traced.hazards() == [("duplicated_items", "log", ("second",))]


def test_a_subgraph_that_hands_back_only_its_own_items(traced):
    team = chain(inner=logs("first"))
    chain(first=logs("first"), team=lambda state: {"log": team.invoke({})["log"]}).invoke({})
    assert traced.hazards() == []


def test_messages_are_no_hazard(traced):
    def edit(state):
        state["messages"][0].content = "edited"
        state["messages"].append(AIMessage("appended"))
        return state

    class Chat(MessagesState):
        draft: AIMessage

    inner = chain(Chat, reply=writes(messages=[AIMessage("inner")]))
    nodes = {"draft": lambda s: {"draft": AIMessage("d")}, "send": lambda s: {"messages": [s["draft"]]}}
    chain(Chat, edit=edit, team=inner, **nodes).invoke({"messages": [HumanMessage("hi")]})
    assert traced.hazards() == []


UNEVEN = [(START, "short"), (START, "long1"), ("long1", "long2")]
BRANCHES = {name: logs(name) for name in ("short", "long1", "long2", "join", "after")}


def test_repeated_join(traced):
    builder([*UNEVEN, ("short", "join"), ("long2", "join"), ("join", "after")], **BRANCHES).compile().invoke({})
    assert traced.hazards() == [("repeated_join", "join", ("join",))]


def test_a_join_that_waits_for_both(traced):
    builder([*UNEVEN, (["short", "long2"], "join"), ("join", "after")], **BRANCHES).compile().invoke({})
    assert traced.hazards() == []


def test_loops_are_no_hazard(traced):
    def tick(state):
        return {"n": state["n"] + 1, "log": ["tick"]}

    edges = [(START, "hub"), ("odd", "hub"), ("even", "hub"), ("odd", "audit"), ("even", "audit")]
    made = builder(edges, hub=tick, odd=writes(), even=writes(), audit=writes())
    made.add_conditional_edges("hub", lambda state: END if state["n"] > 4 else "odd" if state["n"] % 2 else "even")
    made.compile().invoke({"n": 0})
    assert traced.hazards() == []


@pytest.mark.parametrize(("chosen", "hazards"), [(["a"], [("starved_join", "join", ("join", "b"))]), (["a", "b"], [])])
def test_starved_join(traced, chosen, hazards):
    made = builder([(["a", "b"], "join")], a=logs("a"), b=logs("b"), join=logs("join"))
    made.add_conditional_edges(START, lambda state: chosen, ["a", "b"]).compile().invoke({})
    assert traced.hazards() == hazards


def test_a_join_that_waits_across_a_pause_is_not_starved(traced):
    edges = [(START, "a"), (START, "b0"), ("b0", "b"), (["a", "b"], "join")]
    made = builder(edges, a=writes(), b0=writes(), b=lambda state: {"n": interrupt("?")}, join=writes())
    graph, config = made.compile(InMemorySaver()), thread()
    graph.invoke({}, config)
    graph.invoke(Command(resume=1), config)
    assert traced.hazards() == []


def sees(value):
    return lambda state: otel_agents.observe("load", value)


@pytest.mark.parametrize(
    ("graph", "hazards"),
    [
        (parallel(nyc=sees(72), dal=sees(68)), [("inconsistent_view", "load", ("dal", "nyc"))]),
        (parallel(nyc=sees({"a": 72, "b": 1}), dal=sees({"b": 1, "a": 72.0})), []),
        (parallel(nyc=sees(object()), dal=sees(object())), []),
        (chain(nyc=sees(72), dal=sees(68)), []),
    ],
)
def test_inconsistent_view(traced, graph, hazards):
    graph.invoke({})
    assert traced.hazards() == hazards


@pytest.mark.parametrize(
    ("ignored", "left"), [("dropped_write:a", ["b"]), ("dropped_write", []), ("lost_update:a", ["a", "b"])]
)
def test_a_hazard_can_be_silenced_by_kind_and_key(traced, ignored, left):
    traced.instrument(ignore_hazards=[ignored])
    chain(State, node=writes(a=1, b=2)).invoke({})
    assert [key for _, key, _ in traced.hazards()] == left
    assert traced.count("hazards") == len(left)
