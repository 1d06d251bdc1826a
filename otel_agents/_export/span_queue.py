"""Batches spans for an exporter. Unlike the SDK's processor it caps bytes, counts losses and never waits long."""

import collections
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_agents._export.environment import number
from otel_agents._export.worker import Worker, last_complaint
from otel_agents._guard import guard

# Sizes are estimates in bytes. A gRPC receiver refuses a request over 4 MiB.
_MAX_BATCH_SIZE = 2_000_000
_MAX_QUEUE_SIZE = 256_000_000
_SPAN_OVERHEAD = 1000
# An exporter spends up to 10 s on a collector that is down, so these tries outlast a restart of some minutes.
_MAX_TRIES = 30
# Seconds. Held batches take turns, so under steady traffic none would use up its tries, and no loss would be counted.
_MAX_AGE = 600
_MAX_HELD_SIZE = 64_000_000


@dataclass(slots=True, eq=False)
class _Batch:
    spans: list[ReadableSpan]
    size: int
    made: float
    tries: int = 0


class SpanQueue(SpanProcessor):
    def __init__(self, make_exporter: Callable[[], SpanExporter], target: str, exit_timeout: float) -> None:
        self._make_exporter = make_exporter
        self._target = target
        self._max_spans = int(number("OTEL_BSP_MAX_QUEUE_SIZE", 65_536))
        self._batch_spans = int(number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512))
        interval = number("OTEL_BSP_SCHEDULE_DELAY", 1000) / 1000
        self.worker = Worker("spans", self._drain, interval, exit_timeout, is_behind=lambda: bool(self._held))
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._exporter: SpanExporter | None = None
        self._queue: collections.deque[tuple[ReadableSpan, int]] = collections.deque()
        # Updated without a lock: an estimate is enough, and it is zeroed whenever the queue runs empty.
        self._queued_size = 0
        # Batches that failed. They wait apart, since one that is refused for good must not hold up the rest.
        self._held: collections.deque[_Batch] = collections.deque()
        self._dropped = False
        self.delivered = 0

    def on_end(self, span: ReadableSpan) -> None:
        if not span.context.trace_flags.sampled:
            return
        if not self.worker.started:
            if self._pid != os.getpid():
                self._start_afresh()  # the parent process exports what it had queued
            self.worker.start()
        if len(self._queue) >= self._max_spans or self._queued_size > _MAX_QUEUE_SIZE:
            self._dropped = True
            guard.report("dropped_spans", f"{self._target} is not keeping up, so spans are being dropped")
            return
        size = _estimate(span)
        self._queue.append((span, size))
        self._queued_size += size
        if len(self._queue) >= self._batch_spans or self._queued_size >= _MAX_BATCH_SIZE:
            self.worker.wake()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.worker.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        self.worker.stop()
        held, self._held = self._held, collections.deque()
        if self._pid == os.getpid():
            for batch in held.copy():
                self._lose(batch)

    def _drain(self) -> bool:
        due, held = len(self._queue), self._held
        to_retry = len(held)
        while due > 0:
            batch = self._next_batch()
            due -= len(batch.spans)
            self._send(batch)
        while to_retry and self._send(held.popleft()):
            to_retry -= 1
        oldest = time.monotonic() - _MAX_AGE
        for batch in [each for each in held if each.made <= oldest]:
            held.remove(batch)
            self._lose(batch)
        dropped, self._dropped = self._dropped, False
        return not dropped

    def _next_batch(self) -> _Batch:
        batch = _Batch([], 0, time.monotonic())
        while self._queue and len(batch.spans) < self._batch_spans:
            if batch.spans and batch.size + self._queue[0][1] > _MAX_BATCH_SIZE:
                break
            span, size = self._queue.popleft()
            batch.spans.append(span)
            batch.size += size
        self._queued_size = self._queued_size - batch.size if self._queue else 0
        return batch

    def _send(self, batch: _Batch) -> bool:
        try:
            self._exporter = self._exporter or self._make_exporter()
            if self._exporter.export(batch.spans) is SpanExportResult.SUCCESS:
                self.delivered += len(batch.spans)
                return True
            cause = last_complaint()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
        guard.warn_once("spans", f"cannot export spans to {self._target}: {cause}. Those that are lost are counted.")
        batch.tries += 1
        if batch.tries < _MAX_TRIES and sum(each.size for each in self._held) + batch.size <= _MAX_HELD_SIZE:
            self._held.append(batch)
        else:
            self._lose(batch)
        return False

    def _lose(self, batch: _Batch) -> None:
        self._dropped = True
        guard.report("spans", f"gave up on spans for {self._target}", count=len(batch.spans))


def _estimate(span: ReadableSpan) -> int:
    size = _SPAN_OVERHEAD
    for attributes in (span.attributes, *(event.attributes for event in span.events)):
        for value in attributes.values() if attributes else ():
            if type(value) is str:
                size += len(value) if value.isascii() else len(value.encode(errors="replace"))
            elif type(value) is tuple:
                size += 64 * len(value)
    return size
