"""A graph under `langgraph dev`, called as a `RemoteGraph`."""

import pytest
from langgraph.pregel.remote import RemoteGraph

import otel_agents
from tests.server.test_langgraph_server import serving, wait_for
from tests.support.graphs import chain
from tests.support.receivers import HttpReceiver

APP = """
    import otel_agents
    from langgraph.graph import START, MessagesState, StateGraph

    otel_agents.instrument()

    async def remember(state, runtime):
        await runtime.store.aput(("users",), "u1", {"seen": True})

    graph = StateGraph(MessagesState).add_node(remember).add_edge(START, "remember").compile(name="chat")
"""


def call(client):
    remote = RemoteGraph("chat", url=str(client.base_url), api_key="none")
    chain(name="near", ask=lambda state: remote.invoke({"messages": []}) and None).invoke({})


@pytest.mark.timeout(300)
def test_the_servers_run_joins_the_callers_trace_in_the_local_store(tmp_path):
    otel_agents.instrument()
    with serving(tmp_path, APP, {"OTEL_ENABLED": "true"}) as client:
        call(client)
        wait_for(lambda: len(otel_agents.load_runs(outcome="ok")) == 2)
    far, near = otel_agents.load_runs()
    assert (far.graph, far.trace_id, far.complete) == ("chat", near.trace_id, True)
    assert otel_agents.load_run(near.trace_id).graph == "near"


@pytest.mark.timeout(300)
def test_over_otlp_it_joins_with_no_setting(tmp_path, traced):
    with HttpReceiver() as receiver, serving(tmp_path, APP, receiver.env) as client:
        call(client)
        wait_for(lambda: any(span.name == "invoke_workflow chat" for span in receiver.spans))
    assert [run.trace_id for run in receiver.runs()] == [traced.stored().trace_id]
    assert [span.name for span in receiver.spans if span.name.startswith("store")] == ["store put"]
