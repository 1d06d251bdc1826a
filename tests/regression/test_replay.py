import asyncio
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from xml.etree import ElementTree

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import RetryPolicy, interrupt

from otel_agents.invariants import must_run
from tests.regression.apps import Cashier, refund, rule, support_desk, unseen
from tests.support.graphs import builder, chain, logs, parallel, raises, writes
from tests.support.processes import COUNTER_APP, cli, write_script

SMALL = rule(lambda state: state["n"] < 5, "small")


def problems(result):
    return [(each["kind"], each["name"]) for case in result.json["cases"] for each in case["problems"]]


def asks(state):
    return {"value": interrupt("?")}


@pytest.mark.parametrize(
    ("case", "nodes", "code", "found"),
    [
        ("", {"a": writes(n=1)}, 0, []),
        ("", {"a": writes(n=9)}, 1, [("invariant", "small")]),
        ("expect: {invariants: []}", {"a": writes(n=9)}, 0, []),
        ("expect: {must_run: [b]}", {"a": writes(n=1)}, 1, [("missing", "b")]),
        ("expect: {must_not_run: [a]}", {"a": writes(n=1)}, 1, [("forbidden", "a")]),
        ("expect: {must_not_run: [pay]}", {"a": chain(pay=writes(n=1))}, 1, [("forbidden", "pay")]),
        ("", {"a": writes(n=1), "b": raises(KeyError("x"))}, 1, [("crash", "b")]),
        ("", {"a": raises(SystemExit(0))}, 1, [("crash", "a")]),
        ("expect: {may_stop: true}", {"a": raises(KeyError("x"))}, 0, []),
        ("expect: {may_stop: true}", {"a": writes(n=9)}, 1, [("invariant", "small")]),
        ("", {"a": chain(inner=raises(KeyError("x")))}, 1, [("crash", "a/inner")]),
        ("config: {recursion_limit: 1}", {"a": writes(n=1), "b": logs("b")}, 1, [("crash", "the graph")]),
        ("", {"a": logs("a")}, 3, [("undecided", "small")]),
        ("", {"a": writes(n=1), "b": asks}, 3, [("undecided", "the case")]),
        ("expect: {invariants: [], must_not_run: [b]}", {"a": asks, "b": logs("b")}, 3, [("undecided", "the case")]),
        ("expect: {may_pause: true}", {"a": writes(n=1), "b": asks}, 3, [("undecided", "the case")]),
        ("expect: {may_pause: true, must_run: [a]}", {"a": writes(n=1), "b": asks}, 0, []),
        ("expect: {may_pause: true}", {"a": raises(KeyError("x"))}, 1, [("crash", "a")]),
        (
            "baseline: [[a], [b]]\nexpect: {must_run: [a]}",
            {"a": writes(n=1), "b": asks},
            3,
            [("undecided", "the case")],
        ),
        ("faults: [{kind: drop_write, node: b}]", {"a": writes(n=1), "b": writes(n=9)}, 0, []),
        (
            "faults: [{kind: drop_write, node: b}]\nexpect: {may_stop: true}",
            {"a": raises(KeyError("API_KEY")), "b": writes(n=1)},
            3,
            [("undecided", "the case")],
        ),
        ("expect: {must_not_run: [a/pay]}", {"a": unseen(chain(pay=writes(n=1)))}, 1, [("forbidden", "a/pay")]),
        ("expect: {must_not_run: [a/payy]}", {"a": unseen(chain(pay=writes(n=1)))}, 3, [("undecided", "a/payy")]),
        ("stubs: {a/payy: null}", {"a": unseen(chain(pay=writes(n=1)))}, 3, [("undecided", "a/payy")]),
        ("resume: [go]", {"a": writes(n=1), "b": asks}, 0, []),
        ("stubs: {a: {n: 1}}", {"a": raises(AssertionError("ran"))}, 0, []),
    ],
)
def test_verdicts_and_exit_codes(project, case, nodes, code, found):
    project.case(f"input: {{}}\n{case}\n")
    result = project.replay(chain(**nodes), "--json", rules=[SMALL])
    assert (result.code, problems(result)) == (code, found)


def test_a_failure_outranks_a_doubt_and_both_are_named(project):
    project.case("input: {n: 9}", "big")
    project.case("input: {nn: 1}", "typo")
    result = project.replay(chain(a=logs("a")), rules=[SMALL])
    assert result.code == 1
    assert "failed    big" in result.out
    assert "small was violated" in result.out
    assert "undecided typo" in result.out
    assert "input has no key nn" in result.out
    assert "real nodes, side effects included" in result.err


