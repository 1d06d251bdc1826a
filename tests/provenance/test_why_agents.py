"""`why` on model calls, sub-agents and shared objects."""

import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import Send

import otel_agents
from otel_agents import load_run, why
from otel_agents.testing import record
from tests.provenance.support import ASKED, BOTH, FAKE, TEAMS, TRUE, ask, behind_a_tool, command, in_turn, last_answer
from tests.support.graphs import builder, chain, parallel


def live_and_stored(make, given):
    yield record(make(), given())
    otel_agents.instrument()
    make().invoke(given())
    otel_agents.flush()
    yield load_run()


@pytest.mark.parametrize("team", TEAMS)
def test_the_sub_agent_and_its_call_are_named(team):
    for run in live_and_stored(TEAMS[team], lambda: ASKED):
        found = why(run, 977)
        assert (found.verdict, found.origin.agent, found.origin.call) == ("traced", "analyst", 2)
        assert (found.call.agent, found.nearest) == ("analyst", "4,812")
        assert FAKE in str(found.call.reply) and FAKE not in str(found.call.prompt)
        assert (found.route[0], found.route[-1]) == ("analyst", "lead")
        assert "read" not in [link.action for link in found.chain]
        true = why(run, 4812)
        assert (true.origin.kind, true.origin.path, true.call) == ("source", "lookup", None)


def test_the_command_gives_the_call_the_nearest_figure_and_the_way():
    otel_agents.instrument()
    behind_a_tool().invoke(ASKED)
    assert command("why", "last", 977)[1].startswith(
        "977 began in model call 2 of analyst (tools/model, step 3): the reply holds it, and the prompt does not. "
        "The nearest figure in that prompt is 4,812. Its way was analyst → delegate → lead. The state holds it at"
    )
    found = command("why", "last", 977, "--json")[1]
    assert (found["call"]["node"], found["route"]) == ("model", ["analyst", "delegate", "lead"])


def test_a_figure_that_the_run_had_but_the_model_was_not_shown_began_in_the_call():
    found = why(record(chain(write=lambda state: {"other": ask("We have 12 shops.", "Write.")}), {"n": 12}), 12)
    assert (found.origin.node, found.origin.call) == ("write", 1)
    assert "The run also had it at /n, which that call was not shown." in found.summary


def test_a_figure_that_a_model_was_shown_and_passed_on_keeps_its_origin():
    graph = chain(
        read=lambda state: {"value": ask(TRUE, f"We sold {state['n']}.")}, guess=lambda state: {"other": ask(TRUE, "?")}
    )
    found = why(record(graph, {"n": 4812}), 4812)
    assert (found.origin.kind, found.call) == ("input", None)
    assert "It was also written by guess" in found.summary


def test_a_gap_elsewhere_does_not_hide_the_call():
    graph = chain(write=lambda state: {"other": ask(FAKE, TRUE)})
    assert why(record(graph, {"value": threading.Lock()}), 977).origin.node == "write"


def test_a_model_is_not_blamed_for_what_its_node_showed_it():
    found = why(record(chain(write=lambda state: {"other": ask(TRUE, f"Use this: {TRUE}")}), {"n": 0}), 4812)
    assert (found.origin.node, found.call) == ("write", None)
    assert found.summary.startswith("4812 was put by the app's code into the prompt of model call 1 of write")


def test_a_tool_that_summarises_is_the_source_of_its_page_and_its_model_of_the_rest():
    @tool
    def search() -> str:
        """Search, then summarise."""
        return ask(BOTH, f"Summarise this page: {TRUE}")

    run = record(create_agent(in_turn(["search"], last_answer), [search], name="lead"), ASKED)
    assert (why(run, 4812).origin.kind, why(run, 4812).origin.path) == ("source", "search")
    assert (why(run, 977).origin.node, why(run, 977).origin.call) == ("tools", 2)


@pytest.mark.parametrize(
    ("prompt", "value", "nearest"),
    [
        ("In 2024 we had 90 shops, 4,812 units and growth of 9%.", "977 units", "4,812"),
        ("In 2024 we had 90 shops, 4,812 units and growth of 9%.", "19%", "9%"),
        ("We opened on May 3, 2021 and moved on June 9, 2024.", "June 6, 2024", "June 9, 2024"),
        ("Line 8134.57 weighs 7,900. The duty is 1835.07.", "8,135.07", "1835.07"),
        ("No figure here.", "977", None),
    ],
)
def test_the_nearest_figure(prompt, value, nearest):
    run = record(chain(write=lambda state: {"other": ask(f"It was {value}.", prompt)}), {"log": []})
    assert why(run, value.removesuffix(" units")).nearest == nearest


