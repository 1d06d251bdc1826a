"""In each scenario of the writer example, the recorded trace names the right agent."""

import pytest
from langchain_core.language_models import FakeListChatModel

from otel_agents import audit, why
from tests.provenance.support import command
from tests.support.examples import WRITER_SCENARIOS


@pytest.fixture(params=range(3))
def play(traced, request):
    def play(name):
        scenario = WRITER_SCENARIOS[name]
        traced.instrument(*scenario.invariants)
        article = scenario.play(request.param)
        run = traced.stored()
        assert run.state["draft"] == article["draft"]
        return run, why(run, scenario.figure)

    return play


def test_sound(play):
    run, found = play("sound")
    assert [source.rejected is None for source in run.sources].count(True) == 5 and len(run.sources) == 12
    assert (found.origin.path, found.origin.paragraph) == ("ridership.md", 2)
    assert all(each.verdict == "supported" and each.paragraph for each in audit(run, run.state["draft"]))
    assert ("$2.4 million" in run.state["draft"], run.state["feedback"], run.violated) == (True, [], False)


def test_invented(play):
    run, found = play("invented")
    assert (found.origin.action, found.origin.node, run.violations[0].nodes) == ("introduced", "writer", ("writer",))
    (feedback,) = run.state["feedback"]
    assert '"Riders have saved 3,700 tonnes of carbon dioxide." is unsupported' in feedback


def test_dropped(play):
    _, found = play("dropped")
    assert (found.origin.node, found.lost.action, found.lost.node) == ("researcher", "dropped", "budgeting")


def test_missed(play):
    _, found = play("missed")
    lost = found.lost
    assert (lost.action, lost.node, lost.path) == ("rejected", "researcher", "costs.md")
    assert lost.detail == "it says too little on the subject"


def test_distorted(play):
    run, found = play("distorted")
    (wrong,) = audit(run, run.state["draft"]).problems
    assert (found.origin.node, wrong.verdict, wrong.source, wrong.paragraph) == (
        "writer",
        "contradicted",
        "ridership.md",
        2,
    )
    assert "48,200" in wrong.reason


def test_a_chat_model_plans_and_writes(traced):
    model = FakeListChatModel(responses=["Growth.", "There are 68 stations (source: stations.md, paragraph 2)."])
    article = WRITER_SCENARIOS["sound"].play(0, model)
    assert article["direction"] == "growth" and "not 68" in article["feedback"][0]


def test_the_demo():
    code, shown = command("demo", "writer")
    assert code == 0 and "simulated" in shown
    for finding in ("3,700 is in no source", "by budgeting in step 2", "rejected by researcher", "48,200, not 84,200"):
        assert finding in shown
    assert command("audit", "last", "--key", "draft")[0] == 1
