"""Writes the alerts in Prometheus's format and in Grafana's."""

from collections.abc import Sequence

from grafana_foundation_sdk.builders import alerting, expr, prometheus
from grafana_foundation_sdk.models.alerting import RelativeTimeRange
from grafana_foundation_sdk.models.common import DataSourceRef

from .alerts import Alert
from .datasources import PROMETHEUS

NAME = "otel-agents"
_EXPRESSION = DataSourceRef(type_val="__expr__", uid="__expr__")


def for_prometheus(alerts: Sequence[Alert]) -> object:
    rules = [
        {
            "alert": alert.name,
            "expr": alert.expression,
            "for": alert.pending,
            "labels": alert.labels,
            "annotations": alert.annotations,
        }
        for alert in alerts
    ]
    return {"groups": [{"name": NAME, "rules": rules}]}


def for_grafana(alerts: Sequence[Alert]) -> object:
    webhook = alerting.ContactPoint().uid(NAME).type("webhook").settings({"url": "${ALERT_WEBHOOK_URL}"})
    return {
        "apiVersion": 1,
        "contactPoints": [{"name": NAME, "receivers": [webhook.build()]}],
        "groups": [{"name": NAME, "folder": NAME, "interval": "10s", "rules": [_rule(alert) for alert in alerts]}],
    }


def _rule(alert: Alert) -> dict[str, object]:
    query = prometheus.Dataquery().ref_id("A").datasource(PROMETHEUS).expr(alert.expression).instant()
    last = expr.TypeReduce().ref_id("B").datasource(_EXPRESSION).expression("A").reducer("last")
    above_zero = expr.ExprTypeThresholdConditions().evaluator(
        expr.ExprTypeThresholdConditionsEvaluator().type("gt").params([0])
    )
    threshold = expr.TypeThreshold().ref_id("C").datasource(_EXPRESSION).expression("B").conditions([above_zero])
    # Routed by the rule itself, since provisioning a policy would replace the whole tree. The waits are Alertmanager's.
    routing = (
        alerting.NotificationSettings()
        .receiver(NAME)
        .group_by(["grafana_folder", "alertname", "service", "graph", "invariant"])
        .group_wait("5s")
        .group_interval("30s")
        .repeat_interval("4h")
    )
    rule = (
        alerting.Rule(alert.name)
        .uid(f"{NAME}-{alert.name}")
        .with_query(
            alerting.Query("A")
            .datasource_uid("prometheus")
            .relative_time_range(RelativeTimeRange(from_val=600, to=0))
            .model(query)
        )
        .with_query(alerting.Query("B").datasource_uid("__expr__").model(last))
        .with_query(alerting.Query("C").datasource_uid("__expr__").model(threshold))
        .condition("C")
        .for_val(alert.pending)
        # An empty result is the healthy one, and a failed query is no violation.
        .no_data_state("OK")
        .exec_err_state("Alerting" if alert.fires_without_prometheus else "OK")
        .labels(dict(alert.labels))
        .annotations(dict(alert.annotations))
        .notification_settings(routing)
    )
    # The SDK models the HTTP API. In a file, the group carries these.
    return {
        key: value for key, value in rule.build().to_json().items() if key not in ("folderUID", "orgID", "ruleGroup")
    }
