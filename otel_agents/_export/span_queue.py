"""Batches spans for one target. Unlike the SDK's processor it caps bytes, counts losses and never waits long."""

import collections
import os
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from otel_agents._export.environment import number
from otel_agents._export.sender import MAX_AGE, MAX_TRIES, Sender, Status, Target
from otel_agents._export.worker import Worker
from otel_agents._guard import guard

# Sizes are estimates in bytes. A gRPC receiver refuses a request over 4 MiB.
_MAX_BATCH_SIZE = 2_000_000
_MAX_QUEUE_SIZE = 256_000_000
_MAX_HELD_SIZE = 64_000_000
_SPAN_OVERHEAD = 1000


class _Queued(NamedTuple):
    span: ReadableSpan
    size: int
    queued_at: float


@dataclass(slots=True, eq=False)
class _Batch:
    spans: list[ReadableSpan]
    size: int
    queued_at: float
    tries: int = 0
    failed_at: float = 0.0


class SpanQueue(SpanProcessor):
    def __init__(self, target: Target, exit_timeout: float) -> None:
        self._sender = Sender("spans", target)
        self._target = target.description
        self._max_spans = int(number("OTEL_BSP_MAX_QUEUE_SIZE", 65_536))
        self._batch_spans = int(number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512))
        self.accepting = True
        interval = number("OTEL_BSP_SCHEDULE_DELAY", 1000) / 1000
        self.worker = Worker(self._sender, self._drain, interval, exit_timeout)
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._queue: collections.deque[_Queued] = collections.deque()
        # Updated without a lock: an estimate is enough, and it is zeroed whenever the queue runs empty.
        self._queued_size = 0
        # Batches that failed and may be sent again.
        self._held: collections.deque[_Batch] = collections.deque()
        # Both the worker and shutdown take spans out. `on_end` only appends, and needs no lock.
        self._taking = threading.Lock()

    def on_end(self, span: ReadableSpan) -> None:
        if not (span.context.trace_flags.sampled and self.accepting):
            return
        if not self.worker.started:
            if self._pid != os.getpid():
                self._reset()  # the parent process exports what it had queued
            self.worker.start()
        if len(self._queue) >= self._max_spans or self._queued_size > _MAX_QUEUE_SIZE:
            self.worker.losses += 1
            guard.report("dropped_spans", f"{self._target} is not keeping up, so spans are being dropped")
            return
        size = _estimate(span)
        self._queue.append(_Queued(span, size, time.monotonic()))
        self._queued_size += size
        if len(self._queue) >= self._batch_spans or self._queued_size >= _MAX_BATCH_SIZE:
            self.worker.wake()

    def shutdown(self) -> None:
        self.accepting = False
        self.worker.stop()
        if self._pid == os.getpid():
            self._give_up(queued_until=time.monotonic())

    def _drain(self) -> bool:
        if self._sender.failures or self._held:
            self._give_up(queued_until=time.monotonic() - MAX_AGE)
        due = len(self._queue)
        while due > 0 or self._held:
            if self._sender.wait_left() or (batch := self._next_batch()) is None:
                return False
            if not batch.tries:
                due -= len(batch.spans)
            if not self._send(batch):
                return False
        return True

    def _next_batch(self) -> _Batch | None:
        with self._taking:
            if self._held and not self._new_spans_go_first():
                return self._held.popleft()
            if not self._queue:
                return None
            batch = _Batch([], 0, self._queue[0].queued_at)
            while self._queue and len(batch.spans) < self._batch_spans:
                if batch.spans and batch.size + self._queue[0].size > _MAX_BATCH_SIZE:
                    break
                queued = self._take()
                batch.spans.append(queued.span)
                batch.size += queued.size
            return batch

    def _new_spans_go_first(self) -> bool:
        """A batch that always fails must not hold up the rest, so it goes to the back of the line.

        A flush may end at the first failure, so it tries all the new spans before any that have failed.
        """
        if not self._queue:
            return False
        return self._sender.flush_asked or self._queue[0].queued_at <= self._held[0].failed_at

    def _take(self) -> _Queued:
        queued = self._queue.popleft()
        self._queued_size = self._queued_size - queued.size if self._queue else 0
        return queued

    def _send(self, batch: _Batch) -> bool:
        """Whether the target gave a final answer."""
        reply = self._sender.send(batch.spans)
        self._sender.report(reply)
        if reply.status is Status.RETRY:
            self._hold(batch)
            return False
        count = len(batch.spans)
        self._lose(min(reply.rejected, count) if reply.status is Status.ACCEPTED else count)
        return True

    def _hold(self, batch: _Batch) -> None:
        batch.tries, batch.failed_at = batch.tries + 1, time.monotonic()
        with self._taking:
            fits = sum(each.size for each in self._held) + batch.size <= _MAX_HELD_SIZE
            if fits and batch.tries < MAX_TRIES and not self.worker.stopped:
                self._held.append(batch)
                return
        self._lose(len(batch.spans))

    def _give_up(self, queued_until: float) -> None:
        count = 0
        with self._taking:
            for batch in [each for each in self._held if each.queued_at <= queued_until]:
                self._held.remove(batch)
                count += len(batch.spans)
            while self._queue and self._queue[0].queued_at <= queued_until:
                self._take()
                count += 1
        self._lose(count)

    def _lose(self, count: int) -> None:
        if count:
            self.worker.losses += 1
            guard.report("spans", f"gave up on spans for {self._target}", count=count)


def _estimate(span: ReadableSpan) -> int:
    size = _SPAN_OVERHEAD
    for attributes in (span.attributes, *(event.attributes for event in span.events)):
        for value in attributes.values() if attributes else ():
            if type(value) is str:
                size += len(value) if value.isascii() else len(value.encode(errors="replace"))
            elif type(value) is tuple:
                size += 64 * len(value)
    return size
