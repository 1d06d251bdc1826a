"""What can be told of the page without a browser. tests/stack/test_report.py drives it in one."""

import json

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import Command

import otel_agents
from tests.provenance.support import agent, command, run_of
from tests.report import runs
from tests.report.runs import html_of
from tests.report.support import Page
from tests.support.commands import cli
from tests.support.examples import FIBER_CUT_SCENARIOS
from tests.support.graphs import chain, writes


@pytest.fixture(autouse=True)
def tracing_in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    otel_agents.instrument()


@pytest.mark.parametrize("make", runs.ALL)
def test_every_node_is_shown_and_every_link_stays_on_the_page(make):
    run = make()
    page = Page(html_of(run))
    ids = page.values("id")
    assert len(ids) == len(set(ids))
    assert set(page.values("href")) <= {f"#{each}" for each in ids} and not page.values("src")
    attempts = len(cli("show", *run, "--decisions", "--json").json)
    assert [tag for tag, _ in page.tags].count("article") == attempts


def test_markup_stays_text_and_secrets_stay_out():
    html = html_of(runs.markup())
    page = Page(html)
    assert [tag for tag, _ in page.tags if tag in ("script", "img")] == ["script", "script"]
    assert runs.MARKUP in page.text and b"hunter2" not in html.encode()


def test_a_pause_and_a_gate_are_shown():
    assert "and stopped the run" in html_of(runs.scenario(FIBER_CUT_SCENARIOS["gated"]))
    runs.scenario(FIBER_CUT_SCENARIOS["maintenance"])
    resumed, paused = (Page(html_of([run["run_id"]])).text for run in cli("runs", "--json", "--last", 2).json)
    assert "Apply the plan?" in paused and "resumed" in resumed


def test_the_command(tmp_path):
    run = run_of(agent("a", text="中文"))
    assert command("report", "last")[0] == command("report", "last", "-o", "a.html")[0] == 0
    assert "中文" in (tmp_path / f"run-{run.id}.html").read_text("utf-8")
    code, message = command("report", "last", "-o", "no/such/folder.html")
    assert code == 2 and "cannot write" in message
    before = (tmp_path / "a.html").read_bytes()
    assert command("report", "ffff", "-o", "a.html")[0] == 2 and (tmp_path / "a.html").read_bytes() == before


def test_controls_are_spelled_out_in_the_state_view_too():
    text = "a\u202eb\x1b"
    chain(name=text, a=writes(value={text: [text]}), **{text: writes(value={text: [text, "x\ny"]})}).invoke({})
    html = html_of()
    states = json.loads(html.partition('id="states">')[2].partition("</script>")[0])
    assert states[0]["steps"][-1]["ops"] == [["add", ["value", r"a\u202eb\x1b", "1"], "sx\ny"]]
    assert not {"\u202e", "\x1b"} & set(html + json.dumps(states, ensure_ascii=False).replace(r"\u001b", "\x1b"))


def test_a_short_value_is_shown_whole_and_not_as_its_edits():
    chain(a=writes(value=[0, 2, 3])).invoke({"value": [1, 2, 3]})
    assert "value ← [0, 2, 3]" in Page(html_of()).text


def test_a_handoff_is_no_lost_write_and_a_message_is_shown_by_its_text(monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    handoff = Command(graph=Command.PARENT, update={"log": [AIMessage("over to you", id="m-1")]})
    chain(team=chain(triage=lambda state: handoff)).invoke({})
    page = html_of()
    assert ("handed off to the parent" in page, "did not become state" in page) == (True, False)
    assert 'assistant: "over to you"' in Page(page).text
