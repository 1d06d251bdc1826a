"""The private pruning algorithm: old runs leave the store, and no kill, rival or late span makes it lose one."""

import os
import sqlite3
import threading
from contextlib import closing

import pytest

from otel_agents._storage import StorageError, retention
from otel_agents._storage.store import Store
from tests.reading.support import recording
from tests.reading.writer import copies
from tests.support.commands import cli, refused
from tests.support.examples import play
from tests.support.internals import failure_counts
from tests.support.processes import COUNTER_APP, python, write_script


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / ".otel-agents")


@pytest.fixture
def add(store, template):
    def add_runs(count, age_days):
        chunks, runs = zip(*copies(template, count, age_days), strict=True)
        store.write(chunks, runs)
        return {run.trace_id for run in runs}

    return add_runs


def traces(*source):
    return {run["trace_id"] for run in cli("runs", "--json", "--limit", 999, *source).json}


def sweep(**settings):
    with recording(**settings):
        play("healthy")
    for thread in threading.enumerate():
        if thread.name == "otel-agents-retention":
            thread.join()


def test_prune_archives_old_runs_and_gives_back_their_space(store, add):
    old, recent = add(40, 31), add(1, 29)
    one, size = min(old), store.path.stat().st_size
    shown = cli("show", one, "--json")
    assert cli("prune", "--dry-run", "--json").json["runs"] == 40 and traces() == old | recent
    pruned = cli("prune", "--json").json
    assert (pruned["runs"], traces(), traces("--from", store.archive)) == (40, recent, old)
    assert store.path.stat().st_size == size - pruned["freed_bytes"] < size / 3
    assert cli("show", one, "--json", "--from", store.archive) == shown
    assert f"--from {store.archive}" in refused("show", one)
    assert cli("prune", "--json").json["archives"] == []


def test_another_folder_or_no_archive(store, add, monkeypatch):
    oldest, _, _, recent = add(1, 9), add(1, 7), add(1, 5), add(1, 1)
    monkeypatch.setenv("OTEL_AGENTS_RETENTION_ACTION", "delete")
    assert "Moved 1 run older than 8 days" in cli("prune", "--days", 8, "--archive", "cold/2026").out
    assert "Deleted 1 run" in cli("prune", "--days", 6).out
    monkeypatch.delenv("OTEL_AGENTS_RETENTION_ACTION")
    assert "Deleted 1 run" in cli("prune", "--days", 4, "--delete").out
    assert (traces(), traces("--from", "cold"), store.archive.exists()) == (recent, oldest, False)


def test_refusals_remove_nothing(store, add, monkeypatch, tmp_path):
    old = add(2, 40)
    cli("export", "-o", "file.json")
    assert "cannot write an archive" in refused("prune", "--archive", "file.json/inside")
    assert "only a store" in refused("prune", "--from", "file.json")
    assert "not both" in refused("prune", "--archive", "x", "--delete")
    assert "no number of days" in refused("prune", "--days", "inf")
    with retention._only_pruner(store, 0), pytest.raises(retention.AlreadyPruning):
        retention.prune(store, retention.cutoff(0), None)
    monkeypatch.setenv("OTEL_AGENTS_RETENTION_DAYS", "0")
    assert "keeps runs for ever" in refused("prune")
    assert traces() == old


def test_a_trace_stays_whole_while_spans_of_it_are_recent_or_still_arrive(store, template):
    (long, long_run), (late, late_run) = copies(template, 2, 40)
    store.write([long, late, long._replace(end_time=retention.cutoff(1))], [long_run, late_run])
    arrivals = [late]
    retention.prune(
        store, retention.cutoff(30), store.archive, pause=lambda: arrivals and store.write([arrivals.pop()], [])
    )
    assert len(store.trace(long.trace_id)) == 2
    # The late batch was not in the first archive, so the trace was archived again with it.
    cli("export", late.trace_id, "--from", store.archive, "-o", "late.json")
    assert len(list(store.archive.iterdir())) == 2 and traces() == {long.trace_id}


def test_a_corrupt_trace_stays_and_does_not_hold_up_the_rest(store, add):
    (broken,), others = add(1, 50), add(2, 40)
    with closing(sqlite3.connect(store.path)) as connection, connection:
        connection.execute("UPDATE spans SET otlp = x'00' WHERE trace_id = ?", (broken,))
    assert "cannot be archived" in refused("prune")
    assert (traces(), traces("--from", store.archive)) == ({broken}, others)


