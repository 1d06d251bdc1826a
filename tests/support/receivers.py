"""OTLP receivers on loopback."""

import gzip
import socket
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import grpc
from google.protobuf import json_format
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from otel_agents import load_runs
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.otlp import plain_spans


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class HttpAnswer:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b""


@dataclass
class GrpcAnswer:
    code: str = "OK"
    trailers: tuple = ()
    response: object = None


class Receiver:
    def __init__(self):
        self.traces, self.metrics, self.headers = [], [], []
        #: Answers for the next requests of each signal. Once they are used up, the usual answer is given.
        self.script = {"traces": [], "metrics": []}
        #: When each request came, whatever its answer.
        self.arrivals = {"traces": [], "metrics": []}

    def _next_answer(self, signal, usual):
        self.arrivals[signal].append(time.monotonic())
        return self.script[signal].pop(0) if self.script[signal] else usual

    def __enter__(self):
        return self

    @property
    def spans(self):
        return [span for request in self.traces for span in plain_spans(request)]

    def runs(self):
        """The runs that arrived, oldest first."""
        with tempfile.TemporaryDirectory() as folder:
            lines = (json_format.MessageToJson(request, indent=None) + "\n" for request in self.traces)
            Path(folder, "spans.jsonl").write_text("".join(lines))
            return load_runs(source=folder)[::-1]

    def total(self, name, export=-1):
        """A counter's value in one export, by default the last."""
        metrics = [m for r in self.metrics[export].resource_metrics for s in r.scope_metrics for m in s.metrics]
        return sum(point.as_int for metric in metrics if metric.name == name for point in metric.sum.data_points)


_REQUESTS = {
    "traces": trace_service_pb2.ExportTraceServiceRequest,
    "metrics": metrics_service_pb2.ExportMetricsServiceRequest,
}
_DECOMPRESS = {None: bytes, "gzip": gzip.decompress, "deflate": zlib.decompress}


class HttpReceiver(Receiver):
    def __init__(self, status=200, delay=0, tls=None):
        """`tls` is an SSLContext."""
        super().__init__()
        self.status, self.delay, self.paths = status, delay, []
        receiver = self

        class Handler(QuietHandler):
            def do_POST(self):
                body = _DECOMPRESS[self.headers["Content-Encoding"]](self.body())
                time.sleep(receiver.delay)
                receiver.headers.append(self.headers)
                receiver.paths.append(self.path)
                _, found, signal = self.path.rpartition("/v1/")
                answer = HttpAnswer(404)
                if found and signal in _REQUESTS:
                    answer = receiver._next_answer(signal, HttpAnswer(receiver.status))
                if answer.status == 200:
                    getattr(receiver, signal).append(_REQUESTS[signal].FromString(body))
                self.reply(answer.status, answer.body, answer.headers)

        self._server = LoopbackServer(Handler, tls)
        self._server.handle_error = lambda *arguments: None  # a client that gave up on a slow answer
        self.url = self._server.url
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url}

    def __exit__(self, *exception):
        self._server.close()


class GrpcReceiver(Receiver):
    """With gRPC's default limit of 4 MiB for a request."""

    def __init__(self, tls=None, port=0):
        """`tls` is gRPC's server credentials."""
        super().__init__()
        receiver = self

        class Traces(trace_service_pb2_grpc.TraceServiceServicer):
            def Export(self, request, context):
                return receiver._answer("traces", request, context) or trace_service_pb2.ExportTraceServiceResponse()

        class Metrics(metrics_service_pb2_grpc.MetricsServiceServicer):
            def Export(self, request, context):
                response = receiver._answer("metrics", request, context)
                return response or metrics_service_pb2.ExportMetricsServiceResponse()

        self._server = grpc.server(ThreadPoolExecutor(2))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Traces(), self._server)
        metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(Metrics(), self._server)
        address = f"127.0.0.1:{port}"
        port = self._server.add_secure_port(address, tls) if tls else self._server.add_insecure_port(address)
        self._server.start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}

    def _answer(self, signal, request, context):
        self.headers.append(dict(context.invocation_metadata()))
        answer = self._next_answer(signal, GrpcAnswer())
        if answer.code != "OK":
            context.set_trailing_metadata(answer.trailers)
            context.abort(grpc.StatusCode[answer.code], "as scripted")
        getattr(self, signal).append(request)
        return answer.response

    def __exit__(self, *exception):
        self._server.stop(None).wait()
