"""Chooses where spans and metrics go: the given provider, the app's, OTLP, the console, or the local store."""

import functools
import os
import secrets
import threading
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from otel_agents import _semconv as semconv
from otel_agents._export import environment, targets
from otel_agents._export.instruments import Instruments
from otel_agents._export.metric_queue import MetricQueue
from otel_agents._export.sender import Target
from otel_agents._export.span_queue import SpanQueue
from otel_agents._export.worker import FlushRequest
from otel_agents._guard import guard
from otel_agents._settings import Settings
from otel_agents._storage.store import Store

_GIVEN, _APP, NOWHERE = "the provider given to instrument()", "the app's own provider", "nowhere"


@dataclass(frozen=True)
class SpanRoute:
    provider: trace.TracerProvider
    description: str
    #: The local store, if that is where the spans end up.
    store: Store | None = None
    #: Where our own export sends them. Empty for a provider that is not ours.
    targets: Sequence[Target] = ()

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
    targets: Sequence[Target] = ()
    queues: Sequence[MetricQueue] = ()

    @functools.cached_property
    def instruments(self) -> Instruments:
        return Instruments(self.provider, [queue.hurry for queue in self.queues])


class Destination:
    """The choice is made anew for each run, so an app can set its providers later. We never set the global ones."""

    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        settings: Settings,
    ) -> None:
        self._exit_timeout = settings.exit_timeout
        self._span_queues: list[SpanQueue] = []
        self._metric_queues: list[MetricQueue] = []
        self._closed = False
        self._metrics_pid = 0
        # One for each process, since a forked child may inherit its parent's while that is held.
        self._start_locks: dict[int, threading.Lock] = {}
        #: A message for each value in OpenTelemetry's variables that is ignored.
        self.ignored: list[str] = []
        # Our own providers are prepared now, since that blocks and a run may be on an event loop.
        if tracer_provider is not None:
            self._spans = SpanRoute(tracer_provider, _GIVEN)
        else:
            self._spans = _apps_spans() or self._own_spans(settings)
        if meter_provider is not None:
            self._metrics = MetricRoute(meter_provider, _GIVEN)
        else:
            self._metrics = _apps_metrics() or self._own_metrics(targets.choose("METRICS", self.ignored))
        for message in self.ignored:
            guard.warn_once(message, message)

    def spans(self) -> SpanRoute:
        if self._spans.description not in (_GIVEN, _APP):
            self._spans = _apps_spans() or self._spans
        return self._spans

    def metrics(self) -> MetricRoute:
        if self._metrics.description not in (_GIVEN, _APP):
            self._metrics = _apps_metrics() or self._metrics
        return self._metrics

    def instruments(self) -> Instruments:
        if self.metrics().targets and not self._metric_queues[-1].worker.started and not self._closed:
            with self._start_locks.setdefault(os.getpid(), threading.Lock()):
                if not self._metric_queues[-1].worker.started:
                    self._metrics = self._own_metrics(self._metrics.targets, collect=True)
                    for queue in self._metrics.queues:
                        queue.worker.start()
        return self.metrics().instruments

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        spans, counts = _request(self._span_queues, timeout), _request(self._metric_queues, timeout)
        succeeded = True
        for route in (self.spans(), self.metrics()):
            if route.description in (_GIVEN, _APP) and (force_flush := getattr(route.provider, "force_flush", None)):
                try:
                    succeeded &= force_flush(max(1, int((deadline - time.monotonic()) * 1000))) is not False
                except Exception as error:
                    succeeded = False
                    guard.report("flush", f"cannot flush {route.description}: {error}")
        spans_arrived, counts_arrived = _delivered(spans), _delivered(counts)
        if counts_arrived and not spans_arrived:
            self._send_count_of_losses(deadline - time.monotonic())
        return succeeded and spans_arrived and counts_arrived

    def hurry(self, *, metrics: bool) -> None:
        """Has our own export send what it holds now, and does not wait for that."""
        for queue in self._span_queues:
            queue.worker.wake()
        for each in self._metric_queues if metrics else ():
            each.hurry()

    def wait_for_spans(self, timeout: float) -> bool:
        """Whether our own queues emptied in time. Unlike `flush`, it leaves losses for the next flush to report."""
        return all(request.wait() for request in _request(self._span_queues, timeout))

    def close(self) -> None:
        """Deliver what is queued. Waits while batches keep arriving, and gives up once they stop."""
        self._closed = True
        for queue in self._span_queues:
            queue.accepting = False  # or a thread that still makes spans could keep the exit waiting
        spans = _request(self._span_queues, self._exit_timeout, extend_on_progress=True)
        counts = _request(self._metric_queues, self._exit_timeout)
        spans_arrived, counts_arrived = _delivered(spans), _delivered(counts)
        if late := [request for request in spans + counts if request.timed_out]:
            target = self._spans.description if late[0] in spans else self._metrics.description
            guard.report("spans", f"gave up on {target} after {self._exit_timeout:g} s, so some telemetry is lost")
        for queue in self._span_queues:
            queue.shutdown()
        if counts_arrived and not spans_arrived:
            self._send_count_of_losses(self._exit_timeout)
        for each in self._metric_queues:
            each.close()

    def _send_count_of_losses(self, timeout: float) -> None:
        """Spans and metrics are flushed side by side, so the metrics may have left before a loss was counted."""
        for request in _request(self._metric_queues, timeout):
            request.wait()

    def _own_spans(self, settings: Settings) -> SpanRoute:
        store = Store(settings.store)
        if environment.switched_off("TRACES"):
            return SpanRoute(trace.NoOpTracerProvider(), NOWHERE)
        # The SDK's length limits would cut our JSON in mid-value. We shorten values ourselves.
        unset = SpanLimits.UNSET
        limits = SpanLimits(128, 128, 128, 128, 128, 128, max_attribute_length=unset, max_span_attribute_length=unset)
        provider = TracerProvider(
            resource=_resource(), shutdown_on_exit=False, span_limits=limits, id_generator=_UnseededIds()
        )
        named = targets.choose("TRACES", self.ignored)
        chosen = named or [targets.local_store(store, settings)]
        # A queue for each, so that a retry on one target repeats nothing on another.
        self._span_queues = [SpanQueue(target, self._exit_timeout) for target in chosen]
        for queue in self._span_queues:
            provider.add_span_processor(queue)
        return SpanRoute(provider, _describe(chosen), None if named else store, chosen)

    def _own_metrics(self, chosen: Sequence[Target], *, collect: bool = False) -> MetricRoute:
        """`collect` starts the readers' threads. It is left to the first run, so a process without runs has none."""

        def resource_of_spans() -> object:
            return getattr(self._spans.provider, "resource", None)

        if chosen:
            try:
                # A forked child counts from zero, or it would report its parent's violations again.
                if self._metrics_pid != os.getpid():
                    self._metric_queues = [MetricQueue(each, self._exit_timeout, resource_of_spans) for each in chosen]
                    self._metric_resource, self._metrics_pid = _resource(), os.getpid()
                readers = [queue.start_reader() for queue in self._metric_queues] if collect else []
                provider = MeterProvider(readers, self._metric_resource, shutdown_on_exit=False)
                return MetricRoute(provider, _describe(chosen), chosen, self._metric_queues)
            except Exception as error:
                guard.report("metrics", f"cannot export metrics to {_describe(chosen)}: {error}")
                for queue in self._metric_queues if collect else ():
                    queue.worker.mark_failed()
        return MetricRoute(metrics.NoOpMeterProvider(), NOWHERE)


