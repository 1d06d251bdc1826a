"""Each file reads the same however an editor or a copy has saved it."""

import codecs
import gzip
import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import cli, refused
from tests.support.processes import COUNTER_APP, python, write_script

SAMPLES = Path(__file__).parents[1] / "samples"
RULES = """
    import otel_agents

    @otel_agents.invariant
    def small(run):
        return run.state["n"] < 2
"""


def resave(path, name):
    """With a BOM, CRLFs and blank lines, under another name."""
    text = path.read_bytes()
    path.unlink()
    path.with_name(name).write_bytes(codecs.BOM_UTF8 + b"\r\n" + text.replace(b"\n", b"\r\n") + b"\r\n\r\n")


@pytest.fixture
def counter(project):
    write_script(project.folder, COUNTER_APP, name="saved_app.py")
    project.case("input: {n: 1}\nexpect: {must_run: [add]}\n")
    return project.folder


@pytest.fixture
def configured(counter):
    (counter / "langgraph.json").write_text(json.dumps({"graphs": {"a": "./App.PY:graph"}}, indent=2))
    resave(counter / "langgraph.json", "langgraph.JSON")
    resave(counter / "saved_app.py", "App.PY")
    resave(write_script(counter, RULES, name="rules.py"), "Rules.PY")
    resave(counter / "golden/case.yaml", "CASE.YML")
    return counter


@pytest.mark.parametrize("graph", ["langgraph.JSON", "langgraph.JSON:a", "App.PY:graph"])
def test_a_graph_its_rules_and_a_case(configured, graph):
    assert "small" in cli("replay", "golden", "--graph", graph, "--invariants", "Rules.PY", expect=1).out


def test_pytest_finds_them_beside_its_configuration(configured):
    settings = {"golden": "golden", "graph": "langgraph.JSON", "invariants": "Rules.PY"}
    (configured / "pytest.ini").write_text(
        "[pytest]\n" + "".join(f"otel_agents_{k} = {v}\n" for k, v in settings.items())
    )
    result = python("-m", "pytest", cwd=configured / "golden")
    assert "1 failed" in result.stdout and "small" in result.stdout, result


@pytest.mark.parametrize("name", ["case.{}.JSON", "CASE.{}.Json"])
def test_the_files_beside_a_case(counter, name):
    graph = ("--graph", f"{counter / 'saved_app.py'}:graph")
    cli("replay", "golden", *graph, "--record", "--save-writes")
    for kind in ("calls", "writes"):
        resave(counter / f"golden/case.{kind}.json", name.format(kind))
    cli("replay", "golden", *graph, "--offline")
    assert "cannot read" not in cli("blame", "golden/case.yaml", *graph, expect=None).err
    saved = sorted((counter / "golden").iterdir())
    cli("replay", "golden", *graph, "--record", "--save-writes")
    assert sorted((counter / "golden").iterdir()) == saved
    for kind, command in (("calls", ("replay", "--offline")), ("writes", ("blame",))):
        (path := counter / "golden" / name.format(kind)).write_text("{")
        assert f"cannot read golden/{path.name}" in refused(*command, "golden/case.yaml", *graph)


def test_a_case_does_not_take_the_files_of_its_namesake(counter, project):
    graph = ("--graph", f"{counter / 'saved_app.py'}:graph")
    if (counter / "golden/CASE.yaml").exists():
        pytest.skip("this file system ignores letter case")
    project.case("input: {n: 5}", name="CASE")
    cli("replay", "golden", *graph, "--save-writes")
    assert {path.name for path in counter.glob("golden/*.json")} == {"case.writes.json", "CASE.writes.json"}


def test_a_writes_file_past_the_limit_is_refused(counter):
    with open(counter / "golden/case.writes.json", "wb") as file:
        file.truncate(10**8 + 1)
    assert "at most 100 MB" in refused("blame", "golden/case.yaml", "--graph", f"{counter / 'saved_app.py'}:graph")


def test_a_store_and_an_export_in_capitals(project):
    Path("copy").mkdir()
    shutil.copy(SAMPLES / "store-3.db", "copy/TRACES.DB")
    cli("export", "--from", "copy", "-o", "ALL.JSON.GZ")
    assert gzip.decompress(Path("ALL.JSON.GZ").read_bytes()).decode() == cli("export", "--from", "copy").out
