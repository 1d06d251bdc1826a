"""`langgraph dev` on loopback. It pins its own dependencies, so .ci/versions gives this test an environment."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

import otel_agents
from otel_agents._model.from_spans import logs_from_spans
from tests.support.processes import cli, write_script
from tests.support.receivers import HttpReceiver, free_port

MODES = ["values", "updates", "messages", "messages-tuple", "custom", "events", "debug", "tasks", "checkpoints"]
APP = """
    import otel_agents
    from langchain_core.language_models import FakeListChatModel
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import RetryPolicy

    otel_agents.instrument(invariants=[otel_agents.invariant(lambda run: False, name="never", after="reply")])
    threads = set()

    async def reply(state, config):
        if (thread := config["configurable"]["thread_id"]) not in threads:
            threads.add(thread)
            raise ConnectionError("the first attempt fails, so that a stack trace is recorded on the event loop")
        return {"messages": [await FakeListChatModel(responses=["hello"]).ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node(reply, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph = builder.add_edge(START, "reply").compile(name="chat")
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


def serve_each_mode(folder, variables, count_runs):
    write_script(folder, APP)
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": {"chat": "./app.py:graph"}}))
    port, log = free_port(), folder / "server.log"
    quiet = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1", "LANGSMITH_TRACING": "false"}
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with log.open("w") as output, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
        server = subprocess.Popen(
            command, cwd=folder, env={**os.environ, **quiet, **variables}, stdout=output, stderr=output
        )

        def is_up():
            assert server.poll() is None, log.read_text()
            try:
                return client.get("/ok").is_success
            except httpx.TransportError:
                return False

        try:
            wait_for(is_up)
            for mode in MODES:
                thread = client.post("/threads", json={}).json()["thread_id"]
                request = {"assistant_id": "chat", "input": {"messages": [["user", "hi"]]}, "stream_mode": mode}
                assert "event: error" not in client.post(f"/threads/{thread}/runs/stream", json=request).text
            wait_for(lambda: count_runs() == len(MODES))
        finally:
            server.terminate()
            server.wait(60)
    assert "Blocking call" not in log.read_text()
    assert "otel-agents:" not in log.read_text().replace("otel-agents: invariant never", "")


def test_each_stream_mode_gives_one_whole_tagged_trace_over_otlp(tmp_path):
    with HttpReceiver() as receiver:
        serve_each_mode(
            tmp_path, receiver.env, lambda: sum(span.name == "invoke_workflow chat" for span in receiver.spans)
        )
    runs = [otel_agents.Run(log) for log in logs_from_spans(receiver.spans)]
    found = [(run.complete, run.outcome, run.violated, len(run.model_calls)) for run in runs]
    assert found == [(True, "ok", True, 1)] * len(MODES)
    assert len({run.trace_id for run in runs}) == len(MODES)


@pytest.mark.timeout(300)
def test_the_local_store_makes_no_blocking_call_either(tmp_path):
    serve_each_mode(tmp_path, {}, lambda: len(json.loads(cli("runs", "--json", cwd=tmp_path).stdout or "[]")))
    assert json.loads(cli("show", "last", "--json", cwd=tmp_path).stdout)["complete"]
