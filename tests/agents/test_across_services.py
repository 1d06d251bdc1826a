"""A remote graph is sent the trace context, and a run that joins a trace does not take it over."""

import asyncio
import contextvars
import json

import pytest
from langgraph.pregel.remote import RemoteGraph
from opentelemetry import context, propagate

import otel_agents
from tests.support.commands import cli
from tests.support.graphs import chain, thread, writes
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.processes import COUNTER_APP, python, write_script


@pytest.fixture
def server():
    """Its `seen` lists the headers of each request."""

    class Handler(QuietHandler):
        def do_POST(self):
            self.body()
            made.seen.append({name.lower(): value for name, value in self.headers.items()})
            if self.path.endswith("/stream"):
                self.reply(200, b'event: values\ndata: {"n": 7}\n\n', {"Content-Type": "text/event-stream"})
            else:
                saved = {"thread_id": "t", "checkpoint_ns": "", "checkpoint_id": "c"}
                self.reply(200, json.dumps({"checkpoint": saved}).encode(), {"Content-Type": "application/json"})

    made = LoopbackServer(Handler)
    made.seen = []
    yield made
    made.close()


def remote_at(server, **options):
    return RemoteGraph("far", url=server.url, api_key="none", **options)


def traceparent(span):
    return f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-{span.context.trace_flags:02x}"


async def drain(stream):
    return [chunk async for chunk in stream]


@pytest.mark.parametrize(
    "run",
    [
        lambda graph: graph.invoke({}),
        lambda graph: list(graph.stream({}, subgraphs=True)),
        lambda graph: asyncio.run(graph.ainvoke({})),
        lambda graph: asyncio.run(drain(graph.astream_events({}))),
    ],
    ids=["invoke", "stream", "ainvoke", "astream_events"],
)
def test_as_a_node(traced, server, run):
    run(chain(far=remote_at(server)))
    assert [headers["traceparent"] for headers in server.seen] == [traceparent(traced.one("node far"))]


def test_each_way_to_call_one_from_a_node(traced, server):
    remote = remote_at(server)

    def calls(state):
        remote.with_config(tags=["x"]).invoke({}), list(remote.stream({})), remote.batch([{}])
        remote.update_state(thread(), {"n": 1})

    async def acalls(state):
        await remote.ainvoke({}), await drain(remote.astream({})), await remote.abatch([{}])
        await remote.aupdate_state(thread(), {"n": 1})

    asyncio.run(chain(calls=calls, acalls=acalls).ainvoke({}))
    expected = [traceparent(traced.one(f"node {name}")) for name in ("calls", "acalls") for _ in range(4)]
    assert [headers["traceparent"] for headers in server.seen] == expected


def test_the_apps_headers_are_kept_and_no_context_is_left_behind(traced, server):
    remote, given = remote_at(server, headers={"x-fixed": "1"}, distributed_tracing=True), {"x-given": "2"}
    graph = chain(ask=lambda state: remote.invoke({}, headers=given))
    graph.invoke({}), graph.invoke({}), remote.invoke({}, headers=given)
    assert [(headers["x-fixed"], headers["x-given"]) for headers in server.seen] == [("1", "2")] * 3
    assert [headers.get("traceparent") for headers in server.seen] == [
        *map(traceparent, traced.named("node ask")),
        None,
    ]
    assert given == {"x-given": "2"}


def test_a_traceparent_of_the_apps_own_wins(traced, server):
    own = {"TraceParent": "own"}
    chain(a=lambda state: remote_at(server).invoke({}, headers=own), b=remote_at(server, headers=own)).invoke({})
    assert [headers["traceparent"] for headers in server.seen] == ["own", "own"]


JOIN = """
    import json, sys, otel_agents
    from opentelemetry import context, propagate
    otel_agents.instrument()
    context.attach(propagate.extract(json.loads(sys.argv[1])))
    graph.invoke({"n": 1})
"""


def test_a_run_in_another_process(tmp_path):
    def delegate(state):
        propagate.inject(carrier := {})
        done = python(write_script(tmp_path, COUNTER_APP, JOIN), json.dumps(carrier), cwd=tmp_path)
        assert done.returncode == 0, done.stderr

    otel_agents.instrument()
    chain(name="near", delegate=delegate).invoke({})
    far, near = otel_agents.load_runs()
    assert (far.graph, near.graph, far.trace_id) == ("counter", "near", near.trace_id) and near.complete
    assert otel_agents.load_run(near.trace_id).id == otel_agents.load_run().id == near.id
    assert otel_agents.load_run(far.id).complete
    shown = cli("show", near.trace_id)
    assert shown.out.startswith("near") and f"It started run {far.id} (counter)." in shown.out and not shown.err
    assert cli("show", far.id, "--json").json["outer_run"] == near.id


def under(trace_id, span_id, graph):
    """Runs the graph as a server would, under a span that is not in the store."""

    def run():
        context.attach(propagate.extract({"traceparent": f"00-{trace_id}-{span_id * 16}-01"}))
        graph.invoke({})

    contextvars.Context().run(run)


@pytest.mark.parametrize("near_is_root", [True, False])
def test_the_spans_between_the_two_runs_may_be_elsewhere(near_is_root):
    def delegate(state):
        propagate.inject(carrier := {})
        under(carrier["traceparent"].split("-")[1], "b", chain(name="far", a=writes()))

    otel_agents.instrument()
    near = chain(name="near", delegate=delegate)
    near.invoke({}) if near_is_root else under("c" * 32, "a", near)
    assert otel_agents.load_run(otel_agents.load_runs()[0].trace_id).graph == "near"


def test_of_runs_that_follow_each_other_a_trace_still_gives_the_last():
    otel_agents.instrument()
    under("c" * 32, "a", chain(name="first", a=writes()))
    under("c" * 32, "b", chain(name="second", a=writes()))
    assert otel_agents.load_run("c" * 32).graph == "second"
