"""What can be told of the page without a browser. tests/stack/test_report.py drives it in one."""

from html.parser import HTMLParser

import pytest

import otel_agents
from otel_agents._cli.report.page import render
from tests.provenance.support import agent, command, run_of
from tests.report import runs


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


@pytest.mark.parametrize("make", runs.ALL)
def test_every_node_is_shown_and_every_link_stays_on_the_page(traced, make):
    log = make(traced)
    page = Page(render(log))
    ids = page.values("id")
    assert len(ids) == len(set(ids))
    assert set(page.values("href")) <= {f"#{each}" for each in ids} and not page.values("src")
    attempts = sum(len(step.attempts) for member in log.family() for step in member.steps)
    assert [tag for tag, _ in page.tags].count("article") == attempts


def test_markup_stays_text_and_secrets_stay_out(traced):
    html = render(runs.markup(traced))
    page = Page(html)
    assert [tag for tag, _ in page.tags if tag in ("script", "img")] == ["script", "script"]
    assert runs.MARKUP in page.text and b"hunter2" not in html.encode()


def test_a_pause_and_a_gate_are_shown(traced):
    assert "and stopped the run" in render(runs.scenario(traced, runs.FIBER_CUT["gated"]))
    runs.scenario(traced, runs.FIBER_CUT["maintenance"])
    paused, resumed = (Page(render(run._log)).text for run in traced.stored_runs()[-2:])
    assert "Apply the plan?" in paused and "resumed" in resumed


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    otel_agents.instrument()
    run = run_of(agent("a", text="中文"))
    assert command("report", "last")[0] == command("report", "last", "-o", "a.html")[0] == 0
    assert "中文" in (tmp_path / f"run-{run.id}.html").read_text("utf-8")
    code, message = command("report", "last", "-o", "no/such/folder.html")
    assert code == 2 and "cannot write" in message
    before = (tmp_path / "a.html").read_bytes()
    assert command("report", "ffff", "-o", "a.html")[0] == 2 and (tmp_path / "a.html").read_bytes() == before
