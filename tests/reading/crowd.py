"""Hundreds of bare runs, laid out to trip a search that goes page by page. Jaeger's and Tempo's tests share them."""

import random
import time

from tests.support.commands import cli

SECOND = 10**9
#: Far apart in time, two runs' ids begin with this.
SHARED_PREFIX = "abcdef12"
#: The ids of the newest run but one, and of the oldest run.
NEW_RUN, OLD_RUN = "1234567800000001", "fedcba9800000001"
ODD_THREAD = 'a+b (c) "d"'

LISTINGS = [
    ["--limit", 1],
    ["--limit", 7],
    ["--limit", 500],
    ["--graph", "side", "--limit", 30],
    ["--invariant", "rare"],
    ["--invariant", "common", "--limit", 40],
    ["--invariant", "any", "--limit", 500],
    ["--invariant", "rare", "--until", "2d"],
    ["--invariant", "common", "--since", "150m", "--limit", 500],
    ["--hazard", "starved_join"],
    ["--thread", ODD_THREAD],
    ["--until", "150m", "--limit", 500],
]


def crowd():
    """As an OTLP JSON document, in no order. Each run but the newest has a trace to itself."""
    chance, now = random.Random(1), time.time_ns() // SECOND * SECOND
    hour, day = 3600 * SECOND, 86_400 * SECOND
    spans = []

    def add(start, *, trace_id=None, run_id=None, **facts):
        trace_id, run_id = trace_id or chance.randbytes(16).hex(), run_id or chance.randbytes(8).hex()
        spans.extend(run_spans(trace_id, run_id, start, **facts))

    # The newest run is in a trace that began days ago.
    add(now - 5 * day, trace_id="77" * 16)
    add(now - hour // 2, trace_id="77" * 16)
    add(now - hour // 2 - SECOND, run_id=NEW_RUN)
    add(now - hour // 2 - 2 * SECOND, run_id=SHARED_PREFIX + "00000001")
    # On whole seconds, where pages end. At such an edge, Badger misses a trace whose id begins with ff.
    for number in range(120):
        facts = {"invariant": "common", "hazard": "lost_update", "graph": "side" if number % 3 == 0 else "main"}
        add(now - hour - number * SECOND, trace_id="ff" + chance.randbytes(15).hex(), **facts)
    for _ in range(60):
        add(now - 3 * hour, invariant="common")
    for _ in range(60):
        add(now - day - chance.randrange(10**6) * 1000)
    add(now - 3 * day, invariant="rare", hazard="starved_join", thread=ODD_THREAD)
    add(now - 10 * day, run_id=SHARED_PREFIX + "00000002")
    add(now - 20 * day, run_id=OLD_RUN)
    chance.shuffle(spans)
    return document(spans)


def run_spans(trace_id, run_id, start, graph="main", invariant=None, hazard=None, thread=None):
    def span(name, span_id, offset, attributes):
        times = {"startTimeUnixNano": str(start + offset), "endTimeUnixNano": str(start + 3 * SECOND)}
        attributes = _pairs({**attributes, "gen_ai.workflow.name": graph})
        parent = {} if span_id == run_id else {"parentSpanId": run_id}
        return {"traceId": trace_id, "spanId": span_id, "name": name, "attributes": attributes, **times, **parent}

    own = {"otel_agents.kind": "run", "otel_agents.schema": 1, "otel_agents.outcome": "ok"}
    own["gen_ai.conversation.id"] = thread
    if invariant:
        own |= {"otel_agents.violated": True, "otel_agents.violations": [invariant]}
        verdict = {"otel_agents.invariant.name": invariant, "otel_agents.invariant.verdict": "violated"}
        attributes = {"otel_agents.kind": "invariant", "otel_agents.step": 1, **verdict}
        yield span(f"invariant {invariant}", "1" * 16, 2 * SECOND, attributes)
    if hazard:
        own |= {"otel_agents.has_hazards": True, "otel_agents.hazards": [hazard]}
        place = {"otel_agents.key": "n", "otel_agents.step": 1}
        event = {"name": "otel_agents.hazard", "attributes": _pairs({"otel_agents.hazard.kind": hazard, **place})}
        merge = span(
            "reduce n", "2" * 16, SECOND, {"otel_agents.kind": "reducer", "otel_agents.reducer": "add", **place}
        )
        yield {**merge, "events": [{**event, "timeUnixNano": str(start + SECOND)}]}
    yield span(f"invoke_workflow {graph}", run_id, 0, own)


def document(spans):
    resource = {"attributes": _pairs({"service.name": "crowd"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}


def listed(location, *filters):
    """The runs, newest first and by id among equals. The command must have had nothing to add."""
    result = cli("runs", *filters, "--json", "--from", location)
    assert result.err == ""
    assert [run["start_time"] for run in result.json] == sorted(run["start_time"] for run in result.json)[::-1]
    return sorted(result.json, key=lambda run: (run["start_time"], run["run_id"]), reverse=True)


def _pairs(attributes):
    return [{"key": name, "value": _value(value)} for name, value in attributes.items() if value is not None]


def _value(value):
    if type(value) is list:
        return {"arrayValue": {"values": list(map(_value, value))}}
    return {{str: "stringValue", bool: "boolValue", int: "intValue"}[type(value)]: value}
