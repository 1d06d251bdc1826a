"""OpenTelemetry's standard variables, and the export beside other instrumentations."""

import json
import logging
import ssl

import grpc
import pytest
import trustme

import otel_agents
from tests.support.graphs import chain, writes
from tests.support.processes import COUNTER_APP, cli, python, write_script
from tests.support.receivers import GrpcReceiver, HttpReceiver, free_port

KINDS = pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
OTLP = "OTEL_EXPORTER_OTLP_"


@pytest.fixture
def export(monkeypatch):
    """Makes one run under these variables, and gives what `flush` said."""

    def run(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        otel_agents.instrument()
        chain(a=writes()).invoke({})
        flushed = otel_agents.flush(60)
        otel_agents.uninstrument()
        return flushed

    return run


def doctor(folder, variables):
    """It connects to nothing."""
    return json.loads(cli("doctor", "--json", cwd=folder, env=variables).stdout)


@pytest.mark.parametrize("signal", ["traces", "metrics"])
@pytest.mark.parametrize(
    ("names", "sent", "printed", "warned"),
    [
        ("OTLP", True, False, False),
        ("otlp_proto_http", True, False, False),
        ("Console", False, True, False),
        (" otlp , CONSOLE,otlp,", True, True, False),
        ("None", False, False, False),
        ("otlp,none", False, False, False),
        ("zipkin", False, False, True),
        ("otlp_file", False, False, True),
        ("zipkin,otlp", True, False, True),
    ],
)
def test_only_the_named_exporters_get_data(export, capsys, caplog, signal, names, sent, printed, warned):
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    with HttpReceiver() as receiver:
        assert export({**receiver.env, variable: names})
    assert (len(receiver.spans), bool(receiver.metrics)) == (
        2 * (sent or signal != "traces"),
        sent or signal == "traces",
    )
    expected = '"node a"' if signal == "traces" else '"otel_agents.runs"'
    assert (expected in capsys.readouterr().out) == printed
    assert [variable in record.message for record in caplog.records] == [True] * warned


@KINDS
@pytest.mark.parametrize("signal", ["traces", "metrics"])
def test_an_endpoint_for_one_signal_sends_the_other_to_no_default(export, tmp_path, kind, signal):
    with kind() as receiver:
        is_grpc = kind is GrpcReceiver
        variables = {
            f"{OTLP}{signal.upper()}_ENDPOINT": receiver.url + ("" if is_grpc else f"/own/v1/{signal}"),
            f"{OTLP}PROTOCOL": "grpc" if is_grpc else "http/protobuf",
        }
        # Asked first, so that a mistake fails the test before anything is sent.
        found = doctor(tmp_path, variables)
        if signal == "traces":
            assert (receiver.url in found["spans"], found["metrics"]) == (True, "nowhere")
            assert ["for traces only" in warning for warning in found["warnings"]] == [True]
        else:
            assert ("local store" in found["spans"], receiver.url in found["metrics"]) == (True, True)
        assert export(variables)
    assert (bool(receiver.traces), bool(receiver.metrics)) == (signal == "traces", signal == "metrics")


@pytest.mark.parametrize(
    ("variables", "spans", "metrics", "warnings"),
    [
        ({f"{OTLP}PROTOCOL": "grpc"}, "gRPC at http://localhost:4317", "gRPC at http://localhost:4317", []),
        (
            {"OTEL_TRACES_EXPORTER": "console,otlp", "OTEL_METRICS_EXPORTER": "console"},
            "HTTP at http://localhost:4318 and the console",
            "the console",
            ["only printed"],
        ),
        (
            {"OTEL_TRACES_EXPORTER": "zipkin", "OTEL_METRICS_EXPORTER": "none", f"{OTLP}ENDPOINT": "unused"},
            "local store",
            "nowhere",
            ["OTEL_METRICS_EXPORTER switches them off", "'zipkin'"],
        ),
        (
            {"OTEL_TRACES_EXPORTER": "none", f"{OTLP}PROTOCOL": "http/json", f"{OTLP}CERTIFICATE": "missing.pem"},
            "nowhere",
            "OTLP over HTTP",
            ["spans go nowhere", "'http/json'", "missing.pem"],
        ),
    ],
)
def test_doctor_describes_the_choice(tmp_path, variables, spans, metrics, warnings):
    found = doctor(tmp_path, variables)
    assert (spans in found["spans"], metrics in found["metrics"]) == (True, True)
    assert all(part in warning for part, warning in zip(warnings, found["warnings"], strict=True))


@KINDS
@pytest.mark.parametrize("compression", ["none", "GZIP", "deflate"])
def test_a_signals_own_headers_win_under_any_compression(export, kind, compression):
    headers = {f"{OTLP}HEADERS": "x-team=all", f"{OTLP}TRACES_HEADERS": "X-Team=night%20shift"}
    with kind() as receiver:
        assert export({**receiver.env, **headers, f"{OTLP}COMPRESSION": compression})
    assert ({each["x-team"] for each in receiver.headers}, len(receiver.spans)) == ({"all", "night shift"}, 2)


@KINDS
@pytest.mark.parametrize("left_out", [None, "CERTIFICATE", "CLIENT"])
def test_mutual_tls_needs_both_sides_certificates(export, tmp_path, kind, left_out):
    authority = trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("app.test")
    if kind is HttpReceiver:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.verify_mode = ssl.CERT_REQUIRED
        server.configure_cert(tls)
        authority.configure_trust(tls)
    else:
        pair = (server.private_key_pem.bytes(), server.cert_chain_pems[0].bytes())
        tls = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), require_client_auth=True)
    files = {
        "CERTIFICATE": authority.cert_pem,
        "CLIENT_CERTIFICATE": client.cert_chain_pems[0],
        "CLIENT_KEY": client.private_key_pem,
    }
    variables = {f"{OTLP}TIMEOUT": 0.3 if left_out else 60}
    for name, content in files.items():
        if not (left_out and name.startswith(left_out)):
            content.write_to_path(tmp_path / name)
            variables[OTLP + name] = tmp_path / name
    with kind(tls=tls) as receiver:
        flushed = export({**receiver.env, **variables})
    assert (flushed, len(receiver.spans)) == ((False, 0) if left_out else (True, 2))


