"""Starts one server, waits until it answers, and stops it."""

import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import httpx

from .programs import StackError

HOST = "127.0.0.1"
START_SECONDS = 90
STOP_SECONDS = 20


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


@dataclass
class Server:
    """A server on loopback. It can be started again after `stop`, with the same ports and data."""

    name: str
    command: Sequence[str]
    directory: Path
    ports: Mapping[str, int]
    ready_url: str
    environment: Mapping[str, str] = field(default_factory=dict)
    _process: subprocess.Popen[bytes] | None = field(default=None, init=False)

    @property
    def url(self) -> str:
        return f"http://{self.address('http')}"

    @property
    def log(self) -> Path:
        return self.directory / f"{self.name}.log"

    def address(self, port: str) -> str:
        return f"{HOST}:{self.ports[port]}"

    def start(self) -> None:
        # Otherwise whatever holds the port would answer the readiness check.
        for port in self.ports.values():
            if not is_free(port):
                raise StackError(f"{self.name} needs port {port}, which is in use.")
        self.directory.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self.command,
                env={**os.environ, **self.environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise

    def check_running(self) -> None:
        if self._process is None or self._process.poll() is not None:
            raise self._failure("has stopped")

    def stop(self, *, kill: bool = False) -> None:
        if self._process is None:
            return
        if not kill:
            self._process.terminate()
        try:
            self._process.wait(0 if kill else STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(trust_env=False) as client:
            while time.monotonic() < deadline:
                self.check_running()
                try:
                    if client.get(self.ready_url).is_success:
                        return
                except httpx.TransportError:
                    pass
                time.sleep(0.1)
        raise self._failure(f"did not answer at {self.ready_url} within {START_SECONDS} s")

    def _failure(self, what: str) -> StackError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
        return StackError(f"{self.name} {what}. The end of {self.log}:\n{tail}")
