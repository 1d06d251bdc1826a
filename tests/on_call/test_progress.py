"""Runs that hang, or whose process is killed."""

import asyncio
import contextlib
import contextvars
import json
import time
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langgraph.func import entrypoint, task
from langgraph.graph import START
from langgraph.types import RetryPolicy, Send

import otel_agents
from tests.gates.support import Clerk, every_shape
from tests.on_call.support import Hang, listed, on, says, started
from tests.provenance.support import Says
from tests.reading.support import recording
from tests.reading.tempo import Tempo
from tests.support.commands import cli, refused
from tests.support.graphs import builder, chain, parallel, writes
from tests.support.otlp import as_document, save, spans_of, with_spans
from tests.support.tracing import Traced
from tests.support.waiting import eventually

SECRET = "hunter2hunter2"


def where(*filters):
    assert otel_agents.flush()
    return [(run["graph"], run["thread_id"], run["outcome"], run["progress"]["place"]) for run in listed(*filters)]


def later(seconds):
    return mock.patch("time.time_ns", lambda real=time.time_ns: real() + int(seconds * 1e9))


@pytest.mark.parametrize("before", [{}, {"plan": writes(n=1)}], ids=["in step 1", "in step 2"])
def test_a_hung_run_shows_its_graph_thread_input_and_node_until_it_ends(before):
    hang = Hang()
    with recording():
        with hang.during(chain(name="order", **before, vendor=hang.wait).invoke, {"value": "refund"}, on("cust-7")):
            assert where("--thread", "cust-7") == [("order", "cust-7", "running", "vendor")]
            shown = cli("show", "last", "--json").json
            assert (shown["input"], shown["complete"]) == ({"value": "refund"}, False)
            assert shown["trajectory"] == [[name] for name in (*before, "vendor")]
            assert "in vendor for" in cli("runs").out and "in vendor for" in cli("show", "last").out
        assert otel_agents.flush()
    (run,) = listed()
    assert (run["outcome"], "progress" in run, cli("show", "last", "--json").json["complete"]) == ("ok", False, True)


def test_it_is_reported_with_no_flush_and_the_wait_goes_on_growing():
    hang = Hang()
    with recording(progress_after=0.01), hang.during(chain(vendor=hang.wait).invoke, {}):
        eventually(lambda: "in vendor" in cli("runs", expect=None).out)
        with later(10):
            assert listed()[0]["progress"]["seconds"] > 10


@every_shape
def test_the_place_goes_down_to_the_call(shape):
    hang = Hang()
    with recording(), hang.during(shape([hang.tool], [[("vendor", {"order": "41"})]]).invoke, says("Where?"), on("t")):
        ((_, _, outcome, place),) = where()
        assert outcome == "running" and place.endswith("tool vendor")
        text = cli("thread", "t").out
        assert "Where?" in text and "calls vendor(" in text and "running" in text
        assert "This run has not ended" in cli("report", "last", "-o", "-").out


def test_a_model_that_does_not_answer_in_an_async_run():
    hang = Hang()
    app = create_agent(Says(reply=lambda _: hang.wait() or "late"), [], name="clerk")
    with recording(), hang.during(lambda: asyncio.run(app.ainvoke(says("Hello")))):
        assert where() == [("clerk", None, "running", "model › model Says")]


def test_of_parallel_nodes_it_names_the_one_that_is_not_done():
    hang = Hang()
    with recording(), hang.during(parallel(quick=writes(n=1), slow=hang.wait).invoke, {}):
        eventually(lambda: where()[0][3] == "slow")


def test_a_task_and_a_plain_pipeline():
    hang, other = Hang(), Hang()
    fetch = task(hang.wait, name="fetch")

    def plain():
        with otel_agents.pipeline("report", thread_id="p"):
            otel_agents.traceable(other.wait, name="reader")({"topic": "bikes"})

    with recording(), hang.during(entrypoint()(lambda n: fetch(n).result()).invoke, 1, on("e")), other.during(plain):
        assert [each[1:] for each in where()] == [("p", "running", "reader"), ("e", "running", "fetch")]