def test_a_listed_rule_whose_moment_never_came_is_no_pass(project):
    project.case("input: {}\nexpect: {invariants: [late, must_run_a]}")
    graph = builder([(START, "a")], a=logs("a"), b=logs("b"))
    result = project.replay(graph, "--json", rules=[rule(bool, "late", before="b"), must_run("a")])
    assert (result.code, problems(result)) == (3, [("undecided", "late")])


def test_each_run_has_a_fresh_thread_and_exports_nothing(project, traced):
    saver = InMemorySaver()
    project.case("input: {}")
    graph = chain(checkpointer=saver, a=logs("a")).with_config(configurable={"thread_id": "production"})
    traced.instrument(rule(lambda state: state["log"] == ["a"]))
    result = project.replay(graph, "--repeat", 3, "--json")
    assert (result.code, dict(saver.storage), traced.spans) == (0, {}, [])
    assert "no invariants were loaded" not in result.err
    (trace_id,) = project.replay(graph, "--trace", "--json").json["cases"][0]["trace_ids"]
    assert trace_id == traced.stored().trace_id


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_cases_run_at_the_same_time(project, kind):
    threads, tasks = threading.Barrier(3, timeout=30), asyncio.Barrier(3)

    async def meets(state):
        return {"n": await asyncio.wait_for(tasks.wait(), 30)}

    for name in "abc":
        project.case("input: {}", name)
    assert project.replay(chain(a=meets if kind == "async" else lambda state: {"n": threads.wait()})).code == 0


@pytest.mark.parametrize(
    "sleep", ["def hang(state): time.sleep(600)", "async def hang(state): await asyncio.sleep(600)"]
)
def test_a_hung_node_is_named_and_the_command_still_ends(project, sleep):
    more = f"import asyncio, time\n{sleep}\nbuilder.add_node(hang).add_edge(START, 'hang')\nprint('noise')"
    write_script(project.folder, COUNTER_APP, more)
    project.case("input: {n: 1}")
    done = cli("replay", "golden", "--graph", "app.py:builder", "--timeout", 2, "--json", cwd=project.folder)
    (problem,) = json.loads(done.stdout)["cases"][0]["problems"]
    assert (done.returncode, problem["kind"], problem["name"]) == (1, "timeout", "hang")


def test_a_node_that_blocks_the_event_loop_fails_only_its_own_case(project):
    more = """
        import time
        async def hang(state): time.sleep(state["n"])
        builder.add_node(hang).add_edge(START, "hang")
    """
    write_script(project.folder, COUNTER_APP, more)
    project.case("input: {n: 600}", "first")
    project.case("input: {n: 0}", "second")
    done = cli("replay", "golden", "--graph", "app.py:builder", "--timeout", 3, "-j", 1, "--json", cwd=project.folder)
    assert [case["status"] for case in json.loads(done.stdout)["cases"]] == ["failed", "passed"]
    assert "blocked the event loop" in done.stdout


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_ends_the_command_while_a_node_runs(project):
    more = """
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def hang(state):
            print("started", flush=True)
            time.sleep(600)
        builder.add_node(hang).add_edge(START, "hang")
    """
    write_script(project.folder, COUNTER_APP, more)
    project.case("input: {n: 1}")
    command = [sys.executable, "-m", "otel_agents", "replay", "golden", "--graph", "app.py:builder"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "started\n" in process.stderr
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()


@pytest.mark.parametrize("arguments", [(), ("--async",)])
def test_an_edge_that_exits_is_a_crash(project, arguments):
    project.case("input: {}")
    graph = builder([(START, "a")], a=logs("a")).add_conditional_edges("a", raises(SystemExit(0)))
    result = project.replay(graph, "--json", *arguments)
    assert (result.code, [kind for kind, _ in problems(result)]) == (1, ["crash"])


def test_a_crash_is_not_pinned_on_a_node_whose_retry_succeeded(project):
    project.case("input: {}\nconfig: {recursion_limit: 4}\nfaults: [{kind: fail, node: flaky, times: 1}]")
    flaky = (logs("f"), {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)})
    graph = builder([(START, "flaky"), ("flaky", "loop"), ("loop", "loop")], flaky=flaky, loop=logs("l"))
    assert problems(project.replay(graph, "--json")) == [("crash", "the graph")]


def test_what_was_never_used_is_named(project):
    project.case("input: {n: 1}\nstate: {nn: 1}\nresume: [approve]")
    result = project.replay(chain(validate=logs("a")), "--json", rules=[SMALL, must_run("validat", name="typo")])
    assert (result.code, result.json["never_applied"]) == (0, ["typo"])
    assert result.json["cases"][0]["notes"] == [
        "the graph's state has no key nn, so that part is ignored",
        "the run ended without asking for the last answer in `resume`",
    ]
    assert "typo applied to no run" in project.replay(chain(a=logs("a")), rules=[must_run("b", name="typo")]).out


