"""Grafana's data sources. Their addresses come from its environment."""

from grafana_foundation_sdk.models.common import DataSourceRef

from .backend import Backend

PROMETHEUS = DataSourceRef(type_val="prometheus", uid="prometheus")


def traces(backend: Backend) -> DataSourceRef:
    return DataSourceRef(type_val=backend.name, uid=backend.name)


def provisioning(backend: Backend) -> object:
    exemplars = [{"name": "trace_id", **_trace_link(backend)}]
    return {
        "apiVersion": 1,
        "datasources": [
            _source("prometheus") | {"jsonData": {"timeInterval": "5s", "exemplarTraceIdDestinations": exemplars}},
            _source(backend.name),
        ],
    }


def _trace_link(backend: Backend) -> dict[str, str]:
    if backend.name == "tempo":
        return {"datasourceUid": backend.name}
    # A link to Jaeger's data source does not open its lookup by id, so this one goes to Jaeger's own page.
    # Provisioning reads a single dollar sign as a variable of the environment.
    return {"url": f"{backend.jaeger_url}/trace/$${{__value.raw}}", "urlDisplayLabel": "Open in Jaeger"}


def _source(kind: str) -> dict[str, object]:
    return {"name": kind.title(), "type": kind, "uid": kind, "access": "proxy", "url": f"${{{kind.upper()}_URL}}"}
