"""`golden add` and gates on a thread in a real PostgreSQL."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.types import Command, interrupt
from psycopg import connect

from tests.core.test_gates_across_workers import PAUSES, SOUND, YES, copied
from tests.regression.apps import ANSWERS, case_data, handle_ticket, support_desk, ticket
from tests.regression.conftest import project  # noqa: F401 (a fixture)
from tests.support.graphs import parallel, thread

# ruff: noqa: F811


def program(name):
    found = shutil.which(name) or max(map(str, Path("/usr/lib/postgresql").glob(f"*/bin/{name}")), default=None)
    assert found, f"{name} is missing: install PostgreSQL (on Debian, the postgresql package)"
    return found


@pytest.fixture(scope="module")
def server():
    """The address of a server of our own. It refuses to run as root."""
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, **user)

        def run(name, *arguments):
            subprocess.run([program(name), "-D", f"{folder}/data", *arguments], check=True, cwd=folder, **user)

        run("initdb", "--auth=trust", "--username=app", "--encoding=UTF8", "--locale=C", "--no-sync")
        settings = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        run("pg_ctl", "--wait", "--log", f"{folder}/log", "-o", settings, "start")
        try:
            yield f"127.0.0.1:{port}"
        finally:
            run("pg_ctl", "--wait", "--mode=immediate", "stop")


@pytest.fixture(scope="module")
def saver(server):
    with PostgresSaver.from_conn_string(f"postgresql://app@{server}/postgres") as opened:
        opened.setup()
        with connect(f"postgresql://app@{server}/postgres") as connection:
            connection.execute("CREATE ROLE reader LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader")
        yield opened


def test_an_untraced_thread_becomes_a_case_with_read_access_alone(project, server, saver):
    handle_ticket(saver)
    result = project.add("--checkpoints", f"postgresql://reader@{server}/postgres", "--thread", "t-1")
    assert result.code == 0, result
    assert case_data(project)["baseline"] == [["read"], ["ask"]]
    seen, before = [], len(list(saver.list(None)))
    assert project.replay(support_desk(seen, saver), "--fail-on-drift").code == 0
    assert seen == [(ticket(), None), ANSWERS]
    assert len(list(saver.list(None))) == before


def test_a_later_turn_with_parallel_questions(project, server, saver):
    def asks(name):
        return lambda state: (
            {"log": [interrupt(name)]} if state["n"] else {"value": "first turn"} if name == "a" else {}
        )

    graph = parallel(checkpointer=saver, z=asks("z"), a=asks("a"), m=asks("m"))
    config = {"configurable": {"thread_id": "t-2"}}
    graph.invoke({"n": 0}, config)
    waiting = graph.invoke({"n": 1}, config)["__interrupt__"]
    graph.invoke(Command(resume={each.id: each.value.upper() for each in waiting}), config)
    assert project.add("--checkpoints", f"postgresql+psycopg://reader@{server}/postgres", "--thread", "t-2").code == 0
    data = case_data(project)
    assert (data["input"], data["state"]["value"], data["resume"]) == ({"n": 1}, "first turn", ["A", "M", "Z"])


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("postgresql://reader:hunter2@{}/postgres", "there is no thread 'none'"),
        ("postgresql://reader:hunter2@{}/template1", "has no LangGraph checkpoints"),
        ("postgresql://stranger:hunter2@{}/postgres", "cannot read checkpoints from Postgres"),
        ("postgresql://reader:hunter2%zz@{}/postgres", "not a valid Postgres address"),
    ],
)
def test_errors_name_the_cause_and_never_the_password(project, server, saver, address, message):
    result = project.add("--checkpoints", address.format(server), "--thread", "none")
    assert (result.code, message in result.err, "hunter2" in result.err) == (2, True, False)


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("pause", ["in the checking node", "beside it", "in a subgraph"])
def test_a_gates_evidence_survives_a_restart(traced, saver, pause, durability):
    graph, config = PAUSES[pause](saver), thread()
    for given in ({"n": 1}, YES):
        traced.restart(SOUND["at_most"], SOUND["a helper"])
        result = graph.invoke(given, config, durability=durability)
    assert result["other"] == "paid"


def test_a_gate_finds_the_original_of_a_copied_checkpoint(traced, saver):
    graph, config = PAUSES["breakpoint"](saver), thread()
    traced.instrument(SOUND["at_most"])
    graph.invoke({"n": 1}, config)
    copied(graph, config)
    assert graph.invoke(None, config)["other"] == "paid"
