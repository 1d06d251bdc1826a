"""Where telemetry goes, over real OTLP, and what happens when it cannot get there."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest
from langgraph.graph import START
from langgraph.types import Send
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

import otel_agents
from tests.support.graphs import builder, chain, writes
from tests.support.internals import LIMITS, failure_counts, set_export_clock, set_limits
from tests.support.processes import COUNTER_APP, cli, python, write_script
from tests.support.receivers import GrpcReceiver, HttpAnswer, HttpReceiver, free_port

VIOLATING = """
    import otel_agents
    otel_agents.instrument(invariants=[otel_agents.invariant(lambda run: run.state["n"] < 2, name="small")])
    graph.invoke({"n": 1})
"""


def setenv(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def run_spans(receiver):
    return [span for span in receiver.spans if span.attributes["otel_agents.kind"] == "run"]


@pytest.mark.parametrize(
    ("kind", "ending"),
    [(HttpReceiver, ""), (GrpcReceiver, ""), (HttpReceiver, "import os; os._exit(not otel_agents.flush())")],
)
def test_a_tagged_trace_and_its_metrics_arrive_before_the_process_ends(tmp_path, kind, ending):
    with kind() as receiver:
        script = write_script(tmp_path, COUNTER_APP, VIOLATING, ending)
        done = python(script, cwd=tmp_path, env={**receiver.env, "OTEL_SERVICE_NAME": "shop"})
    assert (done.returncode, done.stderr) == (0, "")
    (run,) = run_spans(receiver)
    assert (run.service, run.attributes["otel_agents.violated"], run.attributes["otel_agents.violations"]) == (
        "shop",
        True,
        ("small",),
    )
    assert sorted(span.name for span in receiver.spans) == ["invariant small", "invoke_workflow counter", "node add"]
    assert receiver.total("otel_agents.invariant.violations") == 1
    assert not (tmp_path / ".otel-agents").exists()


def test_a_violations_exemplar_is_still_in_the_last_export(tmp_path):
    with HttpReceiver() as receiver:
        python(write_script(tmp_path, COUNTER_APP, VIOLATING, "otel_agents.flush()"), cwd=tmp_path, env=receiver.env)
    assert len(receiver.metrics) >= 2
    last = receiver.metrics[-1].resource_metrics[0].scope_metrics[0].metrics
    (point,) = next(metric for metric in last if metric.name == "otel_agents.invariant.violations").sum.data_points
    assert [exemplar.trace_id.hex() for exemplar in point.exemplars] == [receiver.spans[0].trace_id]


def test_a_violation_is_counted_at_once_and_under_the_name_of_the_apps_service(monkeypatch):
    with HttpReceiver() as receiver:
        setenv(monkeypatch, {**receiver.env, "OTEL_METRIC_EXPORT_INTERVAL": "3600000"})
        provider = TracerProvider(resource=Resource({"service.name": "shop"}), shutdown_on_exit=False)
        otel_agents.instrument(tracer_provider=provider, invariants=[otel_agents.invariant(lambda run: False)])
        chain(a=writes()).invoke({})
        while not receiver.metrics:
            time.sleep(0.01)
        assert receiver.total("otel_agents.invariant.violations") == 1
        otel_agents.uninstrument()
    resource = {each.key: each.value for each in receiver.metrics[0].resource_metrics[0].resource.attributes}
    assert (resource["service.name"].string_value, "service.instance.id" in resource) == ("shop", True)


def test_metrics_go_out_at_each_interval_without_a_flush(monkeypatch):
    with HttpReceiver() as receiver:
        setenv(monkeypatch, {**receiver.env, "OTEL_METRIC_EXPORT_INTERVAL": "20"})
        otel_agents.instrument()
        for runs in (1, 2):
            chain(a=writes()).invoke({})
            while not (receiver.metrics and receiver.total("otel_agents.runs") == runs):
                time.sleep(0.01)
        otel_agents.uninstrument()


def test_threads_run_only_from_the_first_run_until_uninstrument(tmp_path):
    app = """
        import threading, otel_agents
        otel_agents.instrument()
        print(threading.active_count())
        graph.invoke({"n": 1})
        otel_agents.uninstrument()
        [thread.join(60) for thread in threading.enumerate() if thread.daemon]
        print(threading.active_count())
    """
    with HttpReceiver() as receiver:
        done = python(write_script(tmp_path, COUNTER_APP, app), cwd=tmp_path, env=receiver.env)
    assert (done.stdout, done.stderr) == ("1\n1\n", "")


@pytest.fixture
def only_flush_retries(monkeypatch):
    set_limits(monkeypatch, first_retry_delay=3600, longest_retry_delay=3600)


@pytest.mark.usefixtures("only_flush_retries")
@pytest.mark.parametrize(("failed_flushes", "arrived", "lost"), [(3, 4, 0), (30, 2, 2)])
def test_spans_outlast_an_outage_but_are_not_tried_for_ever(monkeypatch, failed_flushes, arrived, lost):
    with HttpReceiver(status=503) as receiver:
        setenv(monkeypatch, {**receiver.env, "OTEL_BSP_SCHEDULE_DELAY": "3600000", "OTEL_METRICS_EXPORTER": "none"})
        otel_agents.instrument()
        chain(a=writes()).invoke({})
        assert not any(otel_agents.flush() for _ in range(failed_flushes))
        receiver.status = 200
        chain(b=writes()).invoke({})
        assert otel_agents.flush()
        otel_agents.uninstrument()
    assert (len(receiver.spans), failure_counts()["spans"]) == (arrived, lost)


@pytest.mark.usefixtures("only_flush_retries")
def test_under_steady_traffic_a_lasting_outage_is_counted_within_minutes(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    set_export_clock(monkeypatch, clock)
    with HttpReceiver(status=503) as receiver:
        setenv(monkeypatch, {**receiver.env, "OTEL_BSP_SCHEDULE_DELAY": "3600000", "OTEL_METRICS_EXPORTER": "none"})
        otel_agents.instrument()
        for minute in range(15):
            clock.now = 60 * minute
            chain(a=writes()).invoke({})
            assert not otel_agents.flush()
        lost = failure_counts()["spans"]
        receiver.status = 200
        otel_agents.flush()
    assert (lost, len(receiver.spans)) == (2 * 5, 2 * 10)


@pytest.mark.usefixtures("only_flush_retries")
def test_a_batch_that_always_fails_does_not_hold_up_later_ones(monkeypatch):
    with HttpReceiver() as receiver:
        receiver.script["traces"] = [HttpAnswer(503), HttpAnswer(), HttpAnswer(503)]
        setenv(monkeypatch, {**receiver.env, "OTEL_BSP_SCHEDULE_DELAY": "3600000"})
        otel_agents.instrument()
        for name in "ab":
            chain(**{name: writes()}).invoke({})
            assert not otel_agents.flush()
        assert [span.name for span in receiver.spans if span.name.startswith("node")] == ["node b"]
        otel_agents.uninstrument()


def test_the_standard_variables_for_headers_and_compression_apply(monkeypatch):
    with HttpReceiver() as receiver:
        setenv(
            monkeypatch,
            {**receiver.env, "OTEL_EXPORTER_OTLP_HEADERS": "x-team=noc", "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"},
        )
        otel_agents.instrument()
        chain(a=writes()).invoke({})
        assert otel_agents.flush()
        otel_agents.uninstrument()
    assert {(headers["x-team"], headers["Content-Encoding"]) for headers in receiver.headers} == {("noc", "gzip")}


def test_large_state_and_a_wide_fan_out_fit_through_grpcs_default_limit(monkeypatch):
    def rewrite(index):
        return lambda state: {"value": {f"doc{n}": f"{index}中" + "x" * 10_000 for n in range(2000)}}

    wide = builder([(START, "split")], split=writes(), work=lambda job: {"log": [job["text"]]})
    wide.add_conditional_edges("split", lambda state: [Send("work", {"text": f"{n} " * 2000}) for n in range(1000)])
    with GrpcReceiver() as receiver:
        setenv(monkeypatch, receiver.env)
        otel_agents.instrument()
        chain(**{f"n{index}": rewrite(index) for index in range(50)}).invoke({}, {"recursion_limit": 60})
        wide.compile().invoke({})
        assert otel_agents.flush(120)
        otel_agents.uninstrument()
    large, fanned = receiver.runs()
    assert (large.complete, len(large.steps), fanned.complete, len(fanned.visits("work"))) == (True, 50, True, 1000)
    with pytest.raises(otel_agents.UnknownValue, match="cut"):
        large.state["value"]["doc1999"]


def test_an_app_that_sets_its_providers_afterwards_keeps_them_and_gets_our_telemetry(tmp_path):
    script = write_script(
        tmp_path,
        COUNTER_APP,
        """
        import otel_agents
        otel_agents.instrument()

        from opentelemetry import metrics, trace
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
        trace.set_tracer_provider(provider)
        metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter())]))
        assert trace.get_tracer_provider() is provider
        graph.invoke({"n": 1})
        """,
    )
    done = python(script, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "invoke_workflow counter" in done.stdout
    assert "otel_agents.runs" in done.stdout
    assert not (tmp_path / ".otel-agents").exists()


@pytest.mark.parametrize("fault", ["down", "refusing", "no folder", "disk full"])
def test_a_broken_destination_is_logged_once_and_counted(monkeypatch, tmp_path, caplog, fault):
    with HttpReceiver(status=400) as receiver:
        (tmp_path / "file").touch()
        (tmp_path / "full").mkdir()
        (tmp_path / "full" / ".gitignore").symlink_to(tmp_path / "file" / "below")
        (tmp_path / "full" / "traces.db").symlink_to("/dev/full")
        variables = {
            "down": {
                "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
                "OTEL_EXPORTER_OTLP_TIMEOUT": "0.2",
            },
            "refusing": receiver.env,
            "no folder": {"OTEL_AGENTS_STORE": str(tmp_path / "file" / "store")},
            "disk full": {"OTEL_AGENTS_STORE": str(tmp_path / "full")},
        }
        setenv(monkeypatch, {**variables[fault], "OTEL_METRICS_EXPORTER": "none"})
        otel_agents.instrument()
        for _ in range(2):
            assert chain(a=writes(n=1)).invoke({})["n"] == 1
            assert not otel_agents.flush()
        otel_agents.uninstrument()
    (record,) = [record for record in caplog.records if not record.name.startswith("urllib3")]
    assert "cannot export spans to" in record.message
    assert failure_counts()["spans"] == 4


def test_a_collector_that_hangs_does_not_hold_the_process(tmp_path):
    # It would answer long after the subprocess is given up on, so only our own time limit can end the wait.
    with HttpReceiver(delay=600) as receiver:
        env = {**receiver.env, "OTEL_EXPORTER_OTLP_TIMEOUT": "600", "OTEL_AGENTS_EXIT_TIMEOUT": "0.3"}
        done = python(write_script(tmp_path, COUNTER_APP, VIOLATING), cwd=tmp_path, env=env)
    assert done.returncode == 0
    assert ["gave up on OTLP over HTTP" in line for line in done.stderr.splitlines()] == [True]


def test_spans_that_must_be_dropped_are_counted_and_the_run_reads_as_incomplete(monkeypatch):
    with HttpReceiver() as receiver:
        setenv(monkeypatch, {**receiver.env, "OTEL_BSP_MAX_QUEUE_SIZE": "3", "OTEL_BSP_SCHEDULE_DELAY": "600000"})
        otel_agents.instrument()
        chain(**{f"n{index}": writes(n=index) for index in range(5)}).invoke({})
        assert not otel_agents.flush()
        assert otel_agents.flush()
        otel_agents.uninstrument()
    assert receiver.total("otel_agents.internal_errors") == 3
    assert [run.complete for run in receiver.runs()] == [False]


def test_forked_workers_each_store_their_own_runs_once(tmp_path):
    script = write_script(
        tmp_path,
        COUNTER_APP,
        """
        import multiprocessing, otel_agents
        otel_agents.instrument()
        graph.invoke({"n": 0}, {"configurable": {"thread_id": "parent"}})
        fork = multiprocessing.get_context("fork")
        configs = [{"configurable": {"thread_id": name}} for name in "ab"]
        workers = [fork.Process(target=graph.invoke, args=({"n": 0}, config)) for config in configs]
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
        """,
    )
    assert python(script, cwd=tmp_path).returncode == 0
    assert sorted(run["thread_id"] for run in json.loads(cli("runs", "--json", cwd=tmp_path).stdout)) == [
        "a",
        "b",
        "parent",
    ]


@pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
def test_a_forked_worker_makes_a_connection_of_its_own(tmp_path, kind):
    forking = """
        import multiprocessing
        assert otel_agents.flush()
        worker = multiprocessing.get_context("fork").Process(target=graph.invoke, args=({"n": 0},))
        worker.start(), worker.join()
        graph.invoke({"n": 0})
        print(worker.exitcode, otel_agents.flush())
    """
    with kind() as receiver:
        env = {**receiver.env, "OTEL_AGENTS_EXIT_TIMEOUT": "60"}
        done = python(write_script(tmp_path, COUNTER_APP, VIOLATING, forking), cwd=tmp_path, env=env)
    assert (done.stdout, len(run_spans(receiver))) == ("0 True\n", 3)


def test_forked_workers_do_not_report_their_parents_counts_again(tmp_path):
    forking = """
        import multiprocessing
        worker = multiprocessing.get_context("fork").Process(target=graph.invoke, args=({"n": 0},))
        worker.start(), worker.join()
    """
    with HttpReceiver() as receiver:
        python(write_script(tmp_path, COUNTER_APP, VIOLATING, forking), cwd=tmp_path, env=receiver.env)
    parent = receiver.metrics[-1]
    child = next(e for e in receiver.metrics if e.resource_metrics[0].resource != parent.resource_metrics[0].resource)
    assert (b"invariant.violations" in child.SerializeToString(), receiver.total("otel_agents.runs")) == (False, 1)


def test_a_forked_worker_that_makes_no_run_sends_no_metrics(tmp_path):
    forking = """
        import multiprocessing, time
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(0.3,))
        graph.invoke({"n": 0})
        worker.start(), worker.join()
    """
    deltas = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta", "OTEL_METRIC_EXPORT_INTERVAL": "100"}
    with HttpReceiver() as receiver:
        python(write_script(tmp_path, COUNTER_APP, VIOLATING, forking), cwd=tmp_path, env={**receiver.env, **deltas})
    assert sum(receiver.total("otel_agents.runs", export) for export in range(len(receiver.metrics))) == 2


def test_a_forked_child_is_left_no_thread_and_prints_nothing(tmp_path):
    forking = """
        import gc, os, threading, time, warnings
        warnings.filterwarnings("ignore", ".*multi-threaded")  # Python's own, from 3.12 on
        otel_agents.uninstrument()
        otel_agents.instrument()
        graph.invoke({"n": 0})
        time.sleep(0.2), gc.collect()  # the first session's reader is gone, and the second's is running
        if not os.fork():
            os._exit(threading.active_count())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    with HttpReceiver() as receiver:
        done = python(write_script(tmp_path, COUNTER_APP, VIOLATING, forking), cwd=tmp_path, env=receiver.env)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_a_flush_waits_for_deltas_that_the_reader_is_just_collecting(monkeypatch):
    collecting, receive = threading.Event(), PeriodicExportingMetricReader._receive_metrics

    def slowly(*arguments, **options):
        collecting.set()
        time.sleep(0.3)
        receive(*arguments, **options)

    monkeypatch.setattr(PeriodicExportingMetricReader, "_receive_metrics", slowly)
    deltas = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta", "OTEL_METRIC_EXPORT_INTERVAL": "200"}
    with HttpReceiver() as receiver:
        setenv(monkeypatch, {**receiver.env, **deltas})
        otel_agents.instrument()
        chain(a=writes()).invoke({})
        collecting.wait()
        otel_agents.uninstrument()
    assert sum(receiver.total("otel_agents.runs", export) for export in range(len(receiver.metrics))) == 1


