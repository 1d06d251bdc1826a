"""The one source of the alert rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from otel_agents import _semconv as semconv

from .backend import Backend
from .promql import ACTION, NOT_AN_ANSWER, PROCESS, SERVICE, Counter, block, library_counter, name, relabelled

# An alert about a count stays on for this long after the count last grew.
WINDOW = "5m"

# The scrape jobs of deploy/prometheus/prometheus.yaml.
APPS_JOB = 'job="otel-agents-apps"'
PIPELINE_JOB = 'job="otel-agents-pipeline"'


@dataclass(frozen=True)
class Alert:
    name: str
    # Fires for each series that it returns. Values are above 0, because Grafana needs a threshold.
    expression: str
    annotations: Mapping[str, str]
    labels: Mapping[str, str] = field(default_factory=dict)
    pending: str = "0s"
    fires_without_prometheus: bool = False


def alerts(backend: Backend) -> list[Alert]:
    of_rules = [_violated(backend), _rule_error(backend), _undecided(backend), _waived(backend)]
    return [*of_rules, _stuck(backend), _target_down(), _stalled(), _lost(), _tracer_failing()]


_RULE_LABELS = {
    "service": SERVICE,
    "graph": name(semconv.GRAPH),
    "invariant": name(semconv.INVARIANT_NAME),
    "process": PROCESS,
    "action": ACTION,
}
_VERDICT = name(semconv.INVARIANT_VERDICT)
_NOT_WAIVED = f'{ACTION}!="{semconv.ACTION_WAIVED}"'


def _violated(backend: Backend) -> Alert:
    grew = library_counter(semconv.METRIC_VIOLATIONS).where(NOT_AN_ANSWER, _NOT_WAIVED).grew(WINDOW)
    return Alert(
        "InvariantViolated",
        relabelled(grew, **_RULE_LABELS, severity=name(semconv.INVARIANT_SEVERITY)),
        {
            "summary": "{{ $labels.service }}: a run of {{ $labels.graph }} violated {{ $labels.invariant }}",
            **backend.rule_links(semconv.VERDICT_VIOLATED),
        },
    )


def _rule_error(backend: Backend) -> Alert:
    errors = library_counter(semconv.METRIC_EVALUATIONS).where(f'{_VERDICT}="{semconv.VERDICT_ERROR}"', NOT_AN_ANSWER)
    return Alert(
        "InvariantRuleError",
        relabelled(errors.grew(WINDOW), **_RULE_LABELS),
        {
            "summary": "{{ $labels.service }}: the rule {{ $labels.invariant }} ended in error, "
            "so a run of {{ $labels.graph }} went unchecked, or was stopped at its gate",
            **backend.rule_links(semconv.VERDICT_ERROR),
        },
        {"severity": "warning"},
    )


def _undecided(backend: Backend) -> Alert:
    shut = "|".join((semconv.ACTION_RAISED, semconv.ACTION_DENIED, semconv.ACTION_ASKED))
    unknown = library_counter(semconv.METRIC_EVALUATIONS).where(
        f'{_VERDICT}="{semconv.VERDICT_UNKNOWN}"', f'{ACTION}=~"{shut}"'
    )
    return Alert(
        "GateUndecided",
        relabelled(unknown.grew(WINDOW), **_RULE_LABELS),
        {
            "summary": "{{ $labels.service }}: the rule {{ $labels.invariant }} could not be decided, "
            "so its gate shut in a run of {{ $labels.graph }}",
            **backend.rule_links(semconv.VERDICT_UNKNOWN),
        },
        {"severity": "error"},
    )


def _waived(backend: Backend) -> Alert:
    waived = library_counter(semconv.METRIC_EVALUATIONS).where(f'{ACTION}="{semconv.ACTION_WAIVED}"')
    return Alert(
        "GateWaived",
        relabelled(waived.grew(WINDOW), **_RULE_LABELS),
        {
            "summary": "{{ $labels.service }}: a waiver let a run of {{ $labels.graph }} past {{ $labels.invariant }}",
            **backend.rule_links(semconv.ACTION_WAIVED, semconv.INVARIANT_ACTION),
        },
        {"severity": "info"},
    )


def _stuck(backend: Backend) -> Alert:
    stuck = f"{library_counter(semconv.METRIC_STUCK_RUNS, suffix='').now} > 0"
    return Alert(
        "RunStuck",
        relabelled(
            stuck, service=SERVICE, graph=name(semconv.GRAPH), place=name(semconv.PROGRESS_PLACE), process=PROCESS
        ),
        {
            "summary": "{{ $labels.service }}: a run of {{ $labels.graph }} makes no progress at {{ $labels.place }}",
            **backend.stuck_links(),
        },
        {"severity": "error"},
    )


def _target_down() -> Alert:
    return Alert(
        "PipelineDown",
        "\nor ".join(f"1 - up{{{job}}} > 0 or absent(up{{{job}}})" for job in (APPS_JOB, PIPELINE_JOB)),
        {"summary": "Prometheus cannot scrape a target of {{ $labels.job }}, so violations or traces may be missed"},
        {"severity": "error"},
        pending="1m",
        fires_without_prometheus=True,
    )


def _stalled() -> Alert:
    sent = Counter("otelcol_exporter_sent_spans", ("instance", "exporter")).where(PIPELINE_JOB)
    return Alert(
        "PipelineStalled",
        f"max by (instance, exporter) (otelcol_exporter_queue_size{{{PIPELINE_JOB}}}) > 0\n"
        f"unless {block(sent.growth('3m'))} > 0",
        {"summary": "{{ $labels.instance }} has traces queued for {{ $labels.exporter }} and delivers none"},
        {"severity": "error"},
        pending="2m",
    )


def _lost() -> Alert:
    component = ("instance", "receiver", "transport", "exporter")
    causes = {
        "spans refused": Counter("otelcol_receiver_refused_spans", component),
        "metrics refused": Counter("otelcol_receiver_refused_metric_points", component),
        "queue full": Counter("otelcol_exporter_enqueue_failed_spans", component),
        "spans not stored": Counter("otelcol_exporter_send_failed_spans", component),
        # Tempo applies its size limits after it has answered. Of its rate limit, the Collector knows.
        "spans discarded": Counter(
            "tempo_discarded_spans_total", ("instance", "tenant", "reason"), ['reason!="rate_limited"']
        ),
    }
    branches = []
    for cause, counter in causes.items():
        grew = counter.where(PIPELINE_JOB).grew(WINDOW)
        branches.append(f'label_replace(sum by (instance) {block(grew)}, "cause", "{cause}", "", "")')
    return Alert(
        "PipelineLosingData",
        "\nor ".join(branches),
        {"summary": "{{ $labels.instance }} is losing telemetry: {{ $labels.cause }}"},
        {"severity": "error"},
    )


def _tracer_failing() -> Alert:
    # A failed export of metrics is only heard of through a later one, whose totals make up for it.
    grew = (
        library_counter(semconv.METRIC_INTERNAL_ERRORS).where(f'{name(semconv.ERROR_SOURCE)}!="metrics"').grew(WINDOW)
    )
    return Alert(
        "TracerFailing",
        relabelled(grew, service=SERVICE, source=name(semconv.ERROR_SOURCE)),
        {"summary": "{{ $labels.service }}: otel-agents failed in {{ $labels.source }}; the app's log has the cause"},
        {"severity": "warning"},
    )
