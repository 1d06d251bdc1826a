import gzip
import json
import os
import stat
import subprocess
import sys

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.func import entrypoint, task
from langgraph.graph import END, START

import otel_agents
from tests.reading.support import play_order, recording
from tests.support.commands import cli, refused
from tests.support.examples import play
from tests.support.graphs import builder, chain, writes
from tests.support.internals import set_limits
from tests.support.otlp import save, spans_of, with_spans


def test_the_decision_log_tells_what_each_agent_received_chose_and_changed():
    with recording():
        play_order()
    exported = cli("export", "last", "--format", "decisions").json
    entries = exported["entries"]
    assert exported["version"] == 1
    assert [(entry["step"], entry["node"], entry["outcome"]) for entry in entries if entry["graph"] == "order"] == [
        (1, "plan", "ok"),
        (2, "pack", "ok"),
        (2, "pack", "ok"),
        (3, "approve", "interrupted"),
        (3, "weigh", "ok"),
        (3, "approve", "ok"),
        (3, "weigh", "restored"),
        (4, "customs", "ok"),
        (5, "ship", "ok"),
    ]
    plan, nuts, *_, customs, declare, _ = entries
    assert plan["received"] == {"n": 0, "log": [], "metrics": {}}
    assert plan["decisions"] == [
        {"choice": "rail", "reason": "it is cheapest", "rejected": {"air": "too dear"}, "confidence": 0.8}
    ]
    assert plan["writes"]["log"] == ["plan"] and {"op": "replace", "path": "/n", "value": 1} in plan["patch"]
    assert plan["start_time"] <= plan["end_time"] <= nuts["start_time"]
    assert nuts["received"] == {"other": "nuts"}
    assert [(call["name"], call["arguments"], call["result"]) for call in nuts["tool_calls"]] == [
        ("stock", {"item": "nuts"}, {"item": "nuts", "left": 7})
    ]
    assert (customs["received"]["other"], declare["graph"], declare["writes"]) == ("yes", "customs", {"n": 2})
    assert cli("show", "last", "--decisions", "--json").json == entries[5:]


def test_show_gives_the_same_in_words():
    with recording():
        play_order()
    resumed, paused = (run["run_id"] for run in cli("runs", "--json").json)
    for view in (cli("show", paused).out, cli("show", paused, "--decisions").out):
        text = " ".join(view.split())
        for words in ("chose rail (0.8): it is cheapest", "not air: too dear", 'tool stock {item: "nuts"}', "received"):
            assert words in text
    assert 'changed log ← ["plan"] n = 1' in " ".join(cli("show", paused, "--decisions").out.split())
    assert f"continues run {paused}" in cli("show", resumed).out


def test_an_entrypoint_received_its_input_and_a_task_its_arguments():
    @task
    def double(n):
        return 2 * n

    @entrypoint()
    def flow(order):
        return double(order["count"]).result()

    with recording():
        flow.invoke({"count": 21})
    assert cli("show", "last", "--decisions", "--json").json[0]["received"] == {"count": 21}
    _, of_flow, of_task = (" ".join(entry.split()) for entry in cli("show", "last", "--decisions").out.split("\n\n"))
    assert "received count: 21" in of_flow and "received args: [21]" in of_task


def test_model_calls_are_shown_with_their_tokens():
    usage = {"input_tokens": 12, "output_tokens": 5, "total_tokens": 17}
    model = GenericFakeChatModel(messages=iter([AIMessage("hello", usage_metadata=usage)]))
    with recording():
        chain(ask=lambda state: {"value": model.invoke("hi").content}).invoke({})
    (call,) = cli("show", "last", "--json").json["steps"][0]["nodes"][0]["model_calls"]
    assert (call["outcome"], call["input_tokens"], call["output_tokens"]) == ("ok", 12, 5)
    assert "tokens 12 in and 5 out" in cli("show", "last").out


def test_a_users_text_stays_text():
    nasty = "[red]x[/red] \x1b[2J\x9b\u202e"

    def node(state):
        otel_agents.decision(nasty, choice=nasty, rejected={nasty: nasty})
        return {"value": {nasty: nasty}}

    with recording():
        chain(name=nasty, node=node).invoke({}, {"configurable": {"thread_id": nasty}})
    commands = ["runs", "runs --json", "show last", "show last --decisions", "state last", "state last --diff-step 0"]
    for command in (*commands, "state last --key value --history", "export last --format decisions", "export last"):
        out = cli(*command.split()).out
        assert "[red]x[/red]" in out and not {"\x1b", "\x9b", "\u202e"} & set(out), command