def test_metrics_that_cannot_be_set_up_are_reported_at_once_and_only_once(monkeypatch, caplog):
    variables = {"OTEL_METRICS_EXEMPLAR_FILTER": "sometimes", "OTEL_METRIC_EXPORT_INTERVAL": "10"}
    with HttpReceiver() as receiver:
        setenv(monkeypatch, {**receiver.env, **variables})
        otel_agents.instrument()
        assert "cannot export metrics" in caplog.text
        chain(a=writes()).invoke({})
        time.sleep(0.1)
        otel_agents.uninstrument()
    assert (len(caplog.records), len(receiver.spans)) == (1, 2)


def test_a_fork_during_an_export_leaves_the_child_no_held_lock(tmp_path):
    slow = "import __main__, time\n__main__.importing.set()\ntime.sleep(0.2)"
    write_script(tmp_path, slow, name="slow_to_import.py")
    forking = f"""
        import multiprocessing, threading, zlib, otel_agents
        from unittest import mock

        mock.patch({LIMITS["fork_wait"]!r}, 100).start()
        # The export compresses what it writes to the store.
        importing, compress = threading.Event(), zlib.compress
        zlib.compress = lambda *arguments: __import__("slow_to_import") and compress(*arguments)
        otel_agents.instrument()
        graph.invoke(dict(n=0))
        importing.wait()
        child = multiprocessing.get_context("fork").Process(target=__import__, args=("slow_to_import",), daemon=True)
        child.start(), child.join(30)
        print(child.exitcode)
    """
    assert python(write_script(tmp_path, COUNTER_APP, forking), cwd=tmp_path).stdout == "0\n"


