"""A run without its model, or one that reaches for the network, says nothing about the app."""

import asyncio
import contextlib
import socket
import sys
import threading

import pytest

from otel_agents import invariant
from tests.playback.support import Model, one_node

AT_MOST_100 = invariant(lambda run: run.state["out"] <= 100, name="at_most_100")


def unreachable(messages):
    raise ConnectionError("no model here")


def falling_back(default, model=None):
    def work():
        try:
            return int((model or Model(reply=unreachable)).invoke("How many?").text)
        except ConnectionError:
            return default

    return one_node(work)


@pytest.mark.parametrize(
    "app", [falling_back(0), falling_back(999), one_node(lambda: Model(reply=unreachable).invoke("Hi"))]
)
def test_a_live_run_in_which_no_model_call_succeeded_is_undecided(app, project):
    project.case("input: {given: 1}")
    result = project.replay(app, "--record", rules=[AT_MOST_100])
    assert (result.code, "no model call succeeded" in result.out, "crashed" in result.out) == (3, True, False)
    assert not list(project.folder.rglob("*.calls.json"))


def test_a_model_that_hangs_is_no_agents_fault(project):
    project.case("input: {given: 1}")
    released = threading.Event()
    app = one_node(lambda: Model(reply=lambda messages: str(released.wait(30))).invoke("Hi").text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os._exit", sys.exit)
        result = project.replay(app, "--timeout", 0.3)
    released.set()
    assert (result.code, "none of them answered in time" in result.out) == (3, True)


@pytest.mark.parametrize(("default", "code"), [(0, 0), (999, 1)])
def test_a_case_can_test_the_fallback(default, code, project):
    project.case("input: {given: 1}\nexpect: {may_fall_back: true}")
    assert project.replay(falling_back(default), rules=[AT_MOST_100]).code == code


def test_one_answer_is_enough_for_a_verdict(project):
    project.case("input: {given: 1}")
    model = Model(reply=unreachable).with_fallbacks([Model(reply=lambda messages: "999")])
    result = project.replay(falling_back(0, model), rules=[AT_MOST_100])
    assert (result.code, "1 of 2 model calls failed, the first with ConnectionError" in result.out) == (1, True)


def test_a_node_that_no_longer_asks_its_model_is_undecided_offline(offline):
    offline.record(lambda: falling_back(0, Model(reply=lambda messages: "5")).invoke({"given": 1}))
    assert "work called a model when it was recorded" in offline.replay(one_node(lambda: 0), expect=3).out
    offline.add_to_case("expect: {may_fall_back: true}")
    offline.replay(one_node(lambda: 0))


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening


def connect(address):
    with contextlib.suppress(OSError):
        socket.create_connection(address).close()


def in_a_thread(address):
    thread = threading.Thread(target=connect, args=(address,))
    thread.start()
    thread.join()


def with_asyncio(address):
    async def work():
        with contextlib.suppress(OSError):
            (await asyncio.open_connection(*address))[1].close()

    asyncio.run(work())


@pytest.mark.parametrize("way", [connect, in_a_thread, with_asyncio])
def test_a_connection_is_refused_and_named_unless_it_is_allowed(way, server, offline, project):
    project.case("input: {given: 1}")
    host, port = address = server.getsockname()
    app = one_node(lambda: way(address))
    assert f"tried to connect to {host}:{port}" in offline.replay(app, expect=3).out
    offline.replay(app, "--allow-host", f"localhost:{port + 1}", expect=3)
    with pytest.raises(BlockingIOError):
        server.accept()
    for allowed in (host, f"localhost:{port}"):
        offline.replay(app, "--allow-host", allowed)
        server.accept()[0].close()
    connect(address)  # the guard has gone with the run
    server.accept()[0].close()


def test_nothing_is_sent_on_a_connection_from_before(server, offline, project):
    project.case("input: {given: 1}")
    with socket.create_connection(server.getsockname()) as early, server.accept()[0] as accepted:
        assert "work tried to connect" in offline.replay(one_node(lambda: early.sendall(b"pay")), expect=3).out
        assert accepted.recv(10) == b""


def test_a_connection_as_the_app_is_loaded_is_refused_too(server, project):
    project.case("input: {given: 1}")
    (project.folder / "connecting.py").write_text(f"import socket\nsocket.create_connection({server.getsockname()})")
    result = project.cli("replay", "golden", "--graph", "connecting.py:graph", "--offline")
    assert (result.code, "--allow-host 127.0.0.1:" in result.err) == (2, True)
    with pytest.raises(BlockingIOError):
        server.accept()
