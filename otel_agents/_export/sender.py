"""Makes attempts on one target, sets the backoff from each reply, and logs each kind of trouble once."""

import os

from otel_agents._export.backoff import Backoff
from otel_agents._export.reply import Reply, Status
from otel_agents._export.targets import Send, Target
from otel_agents._guard import guard

# Data that keeps failing is given up after this many tries or seconds. They outlast a restart of some minutes.
MAX_TRIES = 30
MAX_AGE = 600
_MAX_MESSAGE_LENGTH = 500


class Sender:
    def __init__(self, name: str, target: Target) -> None:
        """`name` is "spans" or "metrics"."""
        self.target = target
        self.backoff = Backoff(target.otlp.timeout if target.otlp else 0.0)
        self._name = name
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
            self.backoff.failed(reply.retry_after)
        else:
            self.backoff.answered()
        return reply

    def is_single_failure(self) -> bool:
        """Whether only one attempt has failed, and the next comes soon. That is not worth a warning."""
        return self.backoff.failures == 1 and self.backoff.remaining() < self.backoff.retry_window

    def log(self, reply: Reply) -> None:
        name, target = self._name, self.target.description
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
            # The first takes the topic under which losses are counted, so that counting them logs nothing more.
            guard.warn_once(f"{self._name} {kind}" if self._logged else self._name, message)
            self._logged.add(kind)
