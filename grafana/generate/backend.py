"""A trace back end, and the links that alerts carry into it and into the pages of `otel-agents ui`."""

import json
from dataclasses import dataclass
from typing import Literal

from otel_agents import _semconv as semconv

# How far back a link searches. Jaeger 2.20's page refuses a link that has no time range.
LOOKBACK = "2d"


@dataclass(frozen=True)
class Backend:
    """The links are Go templates, which Prometheus and Grafana expand alike. %q and urlquery keep names as text."""

    # Also the data source's type and uid.
    name: Literal["jaeger", "tempo"]
    # Where the reader's browser finds them.
    jaeger_url: str
    grafana_url: str
    ui_url: str

    def rule_links(self, value: str, attribute: str = semconv.INVARIANT_VERDICT) -> dict[str, str]:
        return {
            "run_url": self._run_link("invariant", f"verdict={value}"),
            "search_url": self._search_link("invariant", semconv.INVARIANT_NAME, attribute, value),
        }

    def stuck_links(self) -> dict[str, str]:
        return {
            "run_url": self._run_link("graph", "outcome=stuck"),
            "search_url": self._search_link("graph", semconv.WORKFLOW_NAME, semconv.PROGRESS_STUCK, True),
        }

    def _run_link(self, label: str, condition: str) -> str:
        """An alert knows no run's id, so this opens the newest run that matches."""
        filters = "&".join(f"{name}={_escaped(f'$labels.{name}')}" for name in ("service", label))
        return f"{self.ui_url}/runs/last?{filters}&{condition}"

    def _search_link(self, label: str, labelled: str, attribute: str, value: str | bool) -> str:
        """Finds the spans whose attribute `labelled` equals the alert's label, and whose `attribute` has the value."""
        if self.name == "jaeger":
            tags = f'{{"{labelled}":%q,"{attribute}":"{str(value).lower()}"}}'
            return (
                f"{self.jaeger_url}/search?lookback={LOOKBACK}&service={_escaped('$labels.service')}"
                f"&tags={_escaped(f'printf `{tags}` $labels.{label}')}"
            )
        traceql = (
            f"{{ resource.service.name = %q && span.{labelled} = %q"
            f" && span.{attribute} = {json.dumps(value)} }} with (most_recent=true)"
        )
        query = {"refId": "A", "datasource": {"type": "tempo", "uid": "tempo"}, "queryType": "traceql", "query": "%q"}
        pane = {"datasource": "tempo", "queries": [query], "range": {"from": f"now-{LOOKBACK}", "to": "now"}}
        panes = json.dumps({"a": pane}, separators=(",", ":")).replace('"%q"', "%q")
        filled = f"printf `{panes}` (printf `{traceql}` $labels.service $labels.{label})"
        return f"{self.grafana_url}/explore?schemaVersion=1&panes={_escaped(filled)}"


def _escaped(pipeline: str) -> str:
    return f"{{{{ {pipeline} | urlquery }}}}"