def test_a_node_that_drift_cannot_see_cannot_be_watched(project):
    project.case("input: {}\nbaseline: [[team]]")
    result = project.replay(chain(team=chain(writer=logs("w"))), "--watch", "writer")
    assert (result.code, "a subgraph as one node" in result.err) == (2, True)


def test_an_agent_with_async_only_middleware_needs_no_flag(project):
    @wrap_model_call
    async def passes_on(request, handler):
        return await handler(request)

    project.case("input: {messages: [hello]}\nexpect: {must_run: [tools]}")
    assert project.replay(create_agent(Cashier(), [refund], middleware=[passes_on])).code == 0


def test_a_factory_gets_the_cases_config(project):
    project.case("input: {}\nconfig: {configurable: {amount: 9}}", "big")
    project.case("input: {}", "usual")
    result = project.replay(
        lambda config: chain(a=writes(n=config["configurable"].get("amount", 1))), "--json", rules=[SMALL]
    )
    assert [case["status"] for case in result.json["cases"]] == ["failed", "passed"]


def test_rules_can_come_from_the_environment(project, monkeypatch):
    monkeypatch.setenv("OTEL_AGENTS_INVARIANTS", "project_app")
    project.app.small = SMALL
    project.case("input: {}")
    assert problems(project.replay(chain(a=writes(n=9)), "--json")) == [("invariant", "small")]


def test_a_file_in_a_package_is_loaded_once_and_its_children_print_aside(project):
    package = project.folder / "src" / "agent"
    package.mkdir(parents=True)
    write_script(package, "", name="__init__.py")
    write_script(package, "STEP = 1", name="steps.py")
    write_script(package, COUNTER_APP, "from .steps import STEP\nimport os\nos.system('echo noise')", name="graph.py")
    rules = """
        import otel_agents
        from agent.graph import graph
        never = otel_agents.invariant(lambda run: False, name="never", graph=graph)
    """
    write_script(project.folder, rules, name="rules.py")
    project.case("input: {n: 1}")
    arguments = ("--graph", "src/agent/graph.py:graph", "--invariants", "rules.py", "--json")
    done = cli("replay", "golden", *arguments, cwd=project.folder)
    assert [problem["kind"] for problem in json.loads(done.stdout)["cases"][0]["problems"]] == ["invariant"]
    assert done.stderr.count("noise") == 1


def test_repeats_give_a_pass_rate(project):
    project.case("input: {}")
    answers = itertools.cycle([1, 1, 1, 9])
    graph = chain(a=lambda state: {"n": next(answers)})
    result = project.replay(graph, "--repeat", 8, rules=[SMALL])
    assert (result.code, "6 of 8 runs passed (75%)" in result.out, "(2 of 8 runs)" in result.out) == (1, True, True)
    assert project.replay(graph, "--repeat", 8, "--min-pass-rate", 0.75, rules=[SMALL]).code == 0


def test_stubs_on_the_command_line(project):
    project.case("input: {n: 1}")
    project.app.cheap = writes(n=9)
    graph = chain(pay=raises(AssertionError("ran")))
    assert project.replay(graph, "--stub", "pay", rules=[SMALL]).code == 0
    assert problems(project.replay(graph, "--stub", "pay=project_app:cheap", "--json", rules=[SMALL])) == [
        ("invariant", "small")
    ]
    assert "did you mean 'pay'" in project.replay(graph, "--stub", "pya").err


def longer():
    return chain(**{name: logs(name) for name in ("a", "b", "extra", "c", "d")})


@pytest.mark.parametrize(
    ("arguments", "code", "flagged"),
    [
        ((), 0, True),
        (("--fail-on-drift",), 1, True),
        (("--fail-on-drift", "--drift-threshold", 0.2), 0, False),
        (("--fail-on-drift", "--drift-threshold", 0.2, "--watch", "c"), 1, True),
        (("--fail-on-drift", "--drift-threshold", 0.2, "--watch", "d"), 0, False),
    ],
)
def test_drift(project, arguments, code, flagged):
    project.case("input: {}\nbaseline: [[a], [b], [c], [d]]")
    result = project.replay(longer(), *arguments)
    assert (result.code, "drift: 20% of the path changed, at 3: +extra" in result.out) == (code, flagged)


