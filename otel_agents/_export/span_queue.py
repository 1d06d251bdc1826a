"""Batches spans for an exporter. Unlike the SDK's processor it caps bytes, counts losses and never waits long."""

import collections
import os
from collections.abc import Callable

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_agents._export.environment import number
from otel_agents._export.worker import Worker, last_complaint
from otel_agents._guard import guard

# Sizes are estimates in bytes. A gRPC receiver refuses a request over 4 MiB.
_MAX_BATCH_SIZE = 2_000_000
_MAX_QUEUE_SIZE = 256_000_000
_SPAN_OVERHEAD = 1000


class SpanQueue(SpanProcessor):
    def __init__(self, make_exporter: Callable[[], SpanExporter], target: str, exit_timeout: float) -> None:
        self._make_exporter = make_exporter
        self._target = target
        self._max_spans = int(number("OTEL_BSP_MAX_QUEUE_SIZE", 65_536))
        self._batch_spans = int(number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512))
        self.worker = Worker("spans", self._drain, number("OTEL_BSP_SCHEDULE_DELAY", 1000) / 1000, exit_timeout)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._exporter: SpanExporter | None = None
        self._queue: collections.deque[tuple[ReadableSpan, int]] = collections.deque()
        # Updated without a lock: an estimate is enough, and it is zeroed whenever the queue runs empty.
        self._queued_size = 0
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

    def _drain(self) -> bool:
        succeeded, self._dropped = not self._dropped, False
        due = len(self._queue)
        while due > 0:
            batch, size = list[ReadableSpan](), 0
            while self._queue and len(batch) < self._batch_spans:
                if batch and size + self._queue[0][1] > _MAX_BATCH_SIZE:
                    break
                span, span_size = self._queue.popleft()
                batch.append(span)
                size += span_size
            self._queued_size = self._queued_size - size if self._queue else 0
            due -= len(batch)
            succeeded &= self._export(batch)
        return succeeded

    def _export(self, batch: list[ReadableSpan]) -> bool:
        try:
            self._exporter = self._exporter or self._make_exporter()
            if self._exporter.export(batch) is SpanExportResult.SUCCESS:
                self.delivered += len(batch)
                return True
            cause = last_complaint()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
        guard.report("spans", f"cannot export spans to {self._target}: {cause}", count=len(batch))
        return False


def _estimate(span: ReadableSpan) -> int:
    size = _SPAN_OVERHEAD
    for attributes in (span.attributes, *(event.attributes for event in span.events)):
        for value in attributes.values() if attributes else ():
            if type(value) is str:
                size += len(value) if value.isascii() else len(value.encode(errors="replace"))
            elif type(value) is tuple:
                size += 64 * len(value)
    return size