def test_a_cut_prompt_still_names_the_call_and_the_setting_also_from_a_later_turn():
    @tool
    def rows() -> str:
        """List the rows."""
        return "row, " * 4000

    otel_agents.instrument()
    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    create_agent(in_turn(["rows"], FAKE), [rows], name="analyst", checkpointer=saver).invoke(ASKED, thread)
    otel_agents.flush()
    first = load_run()
    create_agent(in_turn("Bye.", "Bye.", "Bye."), name="analyst", checkpointer=saver).invoke(ASKED, thread)
    otel_agents.flush()
    for run in (first, load_run()):
        found = why(run, 977)
        assert (found.verdict, found.origin) == ("unknown", None)
        assert "first seen in the reply of model call 2 of analyst" in found.summary
        assert "OTEL_AGENTS_MAX_STRING_LENGTH" in found.summary
    assert found.summary.endswith(f"in an earlier turn, the run {first.id}.")


def test_a_rounded_figure_has_its_basis():
    graph = chain(write=lambda state: {"other": ask("It was $4.2 million.", f"Revenue: ${state['n']:,}")})
    found = why(record(graph, {"n": 4213000}), "$4.2 million")
    assert (found.origin.call, found.basis.path, found.nearest) == (1, "/n", "4,213,000")


def test_a_prompt_that_may_hold_it_in_another_notation_accuses_nobody():
    found = why(record(chain(write=lambda state: {"other": ask("It is 88213.", "Order ORD88213")}), {"n": 0}), 88213)
    assert (found.verdict, found.origin) == ("unknown", None)


def test_a_call_in_the_entry_router_is_found():
    graph = builder([], work=lambda sent: {"other": sent["text"]})
    graph.add_conditional_edges(START, lambda state: [Send("work", {"text": ask(FAKE, "Plan.")})])
    assert why(record(graph.compile(), {"n": 0}), 977).call.node == "__start__"


class Merged(TypedDict):
    board: Annotated[dict, operator.or_]


class Plain(TypedDict):
    board: dict


def _notes(state):
    return state["board"]["notes"]


def sharing(schema, says, *, zed_returns, outside=False):
    """amy finishes after zed has put 4,731 into the object that they share, and shows that to her model."""
    edited, own = threading.Event(), {"notes": {}}

    def amy(state):
        assert edited.wait(10)
        board = own if outside else state["board"]
        board["notes"]["amy"] = ask("No figure.", f"So far: {board}")
        return {"board": board}

    def zed(state):
        (own["notes"] if outside else _notes(state))["zed"] = says()
        edited.set()
        return {"board": own if outside else state["board"]} if zed_returns else None

    return parallel(schema, amy=amy, zed=zed)


SHARINGS = [(Merged, True, False), (Merged, False, False), (Plain, False, False), (Merged, True, True)]


@pytest.mark.parametrize(("schema", "returns", "outside"), SHARINGS)
def test_of_nodes_that_share_an_object_the_one_whose_model_said_it_is_named(schema, returns, outside):
    def make():
        return sharing(schema, lambda: ask("Backlog is 4,731.", "Go."), zed_returns=returns, outside=outside)

    for run in live_and_stored(make, lambda: {"board": {"notes": {}}}):
        found = why(run, 4731)
        assert (found.verdict, found.origin.node) == ("traced", "zed")
        assert "amy" not in found.summary


@pytest.mark.parametrize(("schema", "returns", "outside"), SHARINGS)
def test_and_with_no_model_to_tell_nobody_is(schema, returns, outside):
    def make():
        return sharing(schema, lambda: "Backlog is 4,731.", zed_returns=returns, outside=outside)

    for run in live_and_stored(make, lambda: {"board": {"notes": {}}}):
        found = why(run, 4731)
        assert (found.verdict, found.origin) == ("unknown", None)
        assert "introduced" not in [link.action for link in found.chain]


def test_a_node_that_edits_a_copy_is_named():
    graph = parallel(
        Merged, amy=lambda state: {"board": {"a": 1}}, zed=lambda state: {"board": {**state["board"], "z": 4731}}
    )
    assert why(record(graph, {"board": {"notes": {}}}), 4731).origin.node == "zed"


def test_the_audit_command_takes_the_last_reply_by_default():
    otel_agents.instrument()
    behind_a_tool().invoke(ASKED)
    code, out = command("audit", "last")[:2]
    assert code == 1 and "977" in out