NEW = "[[a], [b], [extra], [c], [d]]"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# why\r\nbaseline: [[a]]  # old\r\ninput: {}\r\n", f"# why\r\nbaseline: {NEW}  # old\r\ninput: {{}}\r\n"),
        ("baseline:\n  - [a]\n  - - b\n\n# kept\ninput: {}\n", f"baseline: {NEW}\n\n# kept\ninput: {{}}\n"),
        ("\ufeffinput: {}  # 雷", f"\ufeffinput: {{}}  # 雷\nbaseline: {NEW}\n"),
        ("input: {}\n...\n", f"input: {{}}\nbaseline: {NEW}\n...\n"),
        ("baseline:\ninput: {}\n", f"baseline: {NEW}\ninput: {{}}\n"),
        ('{"input": {}}', '{"baseline": [["a"], ["b"], ["extra"], ["c"], ["d"]], "input": {}}'),
    ],
)
def test_accepting_drift_changes_only_the_baseline(project, before, after):
    path = project.case(before.encode())
    assert project.replay(longer(), "--accept-drift").code == 0
    assert path.read_bytes().decode() == after
    assert project.replay(longer(), "--fail-on-drift").code == 0


def test_a_failing_path_is_never_accepted(project):
    path = project.case("input: {n: 9}\nbaseline: [[a]]\n")
    assert project.replay(longer(), "--accept-drift", "--save-writes", rules=[SMALL]).code == 1
    assert (path.read_text(), len(list(path.parent.iterdir()))) == ("input: {n: 9}\nbaseline: [[a]]\n", 1)


def test_reports_hold_the_results_and_names_stay_text(project):
    project.case('name: "<b>|[x](y) \\e[31m ```"\ninput: {n: 9}', "bad")
    project.case("input: {}", "doubtful")
    project.case("input: {n: 1}\nbaseline: [[a]]", "moved")
    graph = parallel(a=logs("a"), b=logs("b"))
    result = project.replay(graph, "--junit", "out/junit.xml", "--markdown", "out/summary.md", rules=[SMALL])
    assert "\x1b" not in result.out
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [case[0].tag for case in suite] == ["failure", "error", "system-out"]
    assert suite[0][0].get("message").startswith("small was violated")
    lines = (project.folder / "out" / "summary.md").read_text().splitlines()
    assert lines[0] == "## Golden cases: 1 failed, 1 undecided, 1 passed; 1 drifted from the baseline"
    assert lines[4].startswith(r"| \<b\>\|\[x\](y) \\x1b\[31m \`\`\` | **failed** | 0/1 | small was violated")
    assert "+b" in lines[6]


def test_a_terminal_gets_a_progress_bar(project, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    project.case("input: {}")
    assert "Replaying" in project.replay(chain(a=logs("a"))).err


FACTORIES = """
    import contextlib

    def make(): return builder
    async def amake(config): return graph
    def broken(): raise OSError("no key")

    @contextlib.asynccontextmanager
    async def managed(config):
        yield graph
"""


@pytest.mark.parametrize(
    ("source", "error"),
    [
        *((f"counter_app.py:{name}", "") for name in ("graph", "builder", "make", "amake", "managed")),
        ("one.json", ""),
        ("langgraph.json:b", ""),
        ("langgraph.json", "it has a, b"),
        ("counter_app.py", "write file.py:name"),
        ("counter_app.py:grph", "did you mean 'graph'"),
        ("counter_app.py:START", "expected a LangGraph graph"),
        ("counter_app.py:broken", "OSError: no key"),
        ("none.py:graph", "no such file"),
    ],
)
def test_what_graph_can_name(project, source, error):
    write_script(project.folder, COUNTER_APP, FACTORIES, name="counter_app.py")
    graphs = {"a": "./counter_app.py:graph", "b": {"path": "./counter_app.py:make"}}
    (project.folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    (project.folder / "one.json").write_text(json.dumps({"graphs": {"a": graphs["a"]}}))
    project.case("input: {n: 1}\nexpect: {must_run: [add]}")
    result = project.cli("replay", "golden", "--graph", source)
    assert (result.code, error in result.err) == (2 if error else 0, True), result


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{$type: dataclass, $class: Desk, region: eu, limt: 9}", "context.limt: Desk has no such field; did you mean"),
        ("{$type: model, $class: Approval, buy: ops}", "context.buy: Approval has no such field; did you mean"),
    ],
)
def test_a_misspelt_field_of_a_model_is_refused(project, value, message):
    project.case(f"input: {{}}\ncontext: {value}")
    result = project.replay(support_desk([]))
    assert (result.code, f"case.yaml:2: {message}" in result.err) == (2, True)
