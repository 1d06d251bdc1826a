"""`make stack` itself, with its ports moved so that it can run beside a developer's own."""

import contextlib
import os
import random
import re
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from deploy.stack.process import is_free
from deploy.stack.programs import ROOT
from tests.stack.support import http, make_span, promql, search, send
from tests.support.waiting import eventually

PORTS = [4317, 4318, 8318, 8888, 8889, 9090, 9093, 13133, 14317, 16685, 16686, 18888]


@pytest.fixture
def offset():
    # Keeps every port under 20000, where those of the other tests begin.
    return next(n for n in random.sample(range(10, 1000), 990) if all(is_free(port + n) for port in PORTS))


@contextlib.contextmanager
def make_stack(directory, offset, **variables):
    with subprocess.Popen(
        ["make", "stack", f"VENV={sys.prefix}", f"STACK_ARGS=--data {directory} --port-offset {offset}"],
        cwd=ROOT,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until_ready(process):
    printed = ""
    for line in process.stdout:
        if line.startswith("Ready."):
            return
        printed += line
    pytest.fail(printed)


def at(port):
    return SimpleNamespace(url=f"http://127.0.0.1:{port}")


@pytest.mark.parametrize(
    "stop",
    [lambda process: process.terminate(), lambda process: os.killpg(process.pid, signal.SIGINT)],
    ids=["SIGTERM", "Ctrl-C"],
)
def test_it_serves_on_loopback_and_stops_everything(tmp_path, offset, stop):
    with make_stack(tmp_path, offset) as process:
        wait_until_ready(process)
        trace_ids = send(at(4318 + offset), make_span("made"))
        eventually(lambda: list(search(at(16686 + offset), "made")) == trace_ids)
        eventually(lambda: len(promql(at(9090 + offset), "up == 1")) == 3)
        for rule in http.get(f"{at(9090 + offset).url}/api/v1/rules").json()["data"]["groups"][0]["rules"]:
            for link in (text for name, text in rule["annotations"].items() if name.endswith("_url")):
                assert link.startswith(f"{at(8318 + offset).url}/")
                assert "No runs match" in http.get(re.sub("{{.*?}}", "made", link)).raise_for_status().text
        for port in PORTS:
            assert not is_free(port + offset)
            # This would fail if the server held the port on every address.
            socket.create_server(("127.0.0.2", port + offset)).close()

        stop(process)
        assert "Traceback" not in process.communicate(timeout=60)[0]
        assert all(is_free(port + offset) for port in PORTS)


def test_a_port_in_use_is_named_and_nothing_is_left_running(tmp_path, offset):
    with socket.create_server(("127.0.0.1", 9093 + offset)), make_stack(tmp_path, offset) as process:
        assert f"alertmanager needs port {9093 + offset}, which is in use" in process.communicate(timeout=60)[0]
        assert process.returncode != 0
        assert [port for port in PORTS if not is_free(port + offset)] == [9093]


def test_a_second_stack_on_the_same_data_is_refused_and_leaves_the_first_alone(tmp_path, offset):
    def targets():
        return {path.name: path.read_text() for path in tmp_path.glob("prometheus/targets/*")}

    with make_stack(tmp_path, offset) as first:
        wait_until_ready(first)
        before = targets()
        with make_stack(tmp_path, offset + 5) as second:
            printed = second.communicate(timeout=60)[0]
        assert targets() == before != {}
        assert f"Another stack is using {tmp_path}" in printed
        assert second.returncode != 0


def test_a_data_folder_that_cannot_be_made_is_named(tmp_path, offset):
    (tmp_path / "file").touch()
    with make_stack(tmp_path / "file", offset) as process:
        assert f"Cannot keep data in {tmp_path / 'file'}" in process.communicate(timeout=60)[0]
        assert process.returncode != 0


def test_a_bad_webhook_is_named(tmp_path, offset):
    with make_stack(tmp_path, offset, ALERT_WEBHOOK_URL="pager") as process:
        assert "ALERT_WEBHOOK_URL must start with http" in process.communicate(timeout=60)[0]
        assert process.returncode != 0
