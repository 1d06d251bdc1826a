"""The private `Store`: its transactions under rival writers and kills, and the files that it makes."""

import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from otel_agents._storage.store import Store
from tests.reading.support import recording
from tests.support.commands import cli
from tests.support.examples import FIBER_CUT_RULES, play
from tests.support.processes import python, write_script

ROOT = Path(__file__).parents[2]


def start_writers(number, template, folder, count):
    command = [sys.executable, "-m", "tests.reading.writer", template, folder, str(count)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen(command, cwd=ROOT, **pipes) for _ in range(number)]
    assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * number
    for writer in writers:
        writer.stdin.close()
    return writers


def whole_traces(folder):
    store = Store(folder)
    with closing(sqlite3.connect(store.path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        with_spans = {trace_id for (trace_id,) in connection.execute("SELECT trace_id FROM spans")}
    runs = store.runs(10**6)
    assert with_spans == {run.trace_id for run in runs} and not any(store.load(run).problems for run in runs)
    return with_spans


def test_eight_processes_create_and_write_one_store_at_once(template, tmp_path):
    written = set()
    for writer in start_writers(8, template, tmp_path / "shared", 15):
        with writer:
            written.update(writer.stdout.read().split())
        assert writer.returncode == 0
    assert len(written) == 120 and whole_traces(tmp_path / "shared") == written


def test_processes_that_write_to_and_read_a_format_1_store_at_once_lose_nothing(template, tmp_path):
    (folder := tmp_path / "old").mkdir()
    shutil.copy(ROOT / "tests/samples/store-1.db", folder / "traces.db")
    before, traces = Store(folder).runs(99), whole_traces(folder)
    writers = start_writers(4, template, folder, 5)
    while any(writer.poll() is None for writer in writers):
        assert Store(folder).runs(99)[-4:] == before
    for writer in writers:
        with writer:
            traces.update(writer.stdout.read().split())
        assert writer.returncode == 0
    assert whole_traces(folder) == traces and len(Store(folder).runs(99)) == 24


def test_killing_writers_loses_nothing_that_the_store_had_taken(template, tmp_path):
    taken = set()
    for writer in start_writers(3, template, tmp_path / ".otel-agents", 10**6):
        with writer:
            taken.update(writer.stdout.readline().strip() for _ in range(3))
            writer.kill()
            taken.update(writer.stdout.read().split())
    with recording():
        play("healthy")
    assert whole_traces(tmp_path / ".otel-agents") > taken


def test_a_kill_inside_a_transaction_leaves_no_trace_of_it(template, tmp_path):
    script = f"""
        import os, pathlib
        from otel_agents._storage.store import Store
        with Store(pathlib.Path({str(template)!r})).writing() as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("INSERT INTO spans VALUES (NULL, 'half', 0, randomblob(9000000))")
            os.kill(os.getpid(), 9)
    """
    assert python(write_script(tmp_path, script), cwd=tmp_path).returncode == -9
    assert os.path.getsize(template / "traces.db-wal") > 10**6
    assert len(whole_traces(template)) == 1


def test_a_run_whose_process_was_killed_is_listed_and_is_no_pass(tmp_path):
    script = """
        import os, otel_agents
        def die(state):
            otel_agents.flush()
            os.kill(os.getpid(), 9)
        otel_agents.instrument()
        from tests.support.graphs import chain, writes
        chain(first=writes(n=1), second=die).invoke({})
    """
    assert python(write_script(tmp_path, script), cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}).returncode == -9
    assert [run["outcome"] for run in cli("runs", "--json").json] == ["dead"]
    assert "incomplete" in cli("show", "last").out and "n ← 1" in cli("show", "last").out
    cli("check", "--invariants", FIBER_CUT_RULES, expect=3)


def test_the_store_is_its_owners_alone_and_git_ignores_it(tmp_path):
    subprocess.run(["git", "init", "--quiet"], check=True)
    previous = os.umask(0)
    try:
        with recording():
            play("healthy")
        cli("prune", "--days", 0)
        with Store(tmp_path / ".otel-agents").writing():
            paths = [path for path in tmp_path.glob(".otel-agents/**/*") if path.name != ".gitignore"]
            assert {"traces.db", "traces.db-wal", "archive"} < {path.name for path in paths}
            assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [tmp_path / ".otel-agents", *paths])
            assert subprocess.check_output(["git", "status", "--porcelain", "--untracked-files=all"]) == b""
    finally:
        os.umask(previous)


def test_a_folder_may_be_named_like_a_database(tmp_path):
    (tmp_path / "mounted.db").mkdir()
    with recording(store=tmp_path / "mounted.db"):
        play("healthy")
    assert len(cli("runs", "--json", "--from", "mounted.db").json) == 1
