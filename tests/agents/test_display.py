"""The input and output that other tools display for runs and nodes."""

import base64
import gzip
import json
import operator
import random
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.channels import UntrackedValue
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from openinference.semconv.trace import SpanAttributes
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.agents import apps
from tests.support.agents import Scripted
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.processes import python
from tests.support.versions import needs

TEXT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
NAMES = (SpanAttributes.INPUT_VALUE, SpanAttributes.OUTPUT_VALUE)


class Order(TypedDict, total=False):
    customer: dict
    manual: str
    total: int
    lines: Annotated[list, operator.add]


def shop():
    builder = StateGraph(Order).add_node("plan", lambda state: {"total": 2}).add_node("sum", lambda state: {"total": 5})
    builder.add_node("price", lambda job: {"lines": [job["item"]]}).add_edge(START, "plan").add_edge("price", "sum")
    return builder.add_conditional_edges("plan", lambda _: [Send("price", {"item": n}) for n in (2, 3)]).compile()


def shown(span):
    return tuple(json.loads(span.attributes[name]) if name in span.attributes else None for name in NAMES)


def test_a_node_shows_what_is_new_to_it_and_what_it_wrote(with_text):
    shop().invoke({"customer": {"name": "Ada"}})
    assert shown(with_text.top) == ({"customer": {"name": "Ada"}}, {"total": 5, "lines": [2, 3]})
    assert shown(with_text.one("node plan")) == ({"customer": {"name": "Ada"}}, {"total": 2})
    assert ({"item": 3}, {"lines": [3]}) in map(shown, with_text.named("node price"))
    given, wrote = shown(with_text.one("node sum"))
    assert sorted(given, key=str) == [{"lines": [2]}, {"lines": [3]}] and wrote == {"total": 5}


def test_a_large_state_is_not_repeated(with_text):
    shop().invoke({"manual": "word " * 100_000})
    assert max(len(span.attributes.get(name, "")) for span in with_text.spans for name in NAMES) < 4500
    assert "word" not in str(shown(with_text.one("node sum")))


def test_an_agent_shows_the_last_question_and_its_answer(with_text):
    apps.prebuilt().invoke({"messages": [{"role": "user", "content": text} for text in ("Hello.", "How many?")]})
    given, answered = shown(with_text.top)
    assert [[it["content"] for it in side["messages"]] for side in (given, answered)] == [["How many?"], ["Done."]]


def test_they_need_message_text_and_obey_the_privacy_settings(traced, monkeypatch):
    order = {"customer": {"ssn": "078-05-1120", "password": "hunter2-x"}}
    shop().invoke({"total": 1})
    monkeypatch.setenv(TEXT, "SPAN_ONLY")
    traced.restart(capture="shape")
    shop().invoke(order)
    assert set(map(shown, traced.spans)) == {(None, None)}
    traced.restart(redact=["customer.ssn"])
    shop().invoke(order)
    assert shown(traced.top)[0] == {"customer": {"ssn": {"$type": "redacted"}, "password": {"$type": "redacted"}}}
    assert b"078-05" not in traced.otlp() and b"hunter2" not in traced.otlp()


APP = """
import sys, langfuse, otel_agents
from tests.agents import apps
client = langfuse.Langfuse(public_key="pk", secret_key="sk", base_url=sys.argv[1])
otel_agents.instrument()
apps.prebuilt().invoke(apps.ASKED, {"metadata": {"user_id": "ada"}})
client.flush()
"""


@needs("langfuse")
def test_langfuses_sdk_sends_them_on(monkeypatch):
    requests = []

    class Handler(QuietHandler):
        def do_POST(self):
            body, is_zipped = self.body(), self.headers["Content-Encoding"] == "gzip"
            requests.append(ExportTraceServiceRequest.FromString(gzip.decompress(body) if is_zipped else body))
            self.reply(200, b"", {})

    monkeypatch.setenv(TEXT, "SPAN_ONLY")
    server = LoopbackServer(Handler)
    try:
        done = python("-c", APP, server.url, cwd=Path(__file__).parents[2])
    finally:
        server.close()
    assert done.returncode == 0, done.stderr
    scopes = [scope for request in requests for batch in request.resource_spans for scope in batch.scope_spans]
    sent = {it.name: {a.key: a.value.string_value for a in it.attributes} for scope in scopes for it in scope.spans}
    run, tools = sent["invoke_workflow clerk"], sent["node tools"]
    assert "How many nails?" in run["input.value"] and "Done." in run["output.value"] and run["user.id"] == "ada"
    assert "stock" in tools["input.value"] and "3 nails" in tools["output.value"]


def test_an_untracked_value_is_not_displayed_wherever_it_is_handed(with_text):
    class Session(TypedDict, total=False):
        client: Annotated[str, UntrackedValue]
        total: int

    builder = StateGraph(Session).add_node("work", lambda job: {"client": "second-handle", "total": 1})
    builder.add_conditional_edges(START, lambda state: [Send("work", {"state": state, "pad": "x " * 5000})])
    builder.compile().invoke({"client": "first-handle"})
    assert shown(with_text.top)[1]["total"] == 1 and b"-handle" not in with_text.otlp()


@pytest.mark.parametrize("prefix", ["", "data:image/png;base64,"])
def test_a_picture_in_the_chat_or_from_a_tool_is_on_no_span(with_text, prefix):
    picture = base64.b64encode(random.Random(0).randbytes(20_000)).decode()
    by_url = {"type": "image_url", "image_url": {"url": prefix + picture}}
    block = by_url if prefix else {"type": "image", "base64": picture, "mime_type": "image/png"}

    def draw() -> list:
        """Draw a chart."""
        return [block]

    create_agent(Scripted(turns=[["draw"]]), [draw]).invoke({"messages": [HumanMessage([block])]})
    assert picture[:40].encode() not in with_text.otlp() and with_text.stored().complete
