"""A graph under `langgraph dev`, called as a `RemoteGraph` and set up as docs/services.md says."""

import contextlib
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import pytest
from langgraph.pregel.remote import RemoteGraph

import otel_agents
from tests.server.test_langgraph_server import wait_for
from tests.support.graphs import chain
from tests.support.processes import write_script
from tests.support.receivers import HttpReceiver, free_port

APP = """
    import contextlib
    import otel_agents
    from langgraph.graph import START, MessagesState, StateGraph
    from opentelemetry import context, propagate

    otel_agents.instrument()

    async def remember(state, runtime):
        await runtime.store.aput(("users",), "u1", {"seen": True})

    compiled = StateGraph(MessagesState).add_node(remember).add_edge(START, "remember").compile(name="chat")

    @contextlib.asynccontextmanager
    async def graph(config):
        token = context.attach(propagate.extract(config.get("configurable", {})))
        try:
            yield compiled
        finally:
            context.detach(token)
"""
CONFIG = {
    "dependencies": ["."],
    "graphs": {"chat": "./app.py:graph"},
    "http": {"configurable_headers": {"includes": ["traceparent", "tracestate"]}},
}


@contextlib.contextmanager
def serving(folder, variables):
    write_script(folder, APP)
    (folder / "langgraph.json").write_text(json.dumps(CONFIG))
    port, quiet = free_port(), {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1"}
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    url = f"http://127.0.0.1:{port}"

    def is_up():
        assert server.poll() is None
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/ok").is_success

    with subprocess.Popen(command, cwd=folder, env={**os.environ, **quiet, **variables}) as server:
        try:
            wait_for(is_up)
            yield url
        finally:
            server.terminate()


@pytest.mark.timeout(300)
def test_the_servers_run_joins_the_callers_trace_and_a_later_one_does_not(tmp_path, traced):
    with HttpReceiver() as receiver, serving(tmp_path, receiver.env) as url:
        remote = RemoteGraph("chat", url=url, api_key="none")
        config = {"configurable": {"thread_id": str(uuid.uuid4())}}
        chain(ask=lambda state: remote.invoke({"messages": []}, config) and None).invoke({})
        otel_agents.uninstrument()
        remote.invoke({"messages": []}, config)
        wait_for(lambda: sum(span.name == "invoke_workflow chat" for span in receiver.spans) == 2)
    assert [run.trace_id == traced.stored().trace_id for run in receiver.runs()] == [True, False]
    assert [span.name for span in receiver.spans if span.name.startswith("store")] == ["store put"] * 2
