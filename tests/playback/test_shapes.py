"""Each way of building an agent is recorded from its trace, and played back with no model and no tool."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.gates.support import (
    Clerk,
    Lead,
    ainvoke,
    answer_all,
    both_ways,
    every_shape,
    invoke,
    prebuilt,
    refunds,
    small,
)
from tests.playback.support import down, said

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
