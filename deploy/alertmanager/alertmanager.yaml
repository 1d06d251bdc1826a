route:
  receiver: otel-agents
  # Alerts also carry the process, so a violation in another process joins its group and is sent again.
  group_by: [alertname, service, graph, invariant]
  group_wait: 5s
  group_interval: 30s
  repeat_interval: 4h

receivers:
  # Alertmanager reads no variables. `make stack` adds a webhook here from ALERT_WEBHOOK_URL.
  - name: otel-agents
