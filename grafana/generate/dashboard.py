"""The overview dashboard."""

from dataclasses import dataclass

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, tempo, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models.common import BigValueColorMode, GraphDrawStyle, StackingMode, VisibilityMode
from grafana_foundation_sdk.models.dashboard import Dashboard, VariableRefresh, VariableSort
from grafana_foundation_sdk.models.tempo import SearchTableType

from otel_agents import _semconv as semconv

from .backend import Backend
from .datasources import PROMETHEUS, traces
from .promql import ACTION, NOT_AN_ANSWER, SERVICE, Counter, block, library_counter, name, total

GRAPH = name(semconv.GRAPH)
NODE = name(semconv.NODE)
AGENT = name(semconv.AGENT_NAME)
MODEL = name(semconv.REQUEST_MODEL)
INVARIANT = name(semconv.INVARIANT_NAME)
VERDICT = name(semconv.INVARIANT_VERDICT)
STEP = "$__interval"
TRACES_LISTED = 50


def provisioning() -> object:
    provider = {"name": "otel-agents", "type": "file", "folder": "otel-agents"}
    return {"apiVersion": 1, "providers": [provider | {"options": {"path": "/etc/grafana/otel-agents"}}]}


def overview(backend: Backend) -> Dashboard:
    runs = _selected(semconv.METRIC_RUNS)
    violations = _selected(semconv.METRIC_VIOLATIONS).where(NOT_AN_ANSWER)
    evaluations = _selected(semconv.METRIC_EVALUATIONS)
    waived = evaluations.where(f'{ACTION}="{semconv.ACTION_WAIVED}"')
    hazards = _selected(semconv.METRIC_HAZARDS)
    panels: list[stat.Panel | table.Panel | timeseries.Panel] = [
        _total("Runs", runs),
        _total("Violations", violations),
        _total("Hazards", hazards),
        _violating_traces(backend),
        _bars("Violations by invariant", _count(violations, INVARIANT).exemplar(True)).description(
            "A dot is one of the violating runs. Click it to open the trace."
        ),
        _violation_rate(),
        _bars("Runs by outcome", _count(runs, name(semconv.OUTCOME))),
        _bars("Verdicts", _count(evaluations.where(NOT_AN_ANSWER), VERDICT)),
        _bars("Hazards by kind", _count(hazards, name(semconv.HAZARD_KIND))),
        _latency("Node latency, 95th percentile", semconv.METRIC_NODE_DURATION, GRAPH, NODE),
        _confidence(),
        _tokens("Tokens by model", MODEL),
        _cost(),
        _tokens("Tokens by agent", AGENT),
        _bars("Calls of unknown cost", _count(_selected(semconv.METRIC_UNPRICED_CALLS), MODEL)).description(
            "The cost leaves these out. Give their models a price with OTEL_AGENTS_PRICES."
        ),
        _latency("Model latency, 95th percentile", semconv.METRIC_MODEL_DURATION, MODEL),
        _bars("What gates did", _count(evaluations.where(f'{ACTION}!=""'), ACTION)).description(
            "A call that was asked about counts again as approved or rejected."
        ),
        _bars("Waivers by invariant", _count(waived, INVARIANT)).description("Each trace has the waiver's reason."),
    ]
    known_runs = library_counter(semconv.METRIC_RUNS)
    board = (
        dashboard.Dashboard("Agent runs")
        .uid("otel-agents")
        .tags(["otel-agents"])
        .time("now-1h", "now")
        .refresh("30s")
        # One service at a time, as Jaeger's search demands.
        .with_variable(_variable("service", known_runs, SERVICE))
        .with_variable(
            _variable("graph", known_runs.where(f'{SERVICE}="$service"'), GRAPH)
            .multi(True)
            .include_all(True)
            .all_value(".*")
        )
    )
    for number, panel in enumerate(panels, start=1):
        board.with_panel(panel.id(number))
    return board.build()


def _selected(metric: str, suffix: str = "_total", *extra_labels: str) -> Counter:
    return library_counter(metric, suffix, *extra_labels).where(f'{SERVICE}="$service"', f'{GRAPH}=~"$graph"')