class _UnseededIds(RandomIdGenerator):
    """The SDK draws from `random`. In an app that seeds it, ids would repeat, and the app's own draws would change."""

    def generate_span_id(self) -> int:
        return secrets.randbits(64) or 1

    def generate_trace_id(self) -> int:
        return secrets.randbits(128) or 1


def _request(
    queues: Sequence[SpanQueue | MetricQueue], timeout: float, *, extend_on_progress: bool = False
) -> list[FlushRequest]:
    return [queue.worker.request(timeout, extend_on_progress=extend_on_progress) for queue in queues]


def _delivered(requests: list[FlushRequest]) -> bool:
    results = [request.delivered() for request in requests]  # waits for each, even after one has failed
    return all(results)


def _describe(chosen: Sequence[Target]) -> str:
    return " and ".join(target.description for target in chosen)


def _resource() -> Resource:
    # Before SDK 1.43 there is no instance id, and the counters of two processes would be taken for one.
    return Resource({"service.instance.id": str(uuid.uuid4())}).merge(Resource.create())


def _apps_spans() -> SpanRoute | None:
    provider = trace.get_tracer_provider()
    is_placeholder = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if is_placeholder else SpanRoute(provider, _APP)


def _apps_metrics() -> MetricRoute | None:
    provider = metrics.get_meter_provider()
    # The API's own providers are placeholders.
    return None if type(provider).__module__.startswith("opentelemetry.metrics") else MetricRoute(provider, _APP)
