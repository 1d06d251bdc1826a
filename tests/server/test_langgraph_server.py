"""`langgraph dev` on loopback. It pins its own dependencies, so .ci/versions gives this test an environment."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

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


@contextlib.contextmanager
def serving(folder, app, variables):
    write_script(folder, app)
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
            yield client
        finally:
            server.terminate()
            server.wait(60)
    assert "Blocking call" not in log.read_text()
    assert "otel-agents:" not in log.read_text().replace("otel-agents: invariant ", "")


def serve_each_mode(folder, variables, count_runs):
    with serving(folder, APP, variables) as client:
        for mode in MODES:
            thread = client.post("/threads", json={}).json()["thread_id"]
            request = {"assistant_id": "chat", "input": {"messages": [["user", "hi"]]}, "stream_mode": mode}
            assert "event: error" not in client.post(f"/threads/{thread}/runs/stream", json=request).text
        wait_for(lambda: count_runs() == len(MODES))


def test_each_stream_mode_gives_one_whole_tagged_trace_over_otlp(tmp_path):
    with HttpReceiver() as receiver:
        serve_each_mode(
            tmp_path, receiver.env, lambda: sum(span.name == "invoke_workflow chat" for span in receiver.spans)
        )
    runs = receiver.runs()
    found = [(run.complete, run.outcome, run.violated, len(run.model_calls)) for run in runs]
    assert found == [(True, "ok", True, 1)] * len(MODES)
    assert len({run.trace_id for run in runs}) == len(MODES)


@pytest.mark.timeout(300)
def test_the_local_store_makes_no_blocking_call_either(tmp_path):
    serve_each_mode(tmp_path, {}, lambda: len(json.loads(cli("runs", "--json", cwd=tmp_path).stdout or "[]")))
    assert json.loads(cli("show", "last", "--json", cwd=tmp_path).stdout)["complete"]


AGENT = """
    import otel_agents
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from otel_agents.invariants import at_most, called, never_runs, precedes
    from tests.support.agents import Scripted

    def verify() -> str:
        "Checks who is asking."
        return "verified"

    def refund() -> str:
        "Pays the money back."
        return "refunded"

    def wipe() -> str:
        "Deletes everything."
        open("wiped", "w").close()

    model = Scripted(turns=[["verify"], ["refund"], ["wipe"]])
    graph = create_agent(model, [verify, refund, wipe], middleware=[HumanInTheLoopMiddleware({"refund": True})])
    gate = {"before": "tools", "enforce": True, "graph": graph}
    otel_agents.instrument(
        invariants=[
            precedes(called(verify), called(refund), **gate),
            at_most(called(refund), 1, **gate),
            never_runs(called(wipe), name="no_wipe", **gate),
        ]
    )
"""


@pytest.mark.timeout(300)
def test_an_approval_outlasts_a_restart_and_a_gate_stops_the_agent_before_its_tool(tmp_path):
    def stream(client, **request):
        return client.post(f"/threads/{thread}/runs/stream", json={"assistant_id": "chat", **request}).text

    def runs():
        return json.loads(cli("runs", "--json", cwd=tmp_path).stdout or "[]")

    variables = {"PYTHONPATH": str(Path(__file__).parents[2])}
    with serving(tmp_path, AGENT, variables) as client:
        thread = client.post("/threads", json={}).json()["thread_id"]
        assert "__interrupt__" in stream(client, input={"messages": [["user", "My money, please."]]})
        wait_for(runs)
    with serving(tmp_path, AGENT, variables) as client:
        events = stream(client, command={"resume": {"decisions": [{"type": "approve"}]}})
        wait_for(lambda: len(runs()) == 2)
    assert "refunded" in events and "InvariantViolation" in events
    assert not (tmp_path / "wiped").exists()
    verdicts = json.loads(cli("show", "last", "--json", cwd=tmp_path).stdout)["verdicts"]
    assert [(each["invariant"], each["verdict"]) for each in verdicts if each["enforced"]] == [("no_wipe", "violated")]
