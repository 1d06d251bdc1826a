"""What the export does with each answer that an OTLP receiver can give."""

import contextlib
import email.utils
import itertools
import time

import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import otel_agents
from tests.support.graphs import chain, writes
from tests.support.internals import failure_counts, set_limits
from tests.support.processes import COUNTER_APP, python, write_script
from tests.support.receivers import GrpcAnswer, GrpcReceiver, HttpAnswer, HttpReceiver, free_port

PROTOBUF = {"Content-Type": "application/x-protobuf"}
JSON = {"Content-Type": "application/json"}
SIGNALS = pytest.mark.parametrize("signal", ["traces", "metrics"])
TRANSPORTS = pytest.mark.parametrize("transport", ["http", "grpc"])
# Seconds. No flush here needs them, unless the machine is busy.
PATIENT = 60


@pytest.fixture
def answering(monkeypatch):
    """Starts tracing to a receiver that first gives these answers. Only a flush or a retry exports."""
    set_limits(monkeypatch, first_retry_delay=0.02)
    with contextlib.ExitStack() as stack:

        def start(signal, *answers, **variables):
            receiver = stack.enter_context(GrpcReceiver() if isinstance(answers[0], GrpcAnswer) else HttpReceiver())
            receiver.script[signal] += answers
            never = dict.fromkeys(["OTEL_BSP_SCHEDULE_DELAY", "OTEL_METRIC_EXPORT_INTERVAL"], "3600000")
            for name, value in {**receiver.env, **never, **variables}.items():
                monkeypatch.setenv(name, value.format(url=receiver.url))
            otel_agents.instrument()
            stack.callback(otel_agents.uninstrument)
            return receiver

        yield start


def run_and_flush(timeout=PATIENT):
    """A run makes two spans."""
    chain(a=writes()).invoke({})
    return otel_agents.flush(timeout)


def warnings(caplog):
    return [record.message for record in caplog.records if record.name == "otel_agents"]


def wait_for(seconds, transport, *, own_trailer=False):
    if transport == "http":
        return HttpAnswer(429, {"Retry-After": str(seconds)})
    info, status = RetryInfo(), Status(code=8)
    info.retry_delay.FromSeconds(seconds)
    status.details.add().Pack(info)
    key, value = ("google.rpc.retryinfo-bin", info) if own_trailer else ("grpc-status-details-bin", status)
    return GrpcAnswer("RESOURCE_EXHAUSTED", ((key, value.SerializeToString()),))


def partial_success(transport, signal, rejected, message):
    if signal == "traces":
        response = ExportTraceServiceResponse(partial_success={"rejected_spans": rejected, "error_message": message})
    else:
        partial = {"rejected_data_points": rejected, "error_message": message}
        response = ExportMetricsServiceResponse(partial_success=partial)
    if transport == "grpc":
        return GrpcAnswer(response=response)
    return HttpAnswer(200, PROTOBUF, response.SerializeToString())


@pytest.mark.parametrize(
    "answer",
    [
        *(HttpAnswer(status, {"Retry-After": "1"}) for status in (400, 401, 404, 408, 413, 500, 501)),
        *map(GrpcAnswer, ["INVALID_ARGUMENT", "UNAUTHENTICATED", "INTERNAL", "RESOURCE_EXHAUSTED", "UNIMPLEMENTED"]),
        *(HttpAnswer(status, {"Location": "/moved/v1/traces"}) for status in (301, 302, 303)),
        HttpAnswer(200, {"Content-Type": "text/html"}, b"<html>Sign in</html>"),
        HttpAnswer(200, {}, b"\n<!-- proxy -->\n<!DOCTYPE html><title>Sign in</title>"),
    ],
    ids=str,
)
def test_a_refusal_or_a_strangers_answer_is_a_loss_and_is_not_retried(answering, caplog, answer):
    receiver = answering("traces", answer)
    assert not run_and_flush()
    assert receiver.total("otel_agents.internal_errors") == 2
    assert otel_agents.flush(PATIENT)
    assert (len(receiver.arrivals["traces"]), len(warnings(caplog))) == (1, 1)


