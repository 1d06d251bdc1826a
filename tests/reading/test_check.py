import pytest

from tests.reading.support import recording, verdicts
from tests.support.commands import cli, refused
from tests.support.examples import FIBER_CUT_RULES, FIBER_CUT_SCENARIOS, play
from tests.support.graphs import chain, writes
from tests.support.otlp import as_document, save, spans_of, with_spans
from tests.support.processes import write_script


@pytest.fixture
def rule(tmp_path):
    def write(body, options=""):
        source = f"import otel_agents\n@otel_agents.invariant({options})\ndef rule(run):\n    {body}\n"
        return write_script(tmp_path, source, name=f"rules-{len(list(tmp_path.iterdir()))}.py")

    return write


def test_rules_written_later_give_the_verdicts_that_they_would_have_given_live():
    cli("demo", "--scenario", "all", "--quiet")
    checked = cli("check", "--invariants", FIBER_CUT_RULES, "--json", expect=1)
    assert len(checked.json["runs"]) == len(FIBER_CUT_SCENARIOS) + 1
    for run, found in zip(checked.json["runs"], verdicts(checked), strict=True):
        live = cli("show", run["run_id"], "--json").json["verdicts"]
        assert found == {verdict["invariant"]: verdict["verdict"] for verdict in live}
    assert checked.json["invariants"]["no_overcommit"] == {"violated": 3, "error": 0, "unknown": 0, "held": 8}


def test_it_names_the_run_the_rule_and_the_reason():
    with recording():
        play("overcommit", "healthy")
    out = cli("check", "--invariants", FIBER_CUT_RULES, expect=1).out
    healthy, overcommit = (run["run_id"] for run in cli("runs", "--json").json)
    assert overcommit in out and healthy not in out
    assert "102% of the headroom" in out and "no_overcommit: violated in 1, held in 1" in out
    cli("check", "last", "--invariants", FIBER_CUT_RULES)
    cli("check", healthy, overcommit, "--invariants", FIBER_CUT_RULES, expect=1)


def test_the_last_hundred_unless_told_otherwise(rule):
    graph = chain(a=writes(value=1))
    with recording():
        for n in range(101):
            graph.invoke({"n": n})
    not_first = rule("return run.state['n'] > 0")
    assert "Checked 100 runs." in cli("check", "--invariants", not_first).out
    assert "Checked 101 runs." in cli("check", "--invariants", not_first, "--last", 500, expect=1).out


def test_the_service_comes_from_the_flag_or_the_variable(rule, monkeypatch):
    for n, service in enumerate(("bad", "good")):
        monkeypatch.setenv("OTEL_SERVICE_NAME", service)
        with recording():
            chain(a=writes(n=n)).invoke({})
    monkeypatch.setenv("OTEL_AGENTS_INVARIANTS", str(rule("return run.state['n'] > 0")))
    assert "Checked 1 run of good." in cli("check").out
    cli("check", "--service", "bad", expect=1)
    assert "Checked 2 runs." in cli("check", "--service", "", expect=1).out
    assert "no runs of the service 'ugly'" in cli("check", "--service", "ugly", expect=3).out


@pytest.mark.parametrize(
    ("body", "options", "code", "words"),
    [
        ("print('noise'); return True", "", 0, "held in 2"),
        ("return run.state['value'] == 'secret'", "", 3, "unknown in 2"),
        ("return run.state['typo']", "", 3, "error in 2"),
        ("return True", "graph='another'", 3, "applied to no run"),
        ("return run.state['n'] > 0 and run.state['value'] == 1", "", 1, "violated in 1, unknown in 1"),
    ],
)
def test_exit_codes(rule, body, options, code, words):
    with recording(redact=["value"]):
        for n in range(2):
            chain(a=writes(value="secret")).invoke({"n": n})
    path = rule(body, options)
    assert words in cli("check", "--invariants", path, expect=code).out
    assert len(cli("check", "--invariants", path, "--json", expect=code).json["runs"]) == 2


def test_bad_usage():
    assert "needs rules" in refused("check")
    assert "no such file" in refused("check", "--invariants", "absent.py")
    assert "there is no store" in refused("check", "--invariants", FIBER_CUT_RULES)
    assert "not both" in refused("check", "last", "--since", "1h", "--invariants", FIBER_CUT_RULES)


def test_a_run_whose_graph_is_not_known_is_no_pass(order, rule, tmp_path):
    spans = [span for span in spans_of(order) if span is not spans_of(order)[-1]]
    path = save(tmp_path / "t.json", with_spans(order, spans))
    always = rule("return True", "graph='order', before='approve'")
    assert (
        "incomplete: the run's own span is missing"
        in cli("check", "--invariants", always, "--from", path, expect=3).out
    )


def test_a_trace_id_stands_for_all_its_runs(traced, tmp_path):
    with traced.provider.get_tracer("app").start_as_current_span("request") as request:
        play("overcommit", "healthy")
    path, trace_id = save(tmp_path / "t.json", as_document(traced.spans)), f"{request.context.trace_id:032x}"
    assert "Checked 2 runs." in cli("check", trace_id, "--invariants", FIBER_CUT_RULES, "--from", path, expect=1).out
