"""Sends metrics to one target from our own worker, so that a dead collector holds nobody up."""

import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.sdk.metrics import Counter, Exemplar, Histogram
from opentelemetry.sdk.metrics.export import AggregationTemporality, MetricReader, MetricsData
from opentelemetry.sdk.metrics.view import Aggregation, ExponentialBucketHistogramAggregation
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_NAMESPACE, SERVICE_VERSION, Resource

from otel_agents import _semconv as semconv
from otel_agents._export.environment import endpoint_is_shared, number
from otel_agents._export.reply import Reply, Status
from otel_agents._export.sender import MAX_AGE, MAX_TRIES, Sender
from otel_agents._export.targets import Target
from otel_agents._export.worker import Worker
from otel_agents._guard import guard

# The SDK's 60 s would delay an alert by as much.
_INTERVAL_MS = 10_000
# Seconds. A flood of violations must not become a flood of exports.
_HURRY_GAP = 1.0
# Seconds until a receiver that takes no metrics is offered them again, in case it has been set up since.
_UNSUPPORTED_GAP = 300
_SERVICE = (SERVICE_NAME, SERVICE_NAMESPACE, SERVICE_VERSION)


class MetricPump(MetricReader):
    def __init__(self, target: Target, exit_timeout: float, resource_of_spans: Callable[[], object]) -> None:
        otlp = target.otlp
        self._deltas = bool(otlp and otlp.delta_metrics)
        # We have no other kinds of instrument.
        temporality: dict[type, AggregationTemporality] = {}
        aggregation: dict[type, Aggregation] = {}
        if self._deltas:
            temporality = dict.fromkeys((Counter, Histogram), AggregationTemporality.DELTA)
        if otlp and otlp.exponential_histograms:
            aggregation = {Histogram: ExponentialBucketHistogramAggregation()}
        super().__init__(temporality, aggregation)
        self.pid = os.getpid()
        self._sender = Sender("metrics", target)
        self._resource_of_spans = resource_of_spans
        self._hurried = -math.inf
        self._unsent: MetricsData | None = None
        self._collected_at = 0.0
        self._tries = 0
        self._may_be_traces_only = endpoint_is_shared()
        self._unsupported_until = -math.inf
        self._exemplars: dict[object, Sequence[Exemplar]] = {}
        interval = number("OTEL_METRIC_EXPORT_INTERVAL", _INTERVAL_MS) / 1000
        self.worker = Worker("metrics", self._export, interval, exit_timeout, self._sender.backoff)

    def hurry(self) -> None:
        """A violation's count goes out at once, since the process may not live until the next export."""
        if (now := time.monotonic()) > self._hurried + _HURRY_GAP:
            self._hurried = now
            self.worker.wake()

    def _export(self) -> bool:
        if time.monotonic() < self._unsupported_until:
            return True
        if self._sender.backoff.remaining():
            return False
        # New totals replace those that failed. Deltas are collected only once, so they must be sent again.
        if self._deltas and not self._send_unsent():
            return False
        self.collect()
        return self._send_unsent()

    def _receive_metrics(self, metrics_data: MetricsData, timeout_millis: float = 10_000, **kwargs: Any) -> None:
        self._name_the_service(metrics_data)
        self._repeat_exemplars(metrics_data)
        self._unsent, self._collected_at, self._tries = metrics_data, time.monotonic(), 0

    def _send_unsent(self) -> bool:
        """Whether the target gave a final answer, or there was nothing to send."""
        if self._unsent is None:
            return True
        reply = self._sender.send(self._unsent)
        self._tries += 1
        if reply.status is not Status.RETRY:
            self._unsent = None
            self._settle(reply)
            return True
        self._sender.log(reply)
        if not self._sender.is_single_failure():
            self._count_failure()
        if self._tries >= MAX_TRIES or time.monotonic() > self._collected_at + MAX_AGE:
            self._unsent = None
            self.worker.note_loss()
        return False

    def _settle(self, reply: Reply) -> None:
        if reply.status is Status.UNSUPPORTED and self._may_be_traces_only:
            # The one endpoint is often a trace store such as Jaeger, which has no place for metrics. That is no loss.
            self._unsupported_until = time.monotonic() + _UNSUPPORTED_GAP
            guard.warn_once(
                "metrics unsupported",
                f"{self._sender.target.description} takes no metrics, so no alert can fire. Set "
                "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT to send them elsewhere, or OTEL_METRICS_EXPORTER=none.",
            )
            return
        self._sender.log(reply)
        if reply.status is Status.ACCEPTED:
            self._may_be_traces_only = False
        if reply.status is not Status.ACCEPTED or reply.rejected:
            self.worker.note_loss()
            self._count_failure()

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

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return self.worker.flush(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **kwargs: Any) -> None:
        self.worker.stop()
        if self._sender.is_single_failure() and self.pid == os.getpid():
            self._count_failure()  # it was kept quiet for a retry that will not come now