def test_a_step_wider_than_a_span_has_room_for():
    hang = Hang()
    made = builder([], work=lambda sent: hang.wait() if sent["n"] == 299 else None)
    made.add_conditional_edges(START, lambda state: [Send("work", {"n": n}) for n in range(300)])
    with recording(), hang.during(made.compile().invoke, {}):
        assert where()[0][2:] == ("running", "work")
        assert "running" in cli("show", "last").out


def test_a_stream_that_is_read_slowly_has_waited_only_since_its_last_node(traced):
    stream = chain(a=writes(n=1), b=writes(n=2), c=writes(n=3)).stream({}, stream_mode="tasks")
    for _ in stream:
        assert otel_agents.flush()
    for report in traced.reports:
        ended = [span.end_time for span in traced.of_kind("node") if span.end_time < report.end_time]
        assert report.attributes["otel_agents.progress.since"] >= max(ended, default=0)
    assert len(traced.reports) >= 3


def test_a_node_that_waits_to_be_retried():
    hang, answers = Hang(), iter([ConnectionError("reset")])

    def vendor(state):
        for error in answers:
            raise error

    retry = {"retry_policy": RetryPolicy(initial_interval=0, jitter=False, retry_on=lambda _: hang.wait() or True)}
    with recording(), hang.during(chain(vendor=(vendor, retry)).invoke, {}):
        assert where()[0][3] == "vendor › waiting to retry"


def test_a_subgraph_that_hangs_after_its_caller_has_ended():
    hang = Hang()
    inner = chain(name="inner", vendor=hang.wait)

    def start(state):
        stack.enter_context(hang.during(contextvars.copy_context().run, inner.invoke, {}))

    with recording(), contextlib.ExitStack() as stack:
        chain(name="outer", start=start).invoke({})
        eventually(
            lambda: otel_agents.flush() and [run["graph"] for run in listed("--outcome", "running")] == ["inner"]
        )
    assert [run["graph"] for run in listed()] == ["outer"]


def test_a_quick_run_sends_no_report(traced):
    traced.instrument(progress_after=3600)
    chain(a=writes(n=1)).invoke({})
    assert otel_agents.flush() and traced.spans and not traced.reports


def test_a_flush_with_no_time_left_starts_no_report(traced):
    hang = Hang()
    traced.instrument(progress_after=3600)
    with hang.during(chain(a=hang.wait).invoke, {}):
        otel_agents.flush(0)
        assert not traced.reports
        assert otel_agents.flush() and traced.reports


def test_reports_can_be_turned_off(traced):
    hang = Hang()
    traced.instrument(progress_after=0)
    with hang.during(chain(a=hang.wait).invoke, {}):
        assert otel_agents.flush() and not traced.reports


