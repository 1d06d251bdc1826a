"""Refuses connections while a playback is offline. It sees Python's sockets, and not those of a native library."""

import contextlib
import functools
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any

from otel_agents._adapters.patches import Patch, PatchSet
from otel_agents.testing._event_loop import LOOP_THREAD
from otel_agents.testing._patching import patched, set_to

_LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname")
_WITH_ADDRESS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# The threads that export spans and metrics: ours, and the SDK's.
_EXPORTERS = ("otel-agents-", "Otel")


class NetworkGuard:
    def __init__(self, allowed: Collection[str], on_refusal: Callable[[str], None]) -> None:
        """`allowed` has a HOST or HOST:PORT for each exception. `on_refusal` is given the address."""
        self._allowed, self._on_refusal = {each.lower() for each in allowed}, on_refusal

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        _add_hook()
        _active.append(self)
        try:
            with set_to(_own, self), patched(_patches):
                yield
        finally:
            _active.remove(self)

    def check(self, host: Any, port: Any) -> None:
        host = (host.decode(errors="replace") if isinstance(host, bytes) else str(host)).lower()
        if not any(self._allows(name, port) for name in (_LOOPBACK if host in _LOOPBACK else (host,))):
            address = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
            self._on_refusal(address)
            raise ConnectionRefusedError(f"otel-agents is offline, so the connection to {address} was refused")

    def _allows(self, host: str, port: Any) -> bool:
        for entry in self._allowed:
            name, allowed_port = _split(entry)
            if (not (port and allowed_port) or allowed_port == str(port)) and host in (name, *_addresses(name, host)):
                return True
        return False


#: The guard of the run that this code belongs to. It stays set in a thread that outlives the run.
_own: ContextVar[NetworkGuard | None] = ContextVar("otel_agents_network_guard", default=None)
_active: list[NetworkGuard] = []
_resolving = threading.local()


def _split(entry: str) -> tuple[str, str]:
    host, _, port = entry.rpartition(":")
    has_port = port.isdecimal() and (":" not in host or host.endswith("]"))
    return (host.strip("[]"), port) if has_port else (entry.strip("[]"), "")


def _addresses(name: str, wanted: str) -> list[str]:
    """A client looks an allowed name up, and then connects to one of its addresses."""
    is_address = ":" in wanted or not wanted.strip("0123456789.")
    if name == wanted or name in _LOOPBACK or not is_address:
        return []
    _resolving.now = True
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(name, None)]
    except (OSError, UnicodeError):
        return []
    finally:
        _resolving.now = False


def _guard() -> NetworkGuard | None:
    """A thread with no context of ours may have been started by a node, so it is held to the latest guard."""
    name = threading.current_thread().name
    if getattr(_resolving, "now", False) or (name.startswith(_EXPORTERS) and name != LOOP_THREAD):
        return None
    return _own.get() or next(reversed(_active), None)


def _check_address(guard: NetworkGuard, address: Any) -> None:
    if isinstance(address, tuple):
        guard.check(*address[:2])
    elif address:  # the path of a Unix socket
        guard.check(address, None)


@functools.cache
def _add_hook() -> None:
    """Python cannot remove an audit hook, so there is one, which does nothing while no guard is active."""

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if not event.startswith("socket.") or (guard := _guard()) is None:
            return
        if event in _WITH_ADDRESS:
            _check_address(guard, args[1])
        elif event in _LOOK_UPS and args[0] and args[0] not in (*_LOOPBACK, socket.gethostname()):
            guard.check(args[0], args[1] if len(args) > 1 else None)

    sys.addaudithook(hook)


def _checked_send(original: Any) -> Any:
    """For a connection that was opened before the run, as one in a client's pool may be."""

    def send(sock: socket.socket, /, *args: Any, **kwargs: Any) -> Any:
        if _own.get() and sock.family in (socket.AF_INET, socket.AF_INET6) and (guard := _guard()):
            try:
                _check_address(guard, sock.getpeername())
            except ConnectionRefusedError:
                # httpx ignores a failed write, and would wait for a reply until its timeout.
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)
                raise
        return original(sock, *args, **kwargs)

    return send


_patches = PatchSet(
    lambda: [
        Patch(cls, name, _checked_send, None, inherited=True)
        for cls in (socket.socket, ssl.SSLSocket)
        for name in ("send", "sendall")
    ]
)
