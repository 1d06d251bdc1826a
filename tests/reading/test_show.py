import re

import pytest
from langgraph.graph import END, START
from langgraph.types import Send
from rich.cells import cell_len

import otel_agents
from tests.reading.support import recording
from tests.support.commands import cli
from tests.support.graphs import builder, chain, parallel, writes


def test_a_wide_step_shows_the_nodes_that_stand_out_with_their_subgraphs():
    def inner(state):
        otel_agents.decision(f"item {state['n']}.", choice="go", confidence=0.1 if state["n"] == 15 else 0.9)
        if state["n"] == 19:
            raise ValueError("the last one failed")

    sub = chain(name="sub", inner=inner)
    made = builder([], worker=lambda state: sub.invoke(state) and None)
    made.add_conditional_edges(START, lambda state: [Send("worker", {"n": n}) for n in range(20)])
    rule = otel_agents.invariant(lambda run: run.state["n"] != 17, name="not_17", graph="sub")
    with recording(invariants=[rule]), pytest.raises(ValueError, match="the last one"):
        made.compile().invoke({}, {"max_concurrency": 1})
    out = cli("show", "last").out
    expected = [*map(str, range(9)), "15", "17", "19"]
    assert re.findall(r"got \{n: (\d+)\}", out) == re.findall(r"item (\d+)\.", out) == expected
    assert "and 8 more" in out
    (failed,) = re.findall(r"worker ran sub: error  run (\w+) · input \{n: 19\}", out)
    assert cli("state", failed, "--key", "n").json == 19


def test_a_verdict_that_repeats_is_counted():
    made = builder([(START, "count")], count=lambda state: {"n": state["n"] + 1})
    made.add_conditional_edges("count", lambda state: "count" if state["n"] < 10 else END)
    with recording(invariants=[otel_agents.invariant(lambda run: False, name="never", every_step=True)]):
        made.compile().invoke({"n": 0})
    out = cli("show", "last").out
    assert re.findall(r"never violated at step (\d+)", out) == ["1", "2", "3"] and "10 times in all" in out
    assert cli("runs", "--json").json[0]["trace_id"] in out


@pytest.mark.parametrize("columns", [12, 40, 73, 120])
def test_boxes_fit_the_terminal_and_lose_no_text(monkeypatch, columns):
    name = "§" * 70
    with recording():
        parallel(**{name: writes(value="北京" * 40), "b": writes(other="é" * 150), "c": writes(n=1)}).invoke({})
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))
    out = re.sub(r"\x1b\[[\d;]*m", "", cli("show", "last").out)
    widths = {cell_len(line) for line in out.splitlines() if line.lstrip()[:1] in "╭│╰"}
    assert len(widths) == 1 and columns - 3 < max(map(cell_len, out.splitlines())) <= columns
    assert (out.count("京"), out.count("é")) == (40, 150) and out.count("§") >= 70
