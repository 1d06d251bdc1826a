"""Makes attempts to export to one target: what each attempt came to, and when the next may be made."""

import enum
import math
import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_agents._export.environment import OtlpSettings
from otel_agents._guard import guard

# Data that keeps failing is given up after this many tries or seconds, enough to outlast a collector's restart.
MAX_TRIES = 30
MAX_AGE = 600
# Seconds between attempts.
_FIRST_DELAY = 0.5
_MAX_DELAY = 30.0
# One wrong Retry-After header must not stop the export for the life of the process.
_MAX_RETRY_AFTER = 3600.0
_MAX_MESSAGE_LENGTH = 500

OtlpResponse = ExportTraceServiceResponse | ExportMetricsServiceResponse


class Status(enum.Enum):
    #: It arrived, except for what `Reply.rejected` counts.
    ACCEPTED = enum.auto()
    #: It failed, and may be sent again.
    RETRY = enum.auto()
    #: It failed, and must not be sent again.
    REFUSED = enum.auto()
    #: Refused, because the receiver has no service for this signal.
    UNSUPPORTED = enum.auto()


@dataclass(frozen=True)
class Reply:
    status: Status
    #: Why it failed, or a warning from the receiver.
    message: str = ""
    #: Spans or data points that the receiver discarded from an accepted request.
    rejected: int = 0
    #: Seconds that the receiver asked us to wait, or 0.
    retry_after: float = 0.0


def accepted(response: OtlpResponse) -> Reply:
    if isinstance(response, ExportTraceServiceResponse):
        rejected = response.partial_success.rejected_spans
    else:
        rejected = response.partial_success.rejected_data_points
    return Reply(Status.ACCEPTED, response.partial_success.error_message, max(0, rejected))


#: Takes a list of spans, or MetricsData, and makes one attempt.
Send = Callable[[Any], Reply]


@dataclass(frozen=True)
class Target:
    """A place to export to: an OTLP receiver, the console or the local store."""

    description: str
    #: Called on the export thread, once in each process.
    connect: Callable[[], Send]
    otlp: OtlpSettings | None = None


class Sender:
    """Backs off after a failure, and logs each kind of failure once."""

    def __init__(self, name: str, target: Target) -> None:
        """`name` is "spans" or "metrics"."""
        self.name, self.target = name, target
        #: Attempts that have failed in a row.
        self.failures = 0
        #: When an attempt last got a final answer, good or bad.
        self.answered_at = -math.inf
        #: Whether a flush has been asked for since the last failure.
        self.flush_asked = False
        self._delay = _FIRST_DELAY
        self._next_attempt = -math.inf
        self._receiver_asked = False
        # Seconds for which a flush keeps retrying, unless the receiver named a delay itself.
        self._retry_window = target.otlp.timeout if target.otlp else 0.0
        self._send: Send | None = None
        self._pid = os.getpid()
        self._logged: set[str] = set()

    def send(self, data: object) -> Reply:
        try:
            if self._send is None or self._pid != os.getpid():  # a forked child must not share a connection
                self._send, self._pid = self.target.connect(), os.getpid()
            reply = self._send(data)
        except Exception as error:
            reply = Reply(Status.RETRY, f"{type(error).__name__}: {error}")
        if reply.status is Status.RETRY:
            self._back_off(reply.retry_after)
        else:
            self.failures, self._delay, self.answered_at = 0, _FIRST_DELAY, time.monotonic()
        return reply

    def wait_left(self) -> float:
        """Seconds until the next attempt may be made."""
        return max(0.0, self._next_attempt - time.monotonic())

    def _back_off(self, retry_after: float) -> None:
        self.failures += 1
        self.flush_asked = False
        self._receiver_asked = retry_after > 0
        if self._receiver_asked:
            delay = min(max(retry_after, _FIRST_DELAY), _MAX_RETRY_AFTER)
        else:
            # Jitter keeps processes from all retrying at once. `random.uniform` would disturb an app that seeded it.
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
            deadline = min(deadline, max(asked_at, self.answered_at) + self._retry_window)
        return self._next_attempt < deadline

    def is_single_failure(self) -> bool:
        """Whether only one attempt has failed, and the next comes soon. That is not worth a warning."""
        return self.failures == 1 and self.wait_left() < self._retry_window

    def report(self, reply: Reply) -> None:
        name, target = self.name, self.target.description
        said = " ".join(reply.message[:_MAX_MESSAGE_LENGTH].split()).removesuffix(".") or "no reason given"
        if reply.status is Status.RETRY:
            if not self.is_single_failure():
                self._warn("retry", f"cannot export {name} to {target}: {said}. Those that are lost are counted.")
        elif reply.status is not Status.ACCEPTED:
            self._warn("refused", f"cannot export {name} to {target}: {said}. They are counted as lost.")
        elif reply.rejected:
            self._warn("rejected", f"{target} rejected some {name}: {said}. They are counted as lost.")
        elif reply.message:
            guard.warn_once(f"{name} warning", f"{target} accepted the {name}, with a warning: {said}")

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._logged:
            # The first warning takes the topic that `guard.report` uses for the loss, so that is not logged as well.
            guard.warn_once(f"{self.name} {kind}" if self._logged else self.name, message)
            self._logged.add(kind)