@pytest.mark.parametrize("answer", [HttpAnswer(400), HttpAnswer(500), GrpcAnswer("INVALID_ARGUMENT")], ids=str)
def test_refused_metrics_are_not_retried(answering, answer):
    receiver = answering("metrics", answer)
    assert not run_and_flush()
    assert (len(receiver.arrivals["metrics"]), failure_counts()["metrics"]) == (1, 1)


@pytest.mark.parametrize(
    "answer",
    [
        HttpAnswer(202),
        HttpAnswer(200, JSON, b"{}"),
        HttpAnswer(200, JSON, b'{"partialSuccess": {}, "added": 1}'),
        HttpAnswer(200, {}, b"\n\x00"),
        HttpAnswer(200, JSON, b'{"id": "7", "name": "ingestion-job", "data": {"queued": true}}'),
        HttpAnswer(200, JSON, b'{"partialSuccess": {"rejectedSpans": "0"}}'),
        HttpAnswer(200, JSON, b'{"partialSuccess": true}'),
        *(HttpAnswer(200, JSON, body) for body in (b"[]", b"null", b'"ok"', b'{"cut')),
        HttpAnswer(200, PROTOBUF, b"{}"),
        HttpAnswer(200, PROTOBUF, b"\xff"),
        HttpAnswer(202, {"Content-Type": "text/plain"}, b"Accepted"),
        HttpAnswer(200, {"Content-Type": "text/html"}, b"OK"),
        HttpAnswer(200, {"Content-Length": "100"}, b"{"),
        HttpAnswer(200, {"Content-Encoding": "gzip"}, b"not gzip"),
    ],
    ids=str,
)
def test_other_forms_of_success_are_delivered(answering, caplog, answer):
    receiver = answering("traces", answer)
    assert (run_and_flush(), warnings(caplog), len(receiver.arrivals["traces"])) == (True, [], 1)


@pytest.mark.parametrize(
    "answer",
    [
        HttpAnswer(200, JSON, b'{"id": "7", "partialSuccess": {"rejectedSpans": 1, "errorMessage": "old"}}'),
        HttpAnswer(200, PROTOBUF, b'{"partial_success": {"rejected_spans": "1", "error_message": "old"}}'),
        # The second byte of these is "<" and "{".
        *(partial_success("http", "traces", 1, "old <html>".ljust(size - 4)) for size in b"<{"),
    ],
)
def test_a_rejection_is_read_in_either_format_whatever_the_content_type(answering, caplog, answer):
    answering("traces", answer)
    assert (run_and_flush(), failure_counts()) == (False, {"spans": 1})
    assert ["rejected some spans: old" in each for each in warnings(caplog)] == [True]


def test_a_refusals_reason_is_logged(answering, caplog):
    answering("traces", HttpAnswer(400, PROTOBUF, Status(message="no such tenant").SerializeToString()))
    run_and_flush()
    assert ["HTTP 400 Bad Request: no such tenant" in each for each in warnings(caplog)] == [True]


@SIGNALS
@pytest.mark.parametrize(
    "answer",
    [
        *map(HttpAnswer, [429, 502, 503, 504]),
        *(HttpAnswer(503, {"Retry-After": value}) for value in ("soon", "-5", "inf", "Sat, 01 Jan 2000 00:00:00 GMT")),
        *map(GrpcAnswer, ["CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"]),
        wait_for(0, "grpc"),
    ],
    ids=str,
)
def test_a_passing_failure_is_retried_within_the_flush(answering, caplog, signal, answer):
    receiver = answering(signal, answer)
    assert run_and_flush()
    assert (len(receiver.arrivals[signal]), len(receiver.spans), receiver.total("otel_agents.runs")) == (2, 2, 1)
    assert (warnings(caplog), failure_counts()) == ([], {})


def test_the_delay_doubles_with_each_failure(answering):
    receiver = answering("traces", *[HttpAnswer(503)] * 5)
    assert run_and_flush()
    gaps = [later - earlier for earlier, later in itertools.pairwise(receiver.arrivals["traces"])]
    assert [gap >= 0.8 * 0.02 * 2**index for index, gap in enumerate(gaps)] == [True] * 5