def test_a_fork_during_a_collection_of_metrics_leaves_the_child_no_held_lock(tmp_path):
    forking = f"""
        import os, threading, time, otel_agents
        from unittest import mock
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        mock.patch({LIMITS["fork_wait"]!r}, 100).start()
        collecting, held = threading.Event(), threading.Lock()

        def slowly(*arguments, **options):
            with held:
                collecting.set()
                time.sleep(0.3)

        PeriodicExportingMetricReader._receive_metrics = slowly
        otel_agents.instrument()
        graph.invoke(dict(n=0))
        collecting.wait()
        if not os.fork():
            os._exit(held.locked())
        print(os.wait()[1])
    """
    with HttpReceiver() as receiver:
        variables = {**receiver.env, "OTEL_METRIC_EXPORT_INTERVAL": "200"}
        assert python(write_script(tmp_path, COUNTER_APP, forking), cwd=tmp_path, env=variables).stdout == "0\n"


def test_no_flush_succeeds_once_metrics_have_found_no_thread(monkeypatch, caplog):
    def out_of_threads(thread):
        raise RuntimeError("can't start new thread")

    with HttpReceiver() as receiver:
        setenv(monkeypatch, {**receiver.env, "OTEL_TRACES_EXPORTER": "none"})
        otel_agents.instrument()
        with monkeypatch.context() as patched:
            patched.setattr(threading.Thread, "start", out_of_threads)
            chain(a=writes()).invoke({})
        assert [otel_agents.flush(), otel_agents.flush(), receiver.metrics] == [False, False, []]
    assert "can't start new thread" in caplog.text


