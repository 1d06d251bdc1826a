"""`demo`, `run`, `doctor` and `opentelemetry-instrument`, as a user starts them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import COUNTER_APP, cli, python, write_script
from tests.support.receivers import HttpReceiver

RULES = """
    import otel_agents
    from otel_agents.invariants import must_run

    @otel_agents.invariant
    def small(run):
        return run.state["n"] < 2

    MORE = [must_run("add")]
"""


def test_the_demo_shows_the_overcommit_and_so_does_show_last(tmp_path):
    done = cli("demo", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    healthy, overcommit = done.stdout.split("fiber-cut, overcommit")
    assert ("violated" in healthy, "simulated" in healthy, "102% of the headroom" in overcommit) == (False, True, True)

    shown = cli("show", "last", cwd=tmp_path)
    assert shown.returncode == 0
    assert any(
        all(f" {region} " in line for region in ("dal", "lv", "nyc", "sf")) for line in shown.stdout.splitlines()
    )
    for expected in ("merge regions ← dal, lv, nyc, sf", "no_overcommit violated", "read headroom after step 4: 100"):
        assert expected in shown.stdout


def test_run_passes_arguments_loads_rules_and_exits_with_the_scripts_code(tmp_path):
    write_script(tmp_path, RULES, name="rules.py")
    write_script(tmp_path, COUNTER_APP, "import sys; print(__name__, sys.argv, graph.invoke({'n': 1})); sys.exit(7)")
    done = cli("run", "--invariants", "rules.py", "app.py", "--help", "-m", "x y", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (7, "__main__ ['app.py', '--help', '-m', 'x y'] {'n': 2}\n")
    assert done.stderr == "otel-agents: violated: small\n"
    verdicts = json.loads(cli("show", "last", "--json", cwd=tmp_path).stdout)["verdicts"]
    assert {verdict["invariant"]: verdict["verdict"] for verdict in verdicts} == {
        "small": "violated",
        "must_run_add": "held",
    }


def test_run_takes_a_module_that_instruments_itself_and_fails(tmp_path):
    own = "otel_agents.instrument(invariants=[small]); graph.invoke({'n': 1}); raise EOFError('its own')"
    write_script(tmp_path, COUNTER_APP, RULES, f"if __name__ == '__main__': {own}")
    done = cli("run", "--invariants", "app", "-m", "app", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.endswith("EOFError: its own\notel-agents: violated: small\n")


@pytest.mark.parametrize("target", [["app.py"], ["-m", "app"], ["folder"]])
def test_a_script_sees_what_it_would_see_under_python(tmp_path, target):
    script = """
        import atexit, pickle, sys
        class Job: ...
        print(__file__, sys.argv, sys.path[0], __package__, type(__builtins__), type(__loader__), sys.excepthook)
        atexit.register(lambda: print(pickle.loads(pickle.dumps(Job())).__class__, sys.argv))
    """
    (tmp_path / "folder").mkdir()
    for name in ("app.py", "folder/__main__.py"):
        write_script(tmp_path, script, name=name)
    plain, traced = python(*target, "--", "x", cwd=tmp_path), cli("run", *target, "--", "x", cwd=tmp_path)
    assert (traced.stdout, traced.stderr) == (plain.stdout, "") and "__main__.Job" in plain.stdout


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["run", "missing.py"], "there is no file 'missing.py'"),
        (["run", "--invariants", "empty.py", "empty.py"], "defines no invariants"),
        (["run", sys.executable, "empty.py"], "give the script itself"),
        (["demo", "--scenario", "nope"], "has no scenario 'nope'"),
    ],
)
def test_bad_usage_is_exit_code_2_with_the_cause(tmp_path, arguments, problem):
    (tmp_path / "empty.py").touch()
    done = cli(*arguments, cwd=tmp_path)
    assert (done.returncode, problem in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_doctor_says_where_telemetry_goes_and_warns(tmp_path):
    local = json.loads(cli("doctor", "--json", cwd=tmp_path, env={"OTEL_TRACES_SAMPLER": "traceidratio"}).stdout)
    assert ("local store" in local["spans"], local["metrics"], local["message_text"]) == (True, "nowhere", "recorded")
    assert [warning.split(" ")[0] for warning in local["warnings"]] == ["head", "metrics"]

    with HttpReceiver() as receiver:
        address = receiver.env["OTEL_EXPORTER_OTLP_ENDPOINT"]
        remote = cli(
            "doctor", cwd=tmp_path, env={"OTEL_EXPORTER_OTLP_ENDPOINT": address.replace("//", "//me:hunter2@")}
        )
    assert remote.stdout.count(f"OTLP over HTTP at {address}") == 2
    assert ("warning" in remote.stdout, "hunter2" in remote.stdout, "left out" in remote.stdout) == (False, False, True)


@pytest.mark.parametrize(
    ("endpoint", "problem"),
    [
        ("127.0.0.1:4318", "must begin with http"),
        ("http://127.0.0.1:x", "not a URL"),
        ("http://127.0.0.1:4317", "4317"),
    ],
)
def test_doctor_warns_of_an_endpoint_that_cannot_work(tmp_path, endpoint, problem):
    found = json.loads(cli("doctor", "--json", cwd=tmp_path, env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}).stdout)
    assert [problem in warning for warning in found["warnings"]] == [True]


def test_rules_in_a_package_share_the_apps_graph(tmp_path):
    package = tmp_path / "src" / "shop"
    package.mkdir(parents=True)
    write_script(package, "", name="__init__.py")
    write_script(package, COUNTER_APP, name="graph.py")
    rules = "import otel_agents\nfrom .graph import graph\nnever = otel_agents.invariant(bool, name='own', graph=graph)"
    write_script(package, rules, name="rules.py")
    app = write_script(tmp_path, "from shop.graph import graph\ngraph.invoke({'n': 1})")
    done = cli("run", "--invariants", package / "rules.py", app, cwd=tmp_path)
    assert (done.returncode, "never applied" in done.stderr) == (0, False)
    assert "own: held in 1" in cli("check", "--invariants", package / "rules.py", cwd=tmp_path).stdout


def test_an_entrypoint_is_shown_to_have_received_its_input(tmp_path):
    app = "from langgraph.func import entrypoint\nentrypoint()(lambda order: 1).invoke({'item': 'tea'})"
    cli("run", write_script(tmp_path, app), cwd=tmp_path)
    shown = json.loads(cli("show", "last", "--json", cwd=tmp_path).stdout)
    assert shown["steps"][0]["nodes"][0]["received"] == {"item": "tea"}


def test_opentelemetry_instrument_needs_no_code_change(tmp_path, monkeypatch):
    write_script(tmp_path, RULES, name="rules.py")
    script = write_script(tmp_path, COUNTER_APP, "graph.invoke({'n': 1})")
    with HttpReceiver() as receiver:
        others = "langchain,fastapi"
        for name, value in {
            **receiver.env,
            "OTEL_AGENTS_INVARIANTS": "rules.py",
            "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": others,
        }.items():
            monkeypatch.setenv(name, value)
        launcher = Path(sys.executable).with_name("opentelemetry-instrument")
        subprocess.run([launcher, sys.executable, script], cwd=tmp_path, check=True, timeout=150)
    assert "invariant small" in [span.name for span in receiver.spans]


def test_a_file_of_rules_does_not_take_the_name_of_one_of_the_apps_modules(tmp_path):
    for folder in ("ops", "src"):
        (tmp_path / folder).mkdir()
    write_script(tmp_path, RULES, "print('loaded')", name="ops/rules.py")
    write_script(tmp_path, "LIMIT = 3", name="src/rules.py")
    # As under opentelemetry-instrument, the app's folder joins the path only after the rules are loaded.
    app = """
        import sys, otel_agents
        otel_agents.instrument()
        otel_agents.instrument()
        sys.path.insert(0, "src")
        import rules
        print(rules.LIMIT)
    """
    done = python(write_script(tmp_path, app), cwd=tmp_path, env={"OTEL_AGENTS_INVARIANTS": "ops/rules.py"})
    assert done.stdout == "loaded\n3\n"


def test_importing_the_package_loads_no_command_line_library(tmp_path):
    heavy = {"typer", "rich", "jinja2", "httpx", "langgraph"}
    code = f"import sys; from otel_agents import *; print(sorted({heavy} & set(sys.modules)))"
    assert python("-c", code, cwd=tmp_path).stdout == "[]\n"
