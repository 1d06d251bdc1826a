"""When the next attempt to export may be made."""

import math
import random
import time

# Seconds.
_FIRST_DELAY = 0.5
_MAX_DELAY = 30.0
# One wrong header must not stop the export for the life of the process.
_MAX_RETRY_AFTER = 3600.0


class Backoff:
    def __init__(self, retry_window: float) -> None:
        #: Seconds for which a flush waits through delays that we chose ourselves.
        self.retry_window = retry_window
        #: Attempts that have failed in a row.
        self.failures = 0
        self.answered_at = -math.inf
        #: Whether a flush has been asked for since the last failure.
        self.flush_asked = False
        self._delay = _FIRST_DELAY
        self._next_attempt = -math.inf
        self._receiver_asked = False

    def remaining(self) -> float:
        return max(0.0, self._next_attempt - time.monotonic())

    def answered(self) -> None:
        """An attempt got its final answer, good or bad."""
        self.failures, self._delay, self.answered_at = 0, _FIRST_DELAY, time.monotonic()

    def failed(self, retry_after: float) -> None:
        self.failures += 1
        self.flush_asked = False
        self._receiver_asked = retry_after > 0
        if self._receiver_asked:
            delay = min(max(retry_after, _FIRST_DELAY), _MAX_RETRY_AFTER)
        else:
            # Jitter keeps processes from all coming back at once. The app may have seeded the shared generator.
            delay = self._delay * random.SystemRandom().uniform(0.8, 1.2)
            self._delay = min(2 * self._delay, _MAX_DELAY)
        self._next_attempt = time.monotonic() + delay

    def begin_flush(self) -> None:
        """A flush tries at once, unless the receiver asked for the wait."""
        self.flush_asked = True
        if not self._receiver_asked:
            self._next_attempt = -math.inf

    def retries_in_time(self, asked_at: float, deadline: float) -> bool:
        """Whether a flush has reason to wait for the next attempt."""
        if not self._receiver_asked:
            deadline = min(deadline, max(asked_at, self.answered_at) + self.retry_window)
        return self._next_attempt < deadline
