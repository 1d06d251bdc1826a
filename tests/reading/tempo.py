"""A stand-in for Tempo's HTTP API on loopback, after its documentation and its reported habits.

Traces have base64 ids and named enums. Search results have hex ids without leading zeros, and are ordered by the start
of the whole trace. A search covers a week at most, leaves out the last seconds, and only understands `name = value`
tests joined by `&&`. With no time range it covers the last 15 minutes.
"""

import json
import re
import time
from urllib.parse import parse_qsl, urlsplit

from google.protobuf import json_format

from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.otlp import as_protobuf, by_trace, plain_spans

_TEST = r'([\w.]+) = ("(?:[^"\\]|\\.)*"|true)'
TOO_LARGE = "the trace is over the limit of 5000000 bytes"


class Tempo:
    def __init__(self, document):
        self.traces = {trace_id: as_protobuf(trace) for trace_id, trace in by_trace(document).items()}
        self.required_headers, self.has_v2, self.broken = {}, True, {}
        #: `query_end_cutoff`, in seconds. The documentation leaves open whether it holds without a time range.
        self.cutoff, self.cutoff_always, self.shows_config = 30, False, False
        #: For each trace that is too large, a test of which spans are still returned.
        self.too_large = {}
        self.downloads, self.searches = [], []
        self._spans = {trace_id: plain_spans(data) for trace_id, data in self.traces.items()}
        tempo = self

        class Handler(QuietHandler):
            def do_GET(self):
                allowed = all(self.headers[name] == value for name, value in tempo.required_headers.items())
                status, body = tempo.answer(urlsplit(self.path)) if allowed else (401, "no org id")
                data = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.reply(status, data, {"Location": "/login"})

        self._server = LoopbackServer(Handler)
        self.url = f"{self._server.url}/tempo"

    def close(self):
        self._server.close()

    def answer(self, url):
        route, _, last = url.path.removeprefix("/tempo").rpartition("/")
        if broken := self.broken.get(route) or self.broken.get(f"{route}/{last}"):
            return broken
        batches = json_format.MessageToDict(self.traces[last])["resourceSpans"] if last in self.traces else None
        if batches:
            self.downloads.append(last)
        if route == "/api/v2/traces" and self.has_v2 and last in self.too_large:
            for scope in (scope for batch in batches for scope in batch["scopeSpans"]):
                scope["spans"] = list(filter(self.too_large[last], scope["spans"]))
            return 200, {"trace": {"resourceSpans": batches}, "status": "PARTIAL", "message": TOO_LARGE}
        if route == "/api/v2/traces" and self.has_v2:
            return 200, {"trace": {"resourceSpans": batches} if batches else {}, "metrics": {}}
        if route == "/api/traces" and batches:
            return 200, {"batches": batches}
        if (route, last) == ("/api", "search"):
            return self._search(dict(parse_qsl(url.query)))
        if (route, last) == ("/status", "config") and self.shows_config:
            return 200, f"GET /status/config\n---\nquery_frontend:\n    query_end_cutoff: {self.cutoff}s\n"
        return (200, "echo") if (route, last) == ("/api", "echo") else (404, "not found")

    def _search(self, query):
        self.searches.append(query)
        now = time.time()
        start, end = int(query.get("start", now - 900)), int(query.get("end", now + 1))
        if not re.fullmatch(rf"{{ {_TEST}( && {_TEST})* }} with \(most_recent=true\)", query["q"]):
            return 400, "invalid TraceQL query"
        if end - start > 168 * 3600:
            return 400, "range specified by start and end exceeds 168h0m0s"
        if "end" in query or self.cutoff_always:
            end = min(end, now - self.cutoff)
        if start >= end:
            return 400, "start must be before end"
        wanted = {name: json.loads(value) for name, value in re.findall(_TEST, query["q"])}
        results = []
        for trace_id, spans in self._spans.items():
            first, last = min(span.start_time for span in spans), max(span.end_time for span in spans)
            if first <= end * 10**9 and last >= start * 10**9 and (found := [s for s in spans if _matches(s, wanted)]):
                listed = [{"spanID": s.span_id.lstrip("0"), "startTimeUnixNano": str(s.start_time)} for s in found]
                span_set = {"spans": listed[: int(query.get("spss", 3))], "matched": len(found)}
                results.append(
                    {"traceID": trace_id.lstrip("0"), "startTimeUnixNano": str(first), "spanSets": [span_set]}
                )
        results.sort(key=lambda result: -int(result["startTimeUnixNano"]))
        return 200, {"traces": results[: int(query["limit"])], "metrics": {}} if results else {"metrics": {}}


def _matches(span, wanted):
    """An array equals a value if any of its elements does."""
    fields = {"resource.service.name": span.service, **{f"span.{k}": v for k, v in span.attributes.items()}}
    return all(
        value in fields[name] if type(fields.get(name)) is tuple else value == fields.get(name)
        for name, value in wanted.items()
    )
