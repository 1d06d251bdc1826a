"""The last word from a run that has not ended, and what that says of it now."""

import contextlib
import functools
import os
import socket
import time
from pathlib import Path
from typing import NamedTuple

import xxhash

RUNNING = "running"
#: Its process is gone.
DEAD = "dead"
#: It has not been heard from, so its process is dead, frozen or cut off.
SILENT = "silent"
UNFINISHED = (RUNNING, SILENT, DEAD)
#: The most seconds between two reports of a run.
LONGEST_INTERVAL = 60.0
# Seconds allowed for export, and for clocks that differ.
_SLACK = 20


class Progress(NamedTuple):
    #: Where it had waited longest. Empty between steps.
    place: str
    #: When anything last began or ended there.
    since: int
    #: Seconds within which the next report was to come.
    interval: float
    process: str
    stuck: bool


def this_process() -> str:
    return f"{_machine()}:{os.getpid()}"


@functools.cache
def _machine() -> str:
    """The same for two processes only if a process id means the same to both, which it does not across containers."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts += (os.readlink("/proc/self/ns/pid"), Path("/proc/sys/kernel/random/boot_id").read_text())
    return xxhash.xxh3_64_hexdigest(repr(parts).encode())


def status(progress: Progress | None, last_heard: int) -> str:
    """Running, silent or dead. A process id that is in use proves nothing, since ids are used again."""
    if progress and _is_gone(progress.process):
        return DEAD
    allowed = 2 * progress.interval + _SLACK if progress else LONGEST_INTERVAL
    return SILENT if time.time_ns() - last_heard > allowed * 1e9 else RUNNING


def _is_gone(process: str) -> bool:
    machine, _, pid = process.partition(":")
    # On Windows, signal 0 is Ctrl-C.
    if machine != _machine() or not pid.isdecimal() or os.name != "posix":
        return False
    try:
        os.kill(int(pid), 0)
        # A killed process keeps its id, in the state Z, until its parent notices.
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:1] == [b"Z"]
    except ProcessLookupError:
        return True
    except (OSError, OverflowError, ValueError):
        return False
