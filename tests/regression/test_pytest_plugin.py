import textwrap

import pytest

from tests.support.processes import COUNTER_APP, python, write_script

RULES = """
    import otel_agents

    @otel_agents.invariant
    def small(run):
        return run.state["n"] < 5
"""
TESTS = """
    from app import graph, small
    from otel_agents.testing import assert_holds, faults

    def test_plain_invoke_is_recorded(agent_runs):
        graph.invoke({"n": 1})
        assert_holds(agent_runs.last, small)

    def test_each_test_has_its_own_runs(agent_runs):
        run = agent_runs.record(graph, {"n": 1})
        assert agent_runs == [run]

    def test_forced(agent_runs):
        assert_holds(agent_runs.record(graph, {"n": 1}, faults=[faults.force("add", {"n": 7})]), small)
"""
CONFIGURATION = """
    [pytest]
    otel_agents_golden = golden
    otel_agents_graph = app.py:graph
    otel_agents_invariants = app.py
"""


def run_pytest(folder, *arguments):
    return python(
        "-m", "pytest", "-q", "-p", "no:hypothesispytest", "-p", "no:langsmith_plugin", *arguments, cwd=folder
    )


def test_fixture_assertions_and_golden_files_under_xdist(project):
    write_script(project.folder, COUNTER_APP, RULES)
    write_script(project.folder, TESTS, name="test_app.py")
    (project.folder / "pytest.ini").write_text(textwrap.dedent(CONFIGURATION))
    (project.folder / "other.yaml").write_text("not: a case")
    project.case("input: {n: 1}", "good")
    project.case("input: {n: 1}\nbaseline: [[other]]", "moved")
    project.case("input: {n: 8}", "big")
    project.case("inptu: {}", "typo")
    done = run_pytest(project.folder, "-n", "2")
    assert "3 failed, 4 passed" in done.stdout, done.stdout + done.stderr
    for text in (
        "FAILED golden/big.yaml::big",
        "step 1: add wrote n = 9",
        "typo.yaml:1: inptu: no such field",
        "DriftWarning: drift: 100% of the path changed, at 1: +add -other",
        "step 1: add wrote n = 7",
        "- agent runs -",
        "faults: force('add')",
    ):
        assert text in done.stdout


def test_a_suite_that_does_not_use_it_loads_nothing(project):
    test = """
        import sys

        def test_modules(pytestconfig):
            ours = {name for name in sys.modules if name.startswith(("otel_agents", "langgraph", "opentelemetry"))}
            plugin = pytestconfig.pluginmanager.get_plugin("otel_agents")
            assert ours == {"otel_agents", plugin.__name__}
            hooks = pytestconfig.pluginmanager.get_hookcallers(plugin)
            assert {hook.name for hook in hooks} == {"pytest_addoption", "pytest_configure"}
    """
    write_script(project.folder, test, name="test_other.py")
    project.case("input: {}")
    assert "1 passed in" in run_pytest(project.folder).stdout


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        (CONFIGURATION, "there are no cases in"),
        ("[pytest]\notel_agents_golden = golden", "needs otel_agents_graph"),
        (CONFIGURATION + "    otel_agents_timeout = 5m", "a number of seconds"),
    ],
)
def test_a_configuration_that_would_test_nothing_is_an_error(project, configuration, message):
    (project.folder / "pytest.ini").write_text(textwrap.dedent(configuration))
    done = run_pytest(project.folder)
    assert (done.returncode, message in done.stderr) == (4, True)


def test_cases_in_a_hidden_folder_do_not_count_since_pytest_skips_it(project):
    (project.folder / "pytest.ini").write_text(textwrap.dedent(CONFIGURATION))
    (project.folder / "golden" / ".drafts").mkdir(parents=True)
    (project.folder / "golden" / ".drafts" / "case.yaml").write_text("input: {}")
    done = run_pytest(project.folder)
    assert (done.returncode, "there are no cases in" in done.stderr) == (4, True)


def test_the_fixture_sees_other_threads_and_an_instrument_call_in_the_test(project):
    tests = """
        import threading
        import otel_agents
        from app import graph, small

        def test_thread(agent_runs):
            thread = threading.Thread(target=graph.invoke, args=({"n": 1},))
            thread.start()
            thread.join()
            assert agent_runs.last.state["n"] == 2

        def test_nothing_is_left_behind(pytestconfig):
            assert not (pytestconfig.rootpath / ".otel-agents").exists()
            from langgraph.pregel._loop import PregelLoop
            assert not hasattr(PregelLoop.tick, "__wrapped__")

        def test_instrument(agent_runs):
            otel_agents.instrument(invariants=[small])
            graph.invoke({"n": 8})
            assert agent_runs.last.violated

        def test_already_instrumented(agent_runs):
            graph.invoke({"n": 1})
            assert [each.verdict for each in agent_runs.last.verdicts] == ["held"]
    """
    write_script(project.folder, COUNTER_APP, RULES)
    write_script(project.folder, tests, name="test_app.py")
    done = run_pytest(project.folder)
    assert "4 passed" in done.stdout, done.stdout
    assert len(project.cli("runs", "--json").json) == 2


def test_cases_outside_testpaths_run_and_one_that_hangs_lets_pytest_end(project):
    more = """
        import time
        from otel_agents.invariants import must_run
        builder.add_node("wait", lambda state: time.sleep(state["n"])).add_edge(START, "wait")
        graph = builder.compile()
        typo = must_run("addd", name="typo")
    """
    write_script(project.folder, COUNTER_APP, RULES, more)
    (project.folder / "tests").mkdir()
    (project.folder / "pytest.ini").write_text(
        textwrap.dedent(CONFIGURATION) + "testpaths = tests\notel_agents_timeout = 3\n"
    )
    project.case("input: {n: 600}", "hangs")
    project.case("input: {n: 0}\nresume: [yes]", "quick")
    done = run_pytest(project.folder)
    for text in (
        "1 failed, 1 passed",
        "wait timed out",
        "typo applied to no run",
        "without asking for the last answer",
    ):
        assert text in done.stdout