def test_the_archive_is_synced_before_anything_is_removed(store, add, monkeypatch):
    old, synced, fsync = add(2, 40), [], os.fsync

    def watch(descriptor):
        fsync(descriptor)
        synced.append((os.fstat(descriptor).st_ino, len(store.runs(9))))

    monkeypatch.setattr(os, "fsync", watch)
    cli("prune")
    (archive,) = store.archive.iterdir()
    assert synced[-2:] == [(archive.stat().st_ino, len(old)), (store.archive.stat().st_ino, len(old))]


@pytest.mark.parametrize(("target", "calls"), [("otlp_json.to_lines", 18), ("os.replace", 1), ("retention._remove", 2)])
def test_a_kill_at_any_stage_loses_nothing(store, add, tmp_path, target, calls):
    old = add(20, 40)
    script = f"""
        import itertools, os, pathlib
        from otel_agents._storage import otlp_json, retention
        from otel_agents._storage.retention import Store, cutoff, prune
        original, counter = {target}, itertools.count(1)
        {target} = lambda *given: os.kill(os.getpid(), 9) if next(counter) == {calls} else original(*given)
        store = Store(pathlib.Path(".otel-agents"))
        prune(store, cutoff(30), store.archive)
    """
    assert python(write_script(tmp_path, script), cwd=tmp_path).returncode == -9
    archived = traces("--from", store.archive) if list(store.archive.glob("*.gz")) else set()
    assert traces() and traces() | archived == old
    cli("prune")
    assert (traces(), traces("--from", store.archive), list(store.archive.glob(".*"))) == (set(), old, [])
    assert all(cli("show", trace, "--json", "--from", store.archive).json["complete"] for trace in sorted(old)[:2])


def test_by_default_an_app_archives_runs_after_30_days(store, add):
    old, recent = add(3, 31), add(1, 29)
    sweep()
    assert traces("--from", store.archive) == old and len(traces() - recent) == 1 and traces() > recent


def test_the_settings(store, add):
    old, recent = add(1, 31), add(1, 3)
    sweep(retention_days=0)
    assert traces() > old | recent
    sweep(retention_days=2, retention_action="delete")
    assert len(traces()) == 2 and not traces() & (old | recent) and not store.archive.exists()


def test_a_script_that_exits_at_once_still_applies_retention(store, add, tmp_path):
    old = add(1, 31)
    script = write_script(tmp_path, COUNTER_APP, "import otel_agents; otel_agents.instrument(); graph.invoke({'n': 1})")
    for _ in range(3):  # it has half a second, which a busy machine may not give it at the first try
        assert python(script, cwd=tmp_path).stderr == ""
        if not traces() & old:
            break
    assert traces("--from", store.archive) == old and not traces() & old


def test_a_stuck_or_failing_round_holds_up_no_export(store, add, monkeypatch, caplog):
    old, release = add(1, 31), threading.Event()

    def stuck(*arguments):
        release.wait(60)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(retention, "write_archive", stuck)
    monkeypatch.setattr(retention, "_HEAD_START", 0.01)
    with recording():
        play("healthy")
    assert len(traces()) == 2 and not failure_counts()
    release.set()
    sweep(retention_days=0)
    assert "No space left on device" in caplog.text and traces() > old


def test_two_stores_that_archive_to_one_folder_at_once_lose_nothing(store, add, template, tmp_path, monkeypatch):
    # Machines made from one image can have the same path and inode.
    monkeypatch.setattr(retention, "_owner", lambda store: "same")
    old, other, shared = add(2, 40), Store(tmp_path / "other"), tmp_path / "shared"
    other.write(*zip(*copies(template, 1, 40), strict=True))
    writing, done = threading.Event(), threading.Event()

    def stall():
        writing.set()
        done.wait(60)

    rival = threading.Thread(target=retention.prune, args=(other, retention.cutoff(1), shared), kwargs={"pause": stall})

    def let_the_rival_begin():
        if not writing.is_set():
            rival.start()
            writing.wait(60)

    try:
        with pytest.raises(StorageError, match="still in the store"):
            retention.prune(store, retention.cutoff(1), shared, pause=let_the_rival_begin)
    finally:
        done.set()
        rival.join()
    assert traces() == old and len(traces("--from", shared)) == 1
