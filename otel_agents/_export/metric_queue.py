"""The exporter that we give the SDK's periodic reader. It queues, so that a dead collector holds nobody up."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.sdk.metrics import Counter, Exemplar, Histogram
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    MetricExporter,
    MetricExportResult,
    MetricsData,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_NAMESPACE, SERVICE_VERSION, Resource

from otel_agents import _semconv as semconv
from otel_agents._export.environment import endpoint_is_shared, number
from otel_agents._export.sender import MAX_TRIES, Sender, Status, Target
from otel_agents._export.worker import Worker
from otel_agents._guard import guard

# The SDK's 60 s would delay an alert by as much.
_INTERVAL_MS = 10_000
# Seconds. A flood of violations must not become a flood of exports.
_HURRY_GAP = 1.0
# Seconds until a receiver that takes no metrics is offered them again, in case it has been set up since.
_UNSUPPORTED_GAP = 300
_SERVICE = (SERVICE_NAME, SERVICE_NAMESPACE, SERVICE_VERSION)


class _OrderedReader(PeriodicExportingMetricReader):
    """Never collects during a send or a fork. A flush could miss deltas, or a child inherit the SDK's locks held."""

    def __init__(self, queue: "MetricQueue", interval_ms: float) -> None:
        self._queue = queue
        super().__init__(queue, interval_ms, export_timeout_millis=10_000)

    def collect(self, timeout_millis: float = 10_000) -> None:  # type: ignore[misc]
        with self._queue.worker.busy():
            if self._queue.has_room():
                super().collect(timeout_millis)

    @classmethod
    def _at_fork_reinit(cls) -> None:
        """Starts no thread in a forked child. As a plain method, SDK 1.42 would fail on it once the reader is gone."""


class MetricQueue(MetricExporter):
    def __init__(self, target: Target, exit_timeout: float, resource_of_spans: Callable[[], object]) -> None:
        self._deltas = bool(target.otlp and target.otlp.delta_metrics)
        exponential = target.otlp and target.otlp.exponential_histograms
        super().__init__(
            dict.fromkeys((Counter, Histogram), AggregationTemporality.DELTA) if self._deltas else None,
            {Histogram: ExponentialBucketHistogramAggregation()} if exponential else None,
        )
        self._sender = Sender("metrics", target)
        self._resource_of_spans = resource_of_spans
        self._unsent: MetricsData | None = None
        self._hurried = self._unsupported_until = -math.inf
        self._may_be_traces_only = endpoint_is_shared()
        self._exemplars: dict[object, Sequence[Exemplar]] = {}
        self._interval_ms = number("OTEL_METRIC_EXPORT_INTERVAL", _INTERVAL_MS)
        self._reader: _OrderedReader | None = None
        self.worker = Worker(self._sender, self._drain, self._interval_ms / 1000, exit_timeout)

    def start_reader(self) -> PeriodicExportingMetricReader:
        self._reader = _OrderedReader(self, self._interval_ms)
        return self._reader

    def has_room(self) -> bool:
        """Whether to collect now. New totals may replace unsent ones, but deltas wait in the SDK, or some are lost."""
        # Until the worker starts, the reader may have no provider. Once it stops, nothing would be sent.
        return self.worker.started and not self.worker.stopped and not (self._deltas and self._unsent)

    def hurry(self) -> None:
        """A violation's count goes out at once, since the process may not live until the next export."""
        if (now := time.monotonic()) > self._hurried + _HURRY_GAP:
            self._hurried, self.worker.urgent = now, True
            self.worker.wake()

    def close(self) -> None:
        self.worker.stop()
        # A forked child leaves its parent's reader alone, whose locks may have been held at the fork.
        if self._reader and self.worker.started:
            reader, self._reader = self._reader, None
            reader.shutdown(timeout_millis=0)

    def export(self, metrics_data: MetricsData, timeout_millis: float = 10_000, **kwargs: Any) -> MetricExportResult:
        self._name_the_service(metrics_data)
        self._repeat_exemplars(metrics_data)
        self._unsent = metrics_data
        self.worker.wake()
        return MetricExportResult.SUCCESS

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return self.worker.flush(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **kwargs: Any) -> None:
        if self._sender.is_single_failure():
            self._count_failure()  # a first failure is only reported if its retry fails, and none will come

    def _drain(self) -> bool:
        if time.monotonic() < self._unsupported_until:
            self._unsent = None
            return True
        if self._sender.wait_left() or (self._deltas and not self._send()):
            return False
        # A flush or a violation cannot wait for the reader's next turn. Collecting here keeps the app's thread free.
        if (reader := self._reader) and self.worker.urgent:
            self.worker.urgent = False
            reader.collect()
        return self._send()

    def _send(self) -> bool:
        """Whether the target gave a final answer, or there was nothing to send."""
        data, self._unsent = self._unsent, None
        if data is None:
            return True
        reply = self._sender.send(data)
        if reply.status is Status.UNSUPPORTED and self._may_be_traces_only:
            # An endpoint shared with spans is often a trace store such as Jaeger, so this is not counted as a loss.
            self._unsupported_until = time.monotonic() + _UNSUPPORTED_GAP
            guard.warn_once(
                "metrics unsupported",
                f"{self._sender.target.description} takes no metrics, so no alert can fire. Set "
                "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT to send them elsewhere, or OTEL_METRICS_EXPORTER=none.",
            )
            return True
        self._sender.report(reply)
        if reply.status is Status.RETRY:
            self._hold(data)
            return False
        if reply.status is Status.ACCEPTED:
            self._may_be_traces_only = False
        if reply.status is not Status.ACCEPTED or reply.rejected:
            self.worker.losses += 1
            self._count_failure()
        return True

    def _hold(self, data: MetricsData) -> None:
        if not self._sender.is_single_failure():
            self._count_failure()
        if self._sender.failures % MAX_TRIES or not self._deltas:
            self._unsent = data
        else:
            self.worker.losses += 1

    def _count_failure(self) -> None:
        guard.report("metrics", f"cannot export metrics to {self._sender.target.description}")

    def _name_the_service(self, data: MetricsData) -> None:
        """An alert finds its trace by the service's name, which an app may have given only to its own provider."""
        theirs = self._resource_of_spans()
        if isinstance(theirs, Resource) and not str(theirs.attributes.get(SERVICE_NAME)).startswith("unknown_service"):
            names = Resource({key: value for key, value in theirs.attributes.items() if key in _SERVICE})
            for metrics in data.resource_metrics:
                object.__setattr__(metrics, "resource", metrics.resource.merge(names))

    def _repeat_exemplars(self, data: MetricsData) -> None:
        """The SDK sends an exemplar once, and the next export can replace it before Prometheus has scraped it."""
        scopes = (scope for resource in data.resource_metrics for scope in resource.scope_metrics)
        for metric in (metric for scope in scopes for metric in scope.metrics):
            for point in metric.data.data_points if metric.name == semconv.METRIC_VIOLATIONS else ():
                labels = frozenset((point.attributes or {}).items())
                self._exemplars[labels] = point.exemplars or self._exemplars.get(labels, [])
                object.__setattr__(point, "exemplars", self._exemplars[labels])