@pytest.mark.parametrize("setting", [{"progress_after": -1}, {"stuck_after": 0}, {"progress_after": "nan"}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        otel_agents.instrument(**setting)


def test_a_run_counts_as_stuck_until_it_moves_on(traced):
    first, second = Hang(), Hang()
    traced.instrument(progress_after=0.01, stuck_after=0.05)
    graph = chain(name="order", vendor=first.wait, bank=second.wait)

    def stuck():
        return [traced.count("stuck_runs", graph="order", **{"progress.place": it}) for it in ("vendor", "bank")]

    with first.during(graph.invoke, {}), contextlib.closing(second):
        eventually(lambda: stuck() == [1, 0])
        first.close()
        eventually(lambda: stuck() == [0, 1])
    assert stuck() == [0, 0]


def test_a_run_that_is_only_slow_is_not_stuck(traced):
    hang = Hang()
    with hang.during(chain(a=hang.wait).invoke, {}):
        assert otel_agents.flush()
    assert [span.attributes["otel_agents.progress.stuck"] for span in traced.reports][-1:] == [False]
    assert not traced.points("otel_agents.stuck_runs")


def test_a_killed_process_reads_as_dead_where_it_was():
    with started("-m", "tests.on_call.hanging_app", 120) as process:
        try:
            assert process.stdout.readline() == "waiting\n"
            eventually(lambda: "tool vendor" in cli("runs", expect=None).out)
            assert [run["thread_id"] for run in listed("--outcome", "running")] == ["cust-7"]
        finally:
            process.kill()
        eventually(lambda: listed("--outcome", "dead"))  # before it is reaped, too
    cli("export", "-o", "all.json")
    for source in ((), ("--from", "all.json")):
        (run,) = listed(*source)
        place = "tools › tool delegate › clerk › tools › tool vendor"
        assert (run["outcome"], run["progress"]["place"]) == ("dead", place)
        assert not listed("--outcome", "running", *source)
        assert "its process is gone" in cli("show", "last", *source).out
        (found,) = cli("findings", "--json", *source).json
        assert (found["kind"], found["name"], found["place"]) == ("error", "dead", place)
    assert [run.outcome for run in otel_agents.load_runs()] == ["dead"]
    assert "Where is order 41?" in cli("thread", "cust-7").out


@pytest.fixture
def hung(traced):
    """What was exported of a run by the time that it hung, as a document."""
    hang = Hang()
    with hang.during(chain(name="order", plan=writes(n=1), vendor=hang.wait).invoke, {"value": 1}, on("cust-7")):
        assert otel_agents.flush()
        return as_document([*traced.spans, *traced.reports])


def test_a_run_that_is_not_heard_from_reads_as_silent(hung, tmp_path):
    tempo = Tempo(hung)
    tempo.cutoff = 0
    for location in (save(tmp_path / "hung.json", hung), tempo.url):
        source = "--thread", "cust-7", "--from", location
        assert [run["outcome"] for run in listed(*source)] == ["running"]
        with later(45):
            assert [run["outcome"] for run in listed("--outcome", "silent", *source)] == ["silent"]
            assert "dead, frozen or cut off" in cli("show", "last", "--from", location).out
    tempo.close()


def test_no_rule_holds_of_a_run_that_has_not_ended(hung, tmp_path):
    (tmp_path / "rules.py").write_text("import otel_agents\nfine = otel_agents.invariant(lambda run: True, name='f')")
    result = cli("check", "--invariants", "rules.py", "--json", "--from", save(tmp_path / "h.json", hung), expect=None)
    assert result.code != 0 and result.json["invariants"]["f"]["held"] == 0


def test_a_damaged_report_is_no_crash(hung, tmp_path):
    odd = [{"stringValue": "x"}, {"intValue": "-1"}, {"doubleValue": 1e300}, {"boolValue": True}, {"arrayValue": {}}]

    @settings(max_examples=60)
    @given(st.data())
    def check(data):
        spans = json.loads(json.dumps(spans_of(hung)))
        holder = data.draw(st.sampled_from([spans[-1], *spans[-1]["events"]]))
        data.draw(st.sampled_from(holder["attributes"]))["value"] = data.draw(st.sampled_from(odd))
        source = "--from", save(tmp_path / "damaged.json", with_spans(hung, spans))
        for command in ("runs", "findings", "show last", "show last --transcript", "report last -o -"):
            assert cli(*command.split(), *source, expect=None).code in (0, 2)

    check()


@pytest.mark.parametrize("capture", ["values", "shape"])
def test_a_report_keeps_what_the_run_would_hide(capture):
    hang, traced = Hang(), Traced().instrument(capture=capture)
    app = create_agent(Clerk(turns=[[("vendor", {"order": "private-41"})]]), [hang.tool])
    graph = chain(agent=lambda state: app.invoke(says("private words")) and None)
    with hang.during(graph.invoke, {"value": {"password": SECRET}, "other": f"it is {SECRET}", "log": ["plain"]}):
        assert otel_agents.flush()
    sent = json.dumps(as_document(traced.reports))
    assert "tool vendor" in sent and SECRET not in sent and "private" not in sent
    assert ("plain" in sent) == (capture == "values")


def test_an_unknown_outcome_lists_the_new_ones():
    assert "silent, dead, stuck" in refused("runs", "--outcome", "hung")