def test_sigterm_under_run_delivers_finished_and_unfinished_runs(tmp_path):
    waiting = """
        import time
        graph.invoke({"n": 1})
        slow = StateGraph(State).add_node("wait", lambda state: print("ready", flush=True) or time.sleep(100))
        slow.add_edge(START, "wait").compile(name="slow").invoke({"n": 0})
    """
    script = write_script(tmp_path, COUNTER_APP, waiting)
    with HttpReceiver() as receiver:
        command = [sys.executable, "-m", "otel_agents", "run", str(script)]
        with subprocess.Popen(command, env={**os.environ, **receiver.env}, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"ready\n"
            process.terminate()
            assert process.wait() == -signal.SIGTERM
    assert [span.attributes["otel_agents.outcome"] for span in run_spans(receiver)] == ["ok", "cancelled"]


def test_a_resume_in_a_new_process_leads_to_the_first_run_and_rules_see_both(tmp_path):
    script = write_script(
        tmp_path,
        COUNTER_APP,
        """
        import sys, otel_agents
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.types import Command, interrupt
        from otel_agents.invariants import precedes

        otel_agents.instrument(invariants=[precedes("add", "ask", name="right"), precedes("ask", "add", name="wrong")])
        builder.add_node("ask", lambda state: {"n": interrupt("n?")}).add_edge("add", "ask")
        with SqliteSaver.from_conn_string("threads.db") as saver:
            given = Command(resume=5) if sys.argv[1:] else {"n": 0}
            builder.compile(saver).invoke(given, {"configurable": {"thread_id": "t"}})
        """,
    )
    with HttpReceiver() as receiver:
        python(script, cwd=tmp_path, env=receiver.env)
        python(script, "resume", cwd=tmp_path, env=receiver.env)
    first, second = (span.attributes for span in run_spans(receiver))
    assert second["otel_agents.checkpoint.start_id"] == first["otel_agents.checkpoint.end_id"]
    verdicts = receiver.runs()[-1].verdicts
    assert {verdict.invariant: verdict.verdict for verdict in verdicts} == {"right": "held", "wrong": "violated"}


def test_message_text_is_kept_in_the_local_store(tmp_path):
    from langgraph.graph import MessagesState

    otel_agents.instrument()
    chain(MessagesState, reply=writes(messages=[("ai", "a private answer")])).invoke({"messages": []})
    assert otel_agents.flush()
    assert "a private answer" in cli("show", "last", "--json", cwd=tmp_path).stdout


def test_off_means_off(monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_AGENTS_DISABLED", "1")
    otel_agents.instrument(
        invariants=[otel_agents.invariant(lambda run: False, before="a", enforce=True)], disabled=False
    )
    assert chain(a=writes(n=1)).invoke({})["n"] == 1
    assert otel_agents.flush()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("variable", "value", "problem"),
    [
        ("CAPTURE", "shapes", "OTEL_AGENTS_CAPTURE.*'values' or 'shape'"),
        ("REDACT", "a..b", "OTEL_AGENTS_REDACT.*empty part"),
        ("IGNORE_HAZARDS", "lost_updat", "the kinds are lost_update"),
        ("INVARIANTS", "missing.py", "cannot load missing.py: no such file"),
    ],
)
def test_a_bad_setting_is_refused_by_name(monkeypatch, variable, value, problem):
    monkeypatch.setenv(f"OTEL_AGENTS_{variable}", value)
    with pytest.raises(ValueError, match=problem):
        otel_agents.instrument()


def test_a_second_call_keeps_what_the_first_one_set(traced):
    traced.instrument(otel_agents.invariant(lambda run: False, name="kept"), redact=["value"])
    otel_agents.instrument(ignore_hazards=["dropped_write"])
    chain(a=writes(value="hidden")).invoke({})
    assert (traced.verdicts(), b"hidden" in traced.otlp()) == ([("kept", "violated")], False)
