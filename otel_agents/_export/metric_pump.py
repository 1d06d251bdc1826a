"""Sends metrics over OTLP from our own worker, so that a dead collector holds nobody up."""

import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.sdk.metrics import Exemplar
from opentelemetry.sdk.metrics.export import MetricExportResult, MetricReader, MetricsData
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_NAMESPACE, SERVICE_VERSION, Resource

from otel_agents import _semconv as semconv
from otel_agents._export import otlp
from otel_agents._export.environment import number
from otel_agents._export.worker import Worker, last_complaint
from otel_agents._guard import guard

# The SDK's 60 s would delay an alert by as much.
_INTERVAL_MS = 10_000
# Seconds. A flood of violations must not become a flood of exports.
_HURRY_GAP = 1.0
_SERVICE = (SERVICE_NAME, SERVICE_NAMESPACE, SERVICE_VERSION)


class MetricPump(MetricReader):
    def __init__(self, exit_timeout: float, resource_of_spans: Callable[[], object]) -> None:
        self._resource_of_spans = resource_of_spans
        self._hurried = -math.inf
        self.pid = os.getpid()
        self._exporter = otlp.exporter_class("METRICS")()
        super().__init__(self._exporter._preferred_temporality, self._exporter._preferred_aggregation)
        self._succeeded = True
        self._exemplars: dict[object, Sequence[Exemplar]] = {}
        interval = number("OTEL_METRIC_EXPORT_INTERVAL", _INTERVAL_MS) / 1000
        self.worker = Worker("metrics", self._send, interval, exit_timeout)

    def hurry(self) -> None:
        """A violation's count goes out at once, since the process may not live until the next export."""
        if (now := time.monotonic()) > self._hurried + _HURRY_GAP:
            self._hurried = now
            self.worker.wake()

    def _send(self) -> bool:
        self._succeeded = True
        self.collect()
        return self._succeeded

    def _receive_metrics(self, metrics_data: MetricsData, timeout_millis: float = 10_000, **kwargs: Any) -> None:
        self._name_the_service(metrics_data)
        self._repeat_exemplars(metrics_data)
        self._succeeded = self._exporter.export(metrics_data) is MetricExportResult.SUCCESS
        if not self._succeeded:
            guard.report("metrics", f"cannot export metrics to {otlp.describe('METRICS')}: {last_complaint()}")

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
