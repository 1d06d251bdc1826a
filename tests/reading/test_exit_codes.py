"""Exit code 1 means a violation, so nothing else may end in it."""

import os
import subprocess
import sys

import pytest

from tests.reading.support import recording
from tests.support.commands import cli, refused
from tests.support.examples import FIBER_CUT_RULES, play


@pytest.fixture(autouse=True)
def healthy_run():
    with recording():
        play("healthy")


def in_shell(line):
    return subprocess.run(["sh", "-c", f'"$0" -m otel_agents {line}', sys.executable], capture_output=True, text=True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("command", [f"check --invariants {FIBER_CUT_RULES}", "state last", "export"])
def test_a_full_disk(command):
    done = in_shell(f"{command} > /dev/full")
    assert (done.returncode, done.stderr) == (2, "error: cannot read or write: No space left on device\n")


def test_closed_streams():
    assert in_shell(f"check --json --invariants {FIBER_CUT_RULES} >&-").returncode == 0
    done = in_shell("show ffffffffff --json 2>&-")
    assert (done.returncode, done.stdout) == (2, "")


def test_an_unexpected_exception(monkeypatch):
    monkeypatch.setattr("sqlite3.connect", lambda *arguments, **options: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli("check", "--invariants", FIBER_CUT_RULES)
    monkeypatch.delenv("OTEL_AGENTS_STRICT")
    message = refused("check", "--invariants", FIBER_CUT_RULES)
    assert "Traceback" in message and "unexpected ZeroDivisionError, and reached no verdict" in message


def test_a_home_folder_that_does_not_exist(monkeypatch):
    assert "~no-such-user/cold" in cli("prune", "--dry-run", "--archive", "~no-such-user/cold").out
    monkeypatch.setenv("OTEL_AGENTS_STORE", "~no-such-user/store")
    assert "there is no store" in refused("runs")
