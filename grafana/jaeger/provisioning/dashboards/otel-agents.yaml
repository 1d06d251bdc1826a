# Written by `make grafana`. Edit grafana/generate/ instead.
apiVersion: 1
providers:
- name: otel-agents
  type: file
  folder: otel-agents
  options:
    path: /etc/grafana/otel-agents
