"""Subgraphs inside subgraphs, as deep as LangGraph itself goes."""

import asyncio
import re
import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver

import otel_agents
from tests.on_call.support import serving
from tests.reading.support import recording
from tests.support import processes
from tests.support.commands import cli, refused
from tests.support.graphs import chain


@otel_agents.invariant(after="leaf")
def small(run):
    return run.root.state["n"] == 1 and run.state["n"] < 100


@pytest.fixture(autouse=True)
def own_recursion_limit():
    limit = sys.getrecursionlimit()
    yield
    sys.setrecursionlimit(limit)


def play(levels):
    graph = chain(name="g0", leaf=lambda state: {"n": 977})
    for level in range(1, levels + 1):
        graph = chain(name=f"g{level}", sub=graph)
    graph.checkpointer, limit = InMemorySaver(), sys.getrecursionlimit()
    with recording(invariants=[small]):
        assert asyncio.run(graph.ainvoke({"n": 1}, {"configurable": {"thread_id": "t"}}))["n"] == 977
    sys.setrecursionlimit(limit)  # as in a process that only reads


NEARLY_AS_DEEP_AS_IT_GOES = """
    import otel_agents
    from langgraph.checkpoint.memory import InMemorySaver

    for _ in range(150):
        graph = StateGraph(State).add_node("sub", graph).add_edge(START, "sub").compile()
    graph.checkpointer = InMemorySaver()
    assert graph.invoke({"n": 1}, {"thread_id": "untraced"}) == {"n": 2}
    gate = otel_agents.invariant(before="add", enforce=True, name="gate")(lambda run: run.root.state["n"] == 1)
    otel_agents.instrument(invariants=[gate])
    assert graph.invoke({"n": 1}, {"thread_id": "traced"}) == {"n": 2}
"""


def test_an_app_that_just_fits_the_stack_still_runs_when_traced(tmp_path):
    script = processes.write_script(tmp_path, processes.COUNTER_APP, NEARLY_AS_DEEP_AS_IT_GOES)
    result = processes.python(script, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


def test_120_levels_are_read_whole():
    play(120)
    shown = cli("show", "last").out
    assert "sub ran g0" in shown and "small violated" in shown
    assert max(map(len, shown.splitlines())) <= 160
    assert "leaf" in cli("show", "last", "--transcript").out and "leaf" in cli("thread", "t").out
    assert '"g0"' in cli("show", "last", "--json").out
    assert "leaf" in cli("why", "last", "977").out
    assert "small" in cli("findings").out
    assert "small" in cli("check", "--invariants", __name__, expect=1).out
    assert "g0" in cli("report", "last", "-o", "-").out
    cli("golden", "add", "last", "-o", "case.yaml")
    cli("export", "-o", "all.json")
    assert [each.invariant for each in otel_agents.load_run(source="all.json").violations] == ["small"]


def test_300_levels_are_read_in_parts():
    play(300)
    run, titles = "last", []
    while run:
        shown = cli("show", run).out
        titles.append(shown.split()[0])
        run = "".join(re.findall(r"read 128 levels deep; for those below, open run (\w+)", shown))
    assert titles == ["g300", "g171", "g42"] and "small violated" in shown
    assert not otel_agents.load_run().complete
    assert cli("state", "last").json["n"] == 977
    assert "small" in cli("findings").out
    cli("why", "last", "977", expect=3)
    assert "128 levels deep" in cli("check", "--invariants", __name__, expect=3).out
    assert "128 levels deep" in refused("golden", "add", "last", "-o", "case.yaml")
    with serving() as client:
        assert "128 levels deep" in client.get("/runs/last").text
        assert client.get("/threads/t").status_code == client.get("/findings").status_code == 200
