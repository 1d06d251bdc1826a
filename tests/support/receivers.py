"""OTLP receivers on loopback."""

import gzip
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from otel_agents._model.spans import from_otlp


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Receiver:
    def __init__(self):
        self.traces, self.metrics, self.headers = [], [], []

    def __enter__(self):
        return self

    @property
    def spans(self):
        return list(from_otlp(batch for request in self.traces for batch in request.resource_spans))

    def total(self, name):
        """A counter's value in the last export."""
        metrics = [m for r in self.metrics[-1].resource_metrics for s in r.scope_metrics for m in s.metrics]
        return sum(point.as_int for metric in metrics if metric.name == name for point in metric.sum.data_points)


class HttpReceiver(Receiver):
    def __init__(self, status=200, delay=0):
        super().__init__()
        self.status, self.delay = status, delay
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
                time.sleep(receiver.delay)
                receiver.headers.append(self.headers)
                if receiver.status == 200 and self.path == "/v1/traces":
                    receiver.traces.append(trace_service_pb2.ExportTraceServiceRequest.FromString(body))
                elif receiver.status == 200 and self.path == "/v1/metrics":
                    receiver.metrics.append(metrics_service_pb2.ExportMetricsServiceRequest.FromString(body))
                self.send_response(receiver.status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *arguments: None  # a client that gave up on a slow answer
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}"}

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


class GrpcReceiver(Receiver):
    """With gRPC's default limit of 4 MiB for a request."""

    def __init__(self):
        super().__init__()
        receiver = self

        class Traces(trace_service_pb2_grpc.TraceServiceServicer):
            def Export(self, request, context):
                receiver.traces.append(request)
                return trace_service_pb2.ExportTraceServiceResponse()

        class Metrics(metrics_service_pb2_grpc.MetricsServiceServicer):
            def Export(self, request, context):
                receiver.metrics.append(request)
                return metrics_service_pb2.ExportMetricsServiceResponse()

        self._server = grpc.server(ThreadPoolExecutor(2))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Traces(), self._server)
        metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(Metrics(), self._server)
        port = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}

    def __exit__(self, *exception):
        self._server.stop(None).wait()
