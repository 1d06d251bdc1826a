"""Waits for something that another thread or process does."""

import time


def eventually(check, seconds=60):
    """Calls `check` until it returns something true, and returns that. A failed assert counts as "not yet"."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {seconds} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause := min(2 * pause, 0.25))
