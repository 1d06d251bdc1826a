"""`make stack`: runs the servers in the foreground until a signal arrives or one of them stops."""

import argparse
import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from . import servers
from .programs import ROOT, StackError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m deploy.stack", description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / ".cache/stack", help="where data and logs are kept")
    parser.add_argument("--sampling", action="store_true", help="add collector/sampling.yaml")
    parser.add_argument("--port-offset", type=int, default=0, help="a number to add to every port")
    arguments = parser.parse_args()
    if not 0 <= arguments.port_offset <= 40000:
        parser.error("--port-offset must be from 0 to 40000")
    data = arguments.data.resolve()
    try:
        with _reserved(data):
            run(data, arguments.sampling, arguments.port_offset)
    except StackError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def run(data: Path, sampling: bool, port_offset: int) -> None:
    def choose(port: int) -> int:
        return port + port_offset

    webhook_url = _webhook_url()
    overlays = ["jaeger.yaml", "sampling.yaml"] if sampling else ["jaeger.yaml"]
    jaeger = servers.jaeger(data / "jaeger", choose)
    collector = servers.collector(data / "collector", overlays, {"JAEGER_ENDPOINT": jaeger.address("otlp")}, choose)
    alertmanager = servers.alertmanager(data / "alertmanager", webhook_url, choose)
    ui = servers.ui(data / "ui", jaeger, choose)
    prometheus = servers.prometheus(data / "prometheus", collector, jaeger, alertmanager, choose, ui)
    stack = [jaeger, collector, alertmanager, prometheus, ui]

    # Signals are only noted, so that a second one cannot cut the shutdown short.
    received: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: received.append(number))
    try:
        with ExitStack() as running:
            for server in stack:
                running.enter_context(server)
                print(f"{server.name:<13} {server.url}")
            print(f"Data and logs: {data}")
            print("Alerts go to your webhook." if webhook_url else "Set ALERT_WEBHOOK_URL to have alerts sent on.")
            print(f"Try: OTEL_EXPORTER_OTLP_ENDPOINT={collector.url} otel-agents demo")
            print("Ready. Ctrl-C stops everything.", flush=True)
            while not received:
                for server in stack:
                    server.check_running()
                time.sleep(0.2)
    except StackError:
        # Ctrl-C reaches the servers too, and they may be gone before we look.
        if not received:
            raise


@contextmanager
def _reserved(data: Path) -> Iterator[None]:
    """A second stack would rewrite the target files that a running Prometheus watches, and so end its alerts."""
    try:
        data.mkdir(parents=True, exist_ok=True)
        lock = (data / "lock").open("w")
    except OSError as error:
        raise StackError(f"Cannot keep data in {data}: {error.strerror}.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StackError(
                f"Another stack is using {data}. A second needs its own --data and --port-offset."
            ) from None
        yield


def _webhook_url() -> str | None:
    url = os.environ.get("ALERT_WEBHOOK_URL")
    if not url:
        return None
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise StackError(f"ALERT_WEBHOOK_URL is not a URL: {error}") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise StackError("ALERT_WEBHOOK_URL must start with http:// or https:// and name a host.")
    return url


if __name__ == "__main__":
    sys.exit(main())
