"""Saved writes go into a repository, and reports into CI's logs."""

import dataclasses
import json
from typing import Annotated, Any, TypedDict

import langgraph.types
import pytest
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.sqlite import SqliteSaver

import otel_agents
from otel_agents.testing import assert_holds, record
from tests.regression.apps import case_data, rule
from tests.support.graphs import chain, writes
from tests.support.versions import needs_langgraph

SECRET = "correct-horse-battery"
TOKEN = "sk-" + "a1B2" * 10


class Account(TypedDict, total=False):
    api_key: str
    customer: Any
    note: str
    session: Annotated[str, UntrackedValue]


def observes(state):
    otel_agents.observe("password", SECRET)
    return {"note": "seen"}


def private():
    if not hasattr(langgraph.types, "TracePolicy"):
        pytest.skip("this LangGraph has no TracePolicy")
    return {"a": (writes(note=SECRET), {"trace_policy": langgraph.types.TracePolicy(process_outputs=lambda _: None)})}


LEAKS = {
    "under a secret key": lambda: {"a": writes(api_key=SECRET)},
    "copied from one": lambda: {"a": writes(note=f"using {SECRET}"), "b": writes(api_key=SECRET)},
    "shaped like a token": lambda: {"a": writes(note=f"using {TOKEN}")},
    "observed": lambda: {"a": observes},
    "redacted": lambda: {"a": writes(customer={"email": SECRET}), "b": writes(note=f"mailed {SECRET}")},
    "kept out of traces": private,
    "in a config file": lambda: {"a": writes(note=f"db:\n  password: {SECRET}")},
}


@otel_agents.invariant
def tells_all(run):
    return otel_agents.Violation(f"the state is {dict(run.state)}")


@pytest.fixture(params=LEAKS)
def graph(request, monkeypatch):
    monkeypatch.setenv("OTEL_AGENTS_REDACT", "customer.email")
    return chain(Account, harmless=writes(customer={"plan": "gold"}), **LEAKS[request.param]())


def assert_clean(text):
    assert SECRET not in text
    assert TOKEN not in text


def test_saved_writes_hold_no_secret(project, graph):
    project.case("input: {}")
    assert project.replay(graph, "--save-writes", rules=[rule(bool)]).code == 0
    saved = (project.folder / "golden" / "case.writes.json").read_text()
    assert "gold" in saved
    assert_clean(saved)


def test_reports_hold_no_secret(project, graph):
    project.case("input: {}")
    result = project.replay(graph, "--junit", "r.xml", "--markdown", "r.md", rules=[tells_all])
    for text in (result.out, *((project.folder / name).read_text() for name in ("r.xml", "r.md"))):
        assert " wrote " in text
        assert_clean(text)


def test_a_failed_assertion_holds_no_secret(graph):
    with pytest.raises(AssertionError, match=" wrote ") as failure:
        assert_holds(record(graph, {}), tells_all)
    assert_clean(str(failure.value))


def test_nor_does_one_about_a_run_that_the_fixture_saw(graph, agent_runs):
    graph.invoke({})
    with pytest.raises(AssertionError, match=" wrote ") as failure:
        assert_holds(agent_runs.last, tells_all)
    assert_clean(str(failure.value))


def test_a_crash_report_holds_no_secret(project):
    def calls(state):
        raise PermissionError(f"{state['api_key']} was refused")

    project.case("input: {}")
    result = project.replay(chain(Account, a=writes(api_key=SECRET), b=calls))
    assert "[redacted] was refused" in result.out


def test_an_untracked_value_is_not_saved_and_its_writer_runs_live(project):
    project.case("input: {}")
    graph = chain(Account, a=writes(session=SECRET), b=writes(note="gold"))
    assert project.replay(graph, "--save-writes", rules=[rule(bool)]).code == 0
    saved = (project.folder / "golden" / "case.writes.json").read_text()
    assert json.loads(saved)["withheld"] == ["a"]
    assert_clean(saved)
    failed = project.replay(graph, rules=[otel_agents.invariant(lambda run: not run.state["session"], name="r")])
    assert "a wrote session" in failed.out
    assert_clean(failed.out)


def test_a_case_is_refused_if_its_input_was_untracked(project):
    project.trace(lambda: chain(Account, a=writes(note="gold")).invoke({"session": SECRET}))
    refused = project.add("last")
    assert refused.code != 0
    assert "input.session was captured as a shape only" in refused.err
    assert "UntrackedValue" in refused.err
    assert project.add("last", "--omit", "input.session").code == 0
    shown = project.cli("state", "last")
    assert "shape" in shown.out + shown.err
    assert_clean(shown.out)


@dataclasses.dataclass
class Login:
    session: Annotated[str, UntrackedValue]
    note: str


@needs_langgraph("1.1")
@pytest.mark.parametrize("schema", [Account, Login])
def test_a_case_from_checkpoints_is_refused_too(project, schema):
    config = {"configurable": {"thread_id": "t-1"}}
    with SqliteSaver.from_conn_string("app.db") as saver:
        chain(schema, saver, a=writes(note="gold")).invoke(schema(session=SECRET, note="tin"), config)
    source = ("--checkpoints", "app.db", "--thread", "t-1")
    refused = project.add(*source)
    assert (refused.code, "input.session is an UntrackedValue" in refused.err) == (2, True)
    assert project.add(*source, "--omit", "input.session").code == 0
    assert case_data(project)["input"]["note"] == "tin"
    assert_clean(str(case_data(project)))