def _variable(variable: str, counter: Counter, label: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(variable)
        .label(variable.title())
        .datasource(PROMETHEUS)
        .query(f"label_values({counter.selector}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
    )


def _query(expression: str, *legend: str) -> prometheus.Dataquery:
    query = prometheus.Dataquery().ref_id("A").datasource(PROMETHEUS).expr(expression)
    return query.legend_format(" / ".join(f"{{{{{label}}}}}" for label in legend)).range()


def _total(title: str, counter: Counter) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .datasource(PROMETHEUS)
        .span(8)
        .height(4)
        .no_value("0")
        .color_mode(BigValueColorMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .with_target(_query(total(counter.growth("$__range"))).instant())
    )


def _chart(title: str, query: prometheus.Dataquery) -> timeseries.Panel:
    return (
        timeseries.Panel()
        .title(title)
        .datasource(PROMETHEUS)
        .span(12)
        .height(8)
        .interval("30s")
        .min(0)
        # A rare run is a single point, which a line would not show.
        .show_points(VisibilityMode.ALWAYS)
        .legend(common.VizLegendOptions().show_legend(True))
        .with_target(query)
    )


def _count(counter: Counter, label: str) -> prometheus.Dataquery:
    return _query(total(counter.growth(STEP), label), label)


def _bars(title: str, query: prometheus.Dataquery) -> timeseries.Panel:
    return (
        _chart(title, query)
        .draw_style(GraphDrawStyle.BARS)
        .show_points(VisibilityMode.NEVER)
        .fill_opacity(80)
        .decimals(0)
        .stacking(common.StackingConfig().mode(StackingMode.NORMAL))
    )


def _violation_rate() -> timeseries.Panel:
    evaluations = _selected(semconv.METRIC_EVALUATIONS).where(NOT_AN_ANSWER)
    violated = total(evaluations.where(f'{VERDICT}="{semconv.VERDICT_VIOLATED}"').growth(STEP), INVARIANT)
    checked = block(f"{total(evaluations.growth(STEP), INVARIANT)} > 0")
    return (
        _chart("Violation rate by invariant", _query(f"{violated} / {checked}\nor 0 * {checked}", INVARIANT))
        .description("The share of a rule's checks that ended in a violation.")
        .unit("percentunit")
    )


def _latency(title: str, metric: str, *by: str) -> timeseries.Panel:
    buckets = total(_selected(metric, "_seconds_bucket", "le").growth(STEP), *by, "le")
    # The comparison drops the NaN of a series that had nothing to measure.
    query = _query(f"histogram_quantile(0.95, {buckets}) >= 0", *by)
    return _chart(title, query).unit("s")


def _confidence() -> timeseries.Panel:
    added, counted = (
        total(_selected(semconv.METRIC_CONFIDENCE, suffix).growth(STEP), GRAPH, NODE) for suffix in ("_sum", "_count")
    )
    return _chart("Decision confidence, mean", _query(f"{added} / ({counted} > 0)", GRAPH, NODE)).max(1)


def _tokens(title: str, label: str) -> timeseries.Panel:
    def counted(metric: str, direction: str) -> prometheus.Dataquery:
        return _count(_selected(metric), label).ref_id(direction).legend_format(f"{{{{{label}}}}} {direction}")

    panel = _bars(title, counted(semconv.METRIC_INPUT_TOKENS, "input"))
    return panel.with_target(counted(semconv.METRIC_OUTPUT_TOKENS, "output")).unit("short")


def _cost() -> timeseries.Panel:
    return (
        _bars("Cost by agent", _count(_selected(semconv.METRIC_COST), AGENT))
        .description("Of the model calls whose price is known.")
        .unit("currencyUSD")
        .decimals(4)
    )


@dataclass
class _JaegerSearch(Builder[Dataquery]):
    """The SDK has no model of Jaeger's queries."""

    backend: Backend

    def build(self) -> Dataquery:
        search = {"queryType": "search", "service": "$service", "tags": f"{semconv.VIOLATED}=true"}
        return UnknownDataquery({"refId": "A", "datasource": traces(self.backend), "limit": TRACES_LISTED, **search})


def _tempo_search(backend: Backend) -> tempo.Dataquery:
    return (
        tempo.Dataquery()
        .ref_id("A")
        .datasource(traces(backend))
        .query_type("traceql")
        .query(
            f"{{ resource.service.name = ${{service:doublequote}} && span.{semconv.VIOLATED} = true }}"
            f" | select(span.{semconv.VIOLATIONS}) with (most_recent=true)"
        )
        .limit(TRACES_LISTED)
        .table_type(SearchTableType.TRACES)
    )


def _violating_traces(backend: Backend) -> table.Panel:
    return (
        table.Panel()
        .title("Violating traces")
        .description("The latest of this service, in any graph. Click an id to open the trace.")
        .datasource(traces(backend))
        .span(24)
        .height(8)
        .with_target(_JaegerSearch(backend) if backend.name == "jaeger" else _tempo_search(backend))
    )
