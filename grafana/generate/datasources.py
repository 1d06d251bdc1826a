"""Grafana's data sources. Their addresses come from its environment."""

from grafana_foundation_sdk.models.common import DataSourceRef

from .backend import Backend

PROMETHEUS = DataSourceRef(type_val="prometheus", uid="prometheus")


def traces(backend: Backend) -> DataSourceRef:
    return DataSourceRef(type_val=backend.name, uid=backend.name)


def provisioning(backend: Backend) -> object:
    exemplars = [{"name": "trace_id", "datasourceUid": backend.name}]
    return {
        "apiVersion": 1,
        "datasources": [
            _source("prometheus") | {"jsonData": {"timeInterval": "5s", "exemplarTraceIdDestinations": exemplars}},
            _source(backend.name),
        ],
    }


def _source(kind: str) -> dict[str, object]:
    return {"name": kind.title(), "type": kind, "uid": kind, "access": "proxy", "url": f"${{{kind.upper()}_URL}}"}