def test_output_grows_linearly_though_the_state_grows_at_each_step(monkeypatch):
    set_limits(monkeypatch, json_budget=2000)

    def sizes(steps):
        made = builder([(START, "grow")], grow=lambda state: {"value": [*state["value"], "x" * 100]})
        made.add_conditional_edges("grow", lambda state: "grow" if len(state["value"]) < steps else END)
        with recording():
            made.compile().invoke({"value": []}, {"recursion_limit": 999})
        commands = ("show last --json", "export last --format decisions", "state last --key value --history --json")
        return [len(cli(*command.split()).out) for command in commands]

    assert all(long < 4.4 * short for short, long in zip(sizes(30), sizes(120), strict=True))
    last = cli("export", "last", "--format", "decisions").json["entries"][-1]
    assert last["received"]["value"] == {"$type": "omitted", "key": "value", "step": 119}
    assert last["patch"] == [{"op": "add", "path": "/value/119", "value": "x" * 100}]


def test_an_incomplete_run_still_shows_what_arrived(order, tmp_path):
    path = save(tmp_path / "t.json", with_spans(order, [s for s in spans_of(order) if s["name"] == "node plan"]))
    shown = cli("show", "last", "--from", path).out
    assert "incomplete: the run's own span is missing" in shown and "it is cheapest" in shown and "n ← 1" in shown
    exported = cli("export", "last", "--format", "decisions", "--from", path)
    (entry,) = exported.json["entries"]
    assert (entry["complete"], entry["received"]) == (False, {"$type": "unknown"}) and "incomplete" in exported.err


def test_an_export_reads_back_the_same_and_is_private(tmp_path):
    with recording():
        play_order()
        play("overcommit")
    cli("export", "-o", "all.jsonl.gz")
    assert [
        len(json.loads(line)) for line in gzip.decompress((tmp_path / "all.jsonl.gz").read_bytes()).splitlines()
    ] == [1] * 3
    assert stat.S_IMODE(os.stat("all.jsonl.gz").st_mode) == 0o600
    for run in cli("runs", "--json").json:
        assert cli("show", run["run_id"], "--json") == cli("show", run["run_id"], "--json", "--from", "all.jsonl.gz")
    cli("export", "--graph", "fiber-cut", "-o", "one.json")
    assert [run["graph"] for run in cli("runs", "--json", "--from", "one.json").json] == ["fiber-cut"]


def test_a_failed_export_destroys_nothing(tmp_path):
    with recording():
        chain(a=writes(n=1)).invoke({})
    (tmp_path / "kept.json").write_text("precious")
    assert "no run" in refused("export", "ffffffff", "-o", "kept.json")
    assert "no matching runs" in refused("export", "--graph", "other", "-o", "kept.json")
    assert "not both" in refused("export", "last", "--graph", "other")
    assert "is where the runs are read from" in refused("export", "-o", ".otel-agents/traces.db")
    assert "is where the runs are read from" in refused("export", "-o", ".otel-agents/traces.db-wal")
    (tmp_path / "cold").mkdir()
    cli("export", "-o", "cold/day.json")
    assert "is where the runs are read from" in refused("export", "last", "--from", "cold", "-o", "cold/day.json")
    assert "cannot write" in refused("export", "-o", "no/such/folder.json")
    assert (tmp_path / "kept.json").read_text() == "precious" and len(cli("runs", "--json").json) == 1


def test_a_closed_pipe_is_no_violation():
    with recording():
        play("healthy")
    reading, writing = os.pipe()
    os.close(reading)
    for command in ("show last", "show last --json", "export"):
        done = subprocess.run(
            [sys.executable, "-m", "otel_agents", *command.split()], stdout=writing, stderr=subprocess.PIPE
        )
        assert (done.returncode, done.stderr) == (141, b"")
    os.close(writing)


def test_a_report_goes_to_a_file_or_to_standard_output(tmp_path):
    with recording():
        play("healthy")
    written = cli("report", "last", "--json").json
    assert written["output"] == f"run-{cli('runs', '--json').json[0]['run_id']}.html"
    assert cli("report", "last", "-o", "-").out == (tmp_path / written["output"]).read_text(encoding="utf-8")