@SIGNALS
@TRANSPORTS
def test_a_flush_waits_out_a_short_delay_that_the_receiver_asks_for(answering, signal, transport):
    receiver = answering(signal, wait_for(1, transport))
    assert run_and_flush()
    first, second = receiver.arrivals[signal]
    assert second - first >= 1


@SIGNALS
@pytest.mark.parametrize(
    "answer",
    [
        wait_for(3000, "http"),
        HttpAnswer(503, {"Retry-After": email.utils.formatdate(time.time() + 86_400, usegmt=True)}),
        wait_for(3000, "grpc"),
        wait_for(3000, "grpc", own_trailer=True),
    ],
    ids=["seconds", "date", "status details", "trailer"],
)
def test_a_long_delay_holds_back_new_data_but_neither_flush_nor_exit(answering, signal, answer):
    # To wait for either limit would run into the test's own.
    receiver = answering(signal, answer, OTEL_AGENTS_EXIT_TIMEOUT="2000")
    assert [run_and_flush(2000), run_and_flush(2000)] == [False, False]
    otel_agents.uninstrument()
    assert (len(receiver.arrivals[signal]), failure_counts()["spans"]) == (1, 4 if signal == "traces" else 0)


@SIGNALS
def test_what_exit_cannot_wait_for_is_logged(answering, caplog, signal):
    answering(signal, wait_for(1000, "http"), OTEL_EXPORTER_OTLP_TIMEOUT="2000", OTEL_AGENTS_EXIT_TIMEOUT="60")
    assert (run_and_flush(), warnings(caplog)) == (False, [])
    otel_agents.uninstrument()
    assert len(warnings(caplog)) == 1


def test_exit_retries_too(tmp_path):
    app = "import otel_agents; otel_agents.instrument(exit_timeout=60); graph.invoke({'n': 1})"
    with HttpReceiver() as receiver:
        receiver.script["traces"].append(wait_for(1, "http"))
        done = python(write_script(tmp_path, COUNTER_APP, app), cwd=tmp_path, env=receiver.env)
    assert (done.stderr, len(receiver.spans)) == ("", 2)


def test_a_grpc_receiver_that_comes_up_late_is_found_by_the_next_flush(monkeypatch):
    port = free_port()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    otel_agents.instrument()
    assert not run_and_flush(0.3)
    with GrpcReceiver(port=port) as receiver:
        assert otel_agents.flush(PATIENT)
        otel_agents.uninstrument()
    assert len(receiver.spans) == 2


def test_deltas_that_failed_are_sent_again_and_count_once(answering):
    receiver = answering("metrics", HttpAnswer(503), OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE="Delta")
    assert run_and_flush() and run_and_flush()
    metrics = [m for request in receiver.metrics for m in request.resource_metrics[0].scope_metrics[0].metrics]
    runs = [metric.sum for metric in metrics if metric.name == "otel_agents.runs"]
    assert [(each.aggregation_temporality, each.data_points[0].as_int) for each in runs] == [(1, 1), (1, 1)]


def test_deltas_of_several_intervals_outlast_an_outage(answering):
    variables = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta", "OTEL_METRIC_EXPORT_INTERVAL": "20"}
    receiver = answering("metrics", wait_for(1, "http"), **variables)
    for _ in range(3):
        chain(a=writes()).invoke({})
        time.sleep(0.05)
    assert otel_agents.flush(PATIENT)
    assert sum(receiver.total("otel_agents.runs", export) for export in range(len(receiver.metrics))) == 3


def test_deltas_add_up_during_an_outage_so_that_no_queue_can_overflow(answering):
    variables = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta", "OTEL_METRIC_EXPORT_INTERVAL": "10"}
    receiver = answering("metrics", *[HttpAnswer(503)] * 25, **variables)
    for _ in range(5):
        chain(a=writes()).invoke({})
        time.sleep(0.05)
    receiver.script["metrics"].clear()
    assert otel_agents.flush(PATIENT)
    counts = [receiver.total("otel_agents.runs", export) for export in range(len(receiver.metrics))]
    assert (sum(counts), len(counts) <= 2) == (5, True)


