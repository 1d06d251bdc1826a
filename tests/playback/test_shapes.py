"""Each way of building an agent is recorded from its trace, and played back with no model and no tool."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware, TodoListMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command

from tests.agents.apps import swarm
from tests.gates.support import (
    Clerk,
    Lead,
    ainvoke,
    answer_all,
    behind_a_tool,
    both_ways,
    every_shape,
    invoke,
    prebuilt,
    refunds,
    small,
)
from tests.playback.support import HELLO, Model, Out, down, said
from tests.support.versions import needs, needs_langgraph

TURNS = [["verify", "look"], refunds(40, 150)]
HOLDERS = {"behind_a_tool": ["delegate"], "supervisor": ["transfer_to_clerk"], "deep": ["task"]}


@pytest.fixture
def models_down(monkeypatch):
    return lambda: [monkeypatch.setattr(model, "_generate", down) for model in (Clerk, Lead)]


def chat(state):
    return said(state.get("__end__", state))


@every_shape
@both_ways
def test_the_run_is_repeated_and_only_tools_that_hold_agents_run(shape, run, desk, offline, models_down):
    app = shape(desk.tools, TURNS)
    live = offline.record(lambda: run(app))
    models_down()
    desk.ran.clear()
    (case,) = offline.replay(app, "--json", *["--async"] * (run is ainvoke)).json["cases"]
    assert (desk.ran, case["offline"]["tools_run"]) == ([], HOLDERS.get(shape.__name__, []))
    assert case["offline"]["answered"] == case["offline"]["recorded"] >= 7
    assert chat(offline.states[-1]) == said(live)


@every_shape
def test_the_incident_fails_offline_too(shape, desk, offline, models_down):
    app = shape(desk.tools, TURNS)
    offline.record(lambda: invoke(app))
    models_down()
    assert "small was violated" in offline.replay(app, rules=[small(enforce=False)], expect=1).out


@every_shape
def test_recording_again_gives_the_same_file_from_a_trace_and_from_a_live_run(shape, desk, offline, project):
    app = shape(desk.tools, TURNS)
    offline.record(lambda: invoke(app))
    first = offline.file.read_text()
    offline.record(lambda: ainvoke(app))
    assert offline.file.read_text() == first
    offline.file.unlink()
    assert project.replay(app, "--record").code == 0
    assert offline.file.read_text() == first


@every_shape
def test_a_gate_asks_offline_as_it_did(shape, desk, offline, models_down):
    gate, app = small(on_violation="ask"), shape(desk.tools, [refunds(40, 150, 300)], InMemorySaver())

    def act():
        return answer_all(invoke, app, invoke(app), lambda call: "approve" if call["args"]["amount"] < 200 else "no")[0]

    live = offline.record(act, invariants=[gate])
    models_down()
    offline.add_to_case("expect: {may_stop: true}")
    offline.replay(app, rules=[gate])
    assert desk.paid == [40, 150]
    assert chat(offline.states[-1]) == said(live)


def test_calls_that_are_events_of_their_nodes_are_recorded_too(desk, offline, models_down):
    app = prebuilt(desk.tools, TURNS)
    live = offline.record(lambda: invoke(app), model_spans=False)
    models_down()
    offline.replay(app)
    assert said(offline.states[-1]) == said(live)


def test_a_later_turn_of_a_thread(desk, offline, models_down):
    app = behind_a_tool(desk.tools, TURNS, InMemorySaver())
    live = offline.record(lambda: [invoke(app) for _ in range(3)][-1])
    models_down()
    offline.replay(app)
    assert said(offline.states[-1]) == said(live)


@needs_langgraph("1.1")
def test_middleware_that_asks_a_person_and_sums_the_chat_up(desk, offline, models_down):
    summary = Model(reply=lambda messages: "So far, so good.")
    middleware = [
        HumanInTheLoopMiddleware({"refund": True}),
        TodoListMiddleware(),
        SummarizationMiddleware(summary, trigger=("messages", 6), keep=("messages", 2)),
    ]
    plan = [("write_todos", {"todos": [{"content": "Pay", "status": "pending"}]})]
    replies = iter([plan, refunds(40, 150), [("verify", {})], "Done."])
    model = Model(reply=lambda messages: next(replies))
    app = create_agent(model, desk.tools, middleware=middleware, checkpointer=InMemorySaver())
    decisions = {"decisions": [{"type": "reject"}, {"type": "approve"}]}
    live = offline.record(lambda: [invoke(app, given) for given in (HELLO, Command(resume=decisions))][-1])
    summary.reply = down
    offline.replay(app)
    assert "So far, so good." in live["messages"][0].text
    assert (said(offline.states[-1]), offline.states[-1]["todos"], desk.paid) == (said(live), live["todos"], [150])


@needs("langgraph-swarm")
def test_a_swarm(offline):
    app = swarm()
    live = offline.record(lambda: invoke(app))
    assert "tools that ran: transfer_to_clerk" in offline.replay(app).out
    assert said(offline.states[-1]) == said(live)


def test_routers_and_batches_that_ask_a_model(offline):
    model = Model(reply=lambda messages: messages[0].text.lower())
    builder = StateGraph(Out).add_node("work", lambda state: {"out": [it.text for it in model.batch(list("ABCDE"))]})
    builder.add_conditional_edges(START, lambda state: model.invoke("WORK").text)
    app = builder.add_conditional_edges("work", lambda state: model.invoke(END).text).compile()
    offline.record(lambda: app.invoke({"given": 1}))
    model.reply = down
    offline.replay(app)
    assert offline.out == list("abcde")
