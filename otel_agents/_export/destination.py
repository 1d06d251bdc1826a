"""Chooses where spans and metrics go: the given provider, the app's, OTLP, or the local store."""

import functools
import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from otel_agents import _semconv as semconv
from otel_agents._export import environment, otlp
from otel_agents._export.instruments import Instruments
from otel_agents._export.metric_pump import MetricPump
from otel_agents._export.span_queue import SpanQueue
from otel_agents._export.worker import Worker
from otel_agents._guard import guard
from otel_agents._settings import Settings
from otel_agents._storage.exporter import StoreExporter
from otel_agents._storage.store import Store

_GIVEN, _APP, NOWHERE = "the provider given to instrument()", "the app's own provider", "nowhere"


@dataclass(frozen=True)
class SpanRoute:
    provider: trace.TracerProvider
    description: str
    #: The local store, if that is where the spans end up.
    store: Store | None = None

    @functools.cached_property
    def tracer(self) -> trace.Tracer:
        return self.provider.get_tracer(semconv.SCOPE)

    @functools.cached_property
    def message_text(self) -> bool:
        return environment.message_text(local=self.store is not None)


@dataclass(frozen=True)
class MetricRoute:
    provider: metrics.MeterProvider
    description: str
    on_violation: Callable[[], None] | None = None

    @functools.cached_property
    def instruments(self) -> Instruments:
        return Instruments(self.provider, self.on_violation)


class Destination:
    """The choice is made anew for each run, so an app can set its providers later. We never set the global ones."""

    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        settings: Settings,
    ) -> None:
        self._settings = settings
        self._exit_timeout = settings.exit_timeout
        self._queue: SpanQueue | None = None
        self._pump: MetricPump | None = None
        # Ours are built now, since that blocks, and a run may be on an event loop. They idle until used.
        if tracer_provider is not None:
            self._spans = SpanRoute(tracer_provider, _GIVEN)
        else:
            self._spans = _apps_spans() or self._own_spans(Store(settings.store))
        if meter_provider is not None:
            self._metrics = MetricRoute(meter_provider, _GIVEN)
        else:
            self._metrics = _apps_metrics() or self._own_metrics()

    def spans(self) -> SpanRoute:
        if self._spans.description not in (_GIVEN, _APP):
            self._spans = _apps_spans() or self._spans
        return self._spans

    def metrics(self) -> MetricRoute:
        if self._metrics.description not in (_GIVEN, _APP):
            self._metrics = _apps_metrics() or self._metrics
        return self._metrics

    def instruments(self) -> Instruments:
        if self._pump and not self._pump.worker.started and self.metrics().description != _APP:
            if self._pump.pid != os.getpid():
                # A forked child must not report its parent's violations again, as a series of its own.
                self._metrics = self._own_metrics()
            self._pump.worker.start()
        return self.metrics().instruments

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        waits = [worker.request() for worker in self._workers()]
        succeeded = True
        for route in (self.spans(), self.metrics()):
            if route.description in (_GIVEN, _APP) and (force_flush := getattr(route.provider, "force_flush", None)):
                try:
                    succeeded &= force_flush(max(1, int((deadline - time.monotonic()) * 1000))) is not False
                except Exception as error:
                    succeeded = False
                    guard.report("flush", f"cannot flush {route.description}: {error}")
        return all([succeeded, *(wait(deadline - time.monotonic()) for wait in waits)])

    def close(self) -> None:
        """Deliver what is queued. Waits while batches keep arriving, and gives up once they stop."""
        waits = [worker.request() for worker in self._workers()]
        delivered, done = -1, False
        while not done and delivered < (delivered := self._queue.delivered if self._queue else 0):
            deadline = time.monotonic() + self._exit_timeout
            done = all(wait(deadline - time.monotonic()) is not None for wait in waits)
        if not done:
            target = self._spans.description if self._queue else self._metrics.description
            guard.report("spans", f"gave up on {target} after {self._exit_timeout:g} s, so some telemetry is lost")
        for owner in (self._queue, self._pump):
            if owner:
                owner.shutdown()

    def _workers(self) -> list[Worker]:
        return [owner.worker for owner in (self._queue, self._pump) if owner]

    def _own_spans(self, store: Store) -> SpanRoute:
        if environment.switched_off("TRACES"):
            return SpanRoute(trace.NoOpTracerProvider(), NOWHERE)
        # We cap values ourselves, and keep the JSON whole as we do.
        unset = SpanLimits.UNSET
        limits = SpanLimits(128, 128, 128, 128, 128, 128, max_attribute_length=unset, max_span_attribute_length=unset)
        provider = TracerProvider(resource=_resource(), shutdown_on_exit=False, span_limits=limits)
        if environment.wants_otlp("TRACES"):
            route = SpanRoute(provider, otlp.describe("TRACES"))
            self._queue = SpanQueue(otlp.exporter_class("TRACES"), route.description, self._exit_timeout)
        else:
            route = SpanRoute(provider, f"the local store at {store.path}", store)
            make_exporter = functools.partial(StoreExporter, store, self._settings)
            self._queue = SpanQueue(make_exporter, route.description, self._exit_timeout)
        provider.add_span_processor(self._queue)
        return route

    def _own_metrics(self) -> MetricRoute:
        if not environment.switched_off("METRICS") and environment.wants_otlp("METRICS"):
            try:
                self._pump = MetricPump(self._exit_timeout, lambda: getattr(self._spans.provider, "resource", None))
                provider = MeterProvider([self._pump], _resource(), shutdown_on_exit=False)
                return MetricRoute(provider, otlp.describe("METRICS"), self._pump.hurry)
            except Exception as error:
                guard.report("metrics", f"cannot export metrics to {otlp.describe('METRICS')}: {error}")
        return MetricRoute(metrics.NoOpMeterProvider(), NOWHERE)


def _resource() -> Resource:
    # Before SDK 1.43 there is no instance id, and the counters of two processes would be taken for one.
    return Resource({"service.instance.id": str(uuid.uuid4())}).merge(Resource.create())


def _apps_spans() -> SpanRoute | None:
    provider = trace.get_tracer_provider()
    return (
        None
        if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
        else SpanRoute(provider, _APP)
    )


def _apps_metrics() -> MetricRoute | None:
    provider = metrics.get_meter_provider()
    # The API's own providers are placeholders.
    return None if type(provider).__module__.startswith("opentelemetry.metrics") else MetricRoute(provider, _APP)