def test_a_delta_that_always_fails_is_given_up_and_holds_up_no_later_one(answering, monkeypatch):
    set_limits(monkeypatch, longest_retry_delay=0.02)
    receiver = answering("metrics", *[HttpAnswer(503)] * 30, OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE="delta")
    assert [run_and_flush(), run_and_flush()] == [False, True]
    assert sum(receiver.total("otel_agents.runs", export) for export in range(len(receiver.metrics))) == 1


@SIGNALS
@TRANSPORTS
def test_what_a_partial_success_rejects_is_lost_and_not_sent_again(answering, caplog, signal, transport):
    receiver = answering(signal, partial_success(transport, signal, 1, "name too long"))
    assert not run_and_flush()
    assert (len(receiver.arrivals[signal]), failure_counts()) == (1, {"spans" if signal == "traces" else "metrics": 1})
    assert ["name too long" in each for each in warnings(caplog)] == [True]
    assert otel_agents.flush(PATIENT)
    assert len(receiver.spans) == 2


@SIGNALS
@TRANSPORTS
def test_a_partial_success_that_only_warns_is_no_loss(answering, caplog, signal, transport):
    answering(signal, *[partial_success(transport, signal, 0, "old schema")] * 2)
    assert run_and_flush() and run_and_flush()
    assert (["old schema" in each for each in warnings(caplog)], failure_counts()) == ([True], {})


def test_an_earlier_outage_does_not_hide_why_spans_were_rejected(answering, caplog):
    rejection = HttpAnswer(200, JSON, b'{"partialSuccess": {"rejectedSpans": "99", "errorMessage": "too old"}}')
    answering("traces", HttpAnswer(503), HttpAnswer(503), rejection)
    assert not run_and_flush()
    outage, rejected = warnings(caplog)
    assert ("503" in outage, "too old" in rejected, failure_counts()["spans"]) == (True, True, 2)


def test_a_loss_after_a_flush_timed_out_is_told_by_the_next(answering):
    receiver = answering("traces", wait_for(1, "http"), HttpAnswer(400))
    assert not run_and_flush(0)
    while len(receiver.arrivals["traces"]) < 2:
        time.sleep(0.01)
    assert [otel_agents.flush(PATIENT), otel_agents.flush(PATIENT)] == [False, True]


def test_a_redirect_that_keeps_the_body_is_followed_only_on_the_same_server(answering):
    with HttpReceiver() as other:
        same, away = ({"Location": f"{url}/moved/v1/traces"} for url in ("", other.url))
        receiver = answering("traces", HttpAnswer(308, same), HttpAnswer(), HttpAnswer(307, away))
        assert [run_and_flush(), run_and_flush()] == [True, False]
    assert (len(receiver.spans), "/moved/v1/traces" in receiver.paths, other.paths) == (2, True, [])


@pytest.mark.parametrize(
    "answer",
    [HttpAnswer(404), HttpAnswer(405), HttpAnswer(200, {}, b"<!doctype html>"), GrpcAnswer("UNIMPLEMENTED")],
    ids=str,
)
def test_a_receiver_that_takes_only_traces_does_not_make_flush_false(answering, caplog, answer):
    receiver = answering("metrics", answer)
    assert run_and_flush() and run_and_flush()
    assert (len(receiver.spans), len(receiver.arrivals["metrics"]), failure_counts()) == (4, 1, {})
    assert ["takes no metrics" in each for each in warnings(caplog)] == [True]


@pytest.mark.parametrize(
    "variables", [{"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "{url}/v1/metrics"}, {"OTEL_TRACES_EXPORTER": "none"}]
)
def test_an_endpoint_that_is_only_for_metrics_must_take_them(answering, variables):
    answering("metrics", HttpAnswer(404), **variables)
    assert not run_and_flush()


def test_a_receiver_that_stops_taking_metrics_is_a_loss(answering):
    answering("metrics", HttpAnswer(), HttpAnswer(404))
    assert [run_and_flush(), run_and_flush()] == [True, False]
