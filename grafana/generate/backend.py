"""A trace back end, and the links into it that alerts carry."""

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

    def search_link(self, value: str, attribute: str = semconv.INVARIANT_VERDICT) -> str:
        if self.name == "jaeger":
            tags = f'{{"{semconv.INVARIANT_NAME}":%q,"{attribute}":"{value}"}}'
            return (
                f"{self.jaeger_url}/search?lookback={LOOKBACK}&service={_escaped('$labels.service')}"
                f"&tags={_escaped(f'printf `{tags}` $labels.invariant')}"
            )
        traceql = (
            f"{{ resource.service.name = %q && span.{semconv.INVARIANT_NAME} = %q"
            f' && span.{attribute} = "{value}" }} with (most_recent=true)'
        )
        query = {"refId": "A", "datasource": {"type": "tempo", "uid": "tempo"}, "queryType": "traceql", "query": "%q"}
        pane = {"datasource": "tempo", "queries": [query], "range": {"from": f"now-{LOOKBACK}", "to": "now"}}
        panes = json.dumps({"a": pane}, separators=(",", ":")).replace('"%q"', "%q")
        filled = f"printf `{panes}` (printf `{traceql}` $labels.service $labels.invariant)"
        return f"{self.grafana_url}/explore?schemaVersion=1&panes={_escaped(filled)}"


def _escaped(pipeline: str) -> str:
    return f"{{{{ {pipeline} | urlquery }}}}"