def test_the_timeout_ends_a_request(export, caplog):
    with HttpReceiver(delay=600) as receiver:
        assert not export({**receiver.env, f"{OTLP}TRACES_TIMEOUT": 0.1, "OTEL_METRICS_EXPORTER": "none"})
    assert "timed out" in caplog.text


def test_histograms_can_be_exponential(export):
    variable = f"{OTLP}METRICS_DEFAULT_HISTOGRAM_AGGREGATION"
    with HttpReceiver() as receiver:
        assert export({**receiver.env, variable: "base2_exponential_bucket_histogram"})
    metrics = receiver.metrics[-1].resource_metrics[0].scope_metrics[0].metrics
    assert {metric.WhichOneof("data") for metric in metrics} == {"sum", "exponential_histogram"}


def test_a_credential_provider_plug_in_signs_the_requests(export, monkeypatch, tmp_path):
    provider = """
        import requests

        def session():
            signed = requests.Session()
            signed.headers["x-signature"] = "signed"
            return signed
    """
    write_script(tmp_path, provider, name="signer.py")
    (info := tmp_path / "signer-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: signer\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[opentelemetry_otlp_credential_provider]\nsigner = signer:session\n")
    monkeypatch.syspath_prepend(tmp_path)
    with HttpReceiver() as receiver:
        assert export({**receiver.env, "OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "signer"})
    assert {headers["x-signature"] for headers in receiver.headers} == {"signed"}


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_failure_is_logged_without_the_endpoints_secrets(export, caplog, scheme):
    endpoint = f"{scheme}me:hunter2@127.0.0.1:{free_port()}/v1/traces?key=hunter2"
    assert not export({f"{OTLP}TRACES_ENDPOINT": endpoint, f"{OTLP}TIMEOUT": 0.2})
    assert ("cannot export spans" in caplog.text, "hunter2" in caplog.text) == (True, False)


def test_other_libraries_loggers_are_left_alone(export):
    with HttpReceiver(status=400) as receiver:
        assert not export(receiver.env)
    filters = [each for logger in logging.root.manager.loggerDict.values() for each in getattr(logger, "filters", ())]
    assert not [each for each in filters if each.__module__.startswith("otel_agents")]


@KINDS
def test_a_clients_instrumentation_sees_the_apps_requests_but_not_the_export(tmp_path, kind):
    app = """
        import sys, grpc, requests, otel_agents
        from opentelemetry import trace
        from opentelemetry.instrumentation.grpc import GrpcInstrumentorClient
        from opentelemetry.instrumentation.requests import RequestsInstrumentor
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        provider, seen = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(seen))
        RequestsInstrumentor().instrument()
        GrpcInstrumentorClient().instrument()
        otel_agents.instrument()
        graph.invoke({"n": 1})
        trace.set_tracer_provider(provider)  # only now, so that the run's spans are ours to export
        print(otel_agents.flush(60), len(seen.get_finished_spans()))

        kind, url = sys.argv[1:]
        if kind == "HttpReceiver":
            requests.post(url)
        else:
            TraceServiceStub(grpc.insecure_channel(url.removeprefix("http://"))).Export(ExportTraceServiceRequest())
        print(len(seen.get_finished_spans()))
    """
    with kind() as receiver:
        script = write_script(tmp_path, COUNTER_APP, app)
        done = python(script, kind.__name__, receiver.url, cwd=tmp_path, env=receiver.env)
    assert (done.stdout, len(receiver.spans), bool(receiver.metrics)) == ("True 0\n1\n", 2, True), done.stderr
