"""A stand-in for Tempo's HTTP API on loopback, after its documentation and its reported habits.

Traces have base64 ids and named enums. Search results have hex ids without leading zeros. A search covers a week at
most, and only understands `name = value` tests joined by `&&`.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from google.protobuf import json_format

from otel_agents._model.spans import from_otlp
from otel_agents._storage import otlp_json

_TEST = r'([\w.]+) = ("(?:[^"\\]|\\.)*"|true)'


class Tempo:
    def __init__(self, document):
        self.traces = {
            trace_id: otlp_json.to_protobuf(batches, "")
            for trace_id, batches in otlp_json.by_trace(json.loads(json.dumps(document)), "").items()
        }
        self.required_headers, self.has_v2, self.broken = {}, True, {}
        tempo = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                allowed = all(self.headers[name] == value for name, value in tempo.required_headers.items())
                status, body = tempo.answer(urlsplit(self.path)) if allowed else (401, "no org id")
                data = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(data)))
                self.send_header("Location", "/login")
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}/tempo"

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, url):
        route, _, last = url.path.removeprefix("/tempo").rpartition("/")
        if broken := self.broken.get(route) or self.broken.get(f"{route}/{last}"):
            return broken
        batches = json_format.MessageToDict(self.traces[last])["resourceSpans"] if last in self.traces else None
        if route == "/api/v2/traces" and self.has_v2:
            return 200, {"trace": {"resourceSpans": batches} if batches else {}, "metrics": {}}
        if route == "/api/traces" and batches:
            return 200, {"batches": batches}
        if (route, last) == ("/api", "search"):
            return self._search(dict(parse_qsl(url.query)))
        return (200, "echo") if (route, last) == ("/api", "echo") else (404, "not found")

    def _search(self, query):
        start, end = int(query["start"]), int(query["end"])
        if not re.fullmatch(rf"{{ {_TEST}( && {_TEST})* }} with \(most_recent=true\)", query["q"]):
            return 400, "invalid TraceQL query"
        if not 0 < end - start <= 168 * 3600:
            return 400, "range specified by start and end exceeds 168h0m0s"
        wanted = {name: json.loads(value) for name, value in re.findall(_TEST, query["q"])}
        found = {}
        spans = from_otlp(batch for data in self.traces.values() for batch in data.resource_spans)
        for span in sorted(spans, key=lambda span: -span.start_time):
            fields = {"resource.service.name": span.service, **{f"span.{k}": v for k, v in span.attributes.items()}}
            if start <= span.start_time / 1e9 <= end and wanted.items() <= fields.items():
                found.setdefault(span.trace_id, []).append({"spanID": span.span_id.lstrip("0")})
        results = [{"traceID": trace.lstrip("0"), "spanSets": [{"spans": spans}]} for trace, spans in found.items()]
        return 200, {"traces": results[: int(query["limit"])], "metrics": {}} if results else {"metrics": {}}
