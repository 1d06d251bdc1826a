# Written by `make grafana`. Edit grafana/generate/ instead.
groups:
- name: otel-agents
  rules:
  - alert: InvariantViolated
    expr: |-
      sum by (service, graph, invariant, process, action, severity) (
        label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(
          (
            max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_severity, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_violations_total{otel_agents_invariant_action!~"approved|rejected", otel_agents_invariant_action!="waived"}[5m]))
              - max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_severity, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_violations_total{otel_agents_invariant_action!~"approved|rejected", otel_agents_invariant_action!="waived"}[1h] offset 5m)) >= 0
            or max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_severity, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_violations_total{otel_agents_invariant_action!~"approved|rejected", otel_agents_invariant_action!="waived"}[5m]))
          ) > 0
          or max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_severity, otel_agents_invariant_action) (increase(otel_agents_invariant_violations_total{otel_agents_invariant_action!~"approved|rejected", otel_agents_invariant_action!="waived"}[5m]) and resets(otel_agents_invariant_violations_total{otel_agents_invariant_action!~"approved|rejected", otel_agents_invariant_action!="waived"}[5m]) > 0) > 0
        , "service", "$1", "service_name", "(?s)(.*)")
        , "graph", "$1", "otel_agents_graph", "(?s)(.*)")
        , "invariant", "$1", "otel_agents_invariant_name", "(?s)(.*)")
        , "process", "$1", "service_instance_id", "(?s)(.*)")
        , "action", "$1", "otel_agents_invariant_action", "(?s)(.*)")
        , "severity", "$1", "otel_agents_invariant_severity", "(?s)(.*)")
      )
    for: 0s
    labels: {}
    annotations:
      summary: '{{ $labels.service }}: a run of {{ $labels.graph }} violated {{ $labels.invariant }}'
      run_url: http://localhost:8318/runs/last?service={{ $labels.service | urlquery }}&invariant={{ $labels.invariant | urlquery }}&verdict=violated
      search_url: http://localhost:16686/search?lookback=2d&service={{ $labels.service | urlquery }}&tags={{ printf `{"otel_agents.invariant.name":%q,"otel_agents.invariant.verdict":"violated"}` $labels.invariant | urlquery }}
  - alert: InvariantRuleError
    expr: |-
      sum by (service, graph, invariant, process, action) (
        label_replace(label_replace(label_replace(label_replace(label_replace(
          (
            max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_evaluations_total{otel_agents_invariant_verdict="error", otel_agents_invariant_action!~"approved|rejected"}[5m]))
              - max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_evaluations_total{otel_agents_invariant_verdict="error", otel_agents_invariant_action!~"approved|rejected"}[1h] offset 5m)) >= 0
            or max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_evaluations_total{otel_agents_invariant_verdict="error", otel_agents_invariant_action!~"approved|rejected"}[5m]))
          ) > 0
          or max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (increase(otel_agents_invariant_evaluations_total{otel_agents_invariant_verdict="error", otel_agents_invariant_action!~"approved|rejected"}[5m]) and resets(otel_agents_invariant_evaluations_total{otel_agents_invariant_verdict="error", otel_agents_invariant_action!~"approved|rejected"}[5m]) > 0) > 0
        , "service", "$1", "service_name", "(?s)(.*)")
        , "graph", "$1", "otel_agents_graph", "(?s)(.*)")
        , "invariant", "$1", "otel_agents_invariant_name", "(?s)(.*)")
        , "process", "$1", "service_instance_id", "(?s)(.*)")
        , "action", "$1", "otel_agents_invariant_action", "(?s)(.*)")
      )
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.service }}: the rule {{ $labels.invariant }} ended in error, so a run of {{ $labels.graph }} went unchecked, or was stopped at its gate'
      run_url: http://localhost:8318/runs/last?service={{ $labels.service | urlquery }}&invariant={{ $labels.invariant | urlquery }}&verdict=error
      search_url: http://localhost:16686/search?lookback=2d&service={{ $labels.service | urlquery }}&tags={{ printf `{"otel_agents.invariant.name":%q,"otel_agents.invariant.verdict":"error"}` $labels.invariant | urlquery }}
  - alert: GateUndecided
    expr: |-
      sum by (service, graph, invariant, process, action) (
        label_replace(label_replace(label_replace(label_replace(label_replace(
          (
            max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_evaluations_total{otel_agents_invariant_verdict="unknown", otel_agents_invariant_action=~"raised|denied|asked"}[5m]))
              - max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_evaluations_total{otel_agents_invariant_verdict="unknown", otel_agents_invariant_action=~"raised|denied|asked"}[1h] offset 5m)) >= 0
            or max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_evaluations_total{otel_agents_invariant_verdict="unknown", otel_agents_invariant_action=~"raised|denied|asked"}[5m]))
          ) > 0
          or max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (increase(otel_agents_invariant_evaluations_total{otel_agents_invariant_verdict="unknown", otel_agents_invariant_action=~"raised|denied|asked"}[5m]) and resets(otel_agents_invariant_evaluations_total{otel_agents_invariant_verdict="unknown", otel_agents_invariant_action=~"raised|denied|asked"}[5m]) > 0) > 0
        , "service", "$1", "service_name", "(?s)(.*)")
        , "graph", "$1", "otel_agents_graph", "(?s)(.*)")
        , "invariant", "$1", "otel_agents_invariant_name", "(?s)(.*)")
        , "process", "$1", "service_instance_id", "(?s)(.*)")
        , "action", "$1", "otel_agents_invariant_action", "(?s)(.*)")
      )
    for: 0s
    labels:
      severity: error
    annotations:
      summary: '{{ $labels.service }}: the rule {{ $labels.invariant }} could not be decided, so its gate shut in a run of {{ $labels.graph }}'
      run_url: http://localhost:8318/runs/last?service={{ $labels.service | urlquery }}&invariant={{ $labels.invariant | urlquery }}&verdict=unknown
      search_url: http://localhost:16686/search?lookback=2d&service={{ $labels.service | urlquery }}&tags={{ printf `{"otel_agents.invariant.name":%q,"otel_agents.invariant.verdict":"unknown"}` $labels.invariant | urlquery }}
  - alert: GateWaived
    expr: |-
      sum by (service, graph, invariant, process, action) (
        label_replace(label_replace(label_replace(label_replace(label_replace(
          (
            max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_evaluations_total{otel_agents_invariant_action="waived"}[5m]))
              - max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_evaluations_total{otel_agents_invariant_action="waived"}[1h] offset 5m)) >= 0
            or max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (last_over_time(otel_agents_invariant_evaluations_total{otel_agents_invariant_action="waived"}[5m]))
          ) > 0
          or max by (service_name, service_instance_id, otel_agents_graph, otel_agents_invariant_name, otel_agents_invariant_verdict, otel_agents_invariant_action) (increase(otel_agents_invariant_evaluations_total{otel_agents_invariant_action="waived"}[5m]) and resets(otel_agents_invariant_evaluations_total{otel_agents_invariant_action="waived"}[5m]) > 0) > 0
        , "service", "$1", "service_name", "(?s)(.*)")
        , "graph", "$1", "otel_agents_graph", "(?s)(.*)")
        , "invariant", "$1", "otel_agents_invariant_name", "(?s)(.*)")
        , "process", "$1", "service_instance_id", "(?s)(.*)")
        , "action", "$1", "otel_agents_invariant_action", "(?s)(.*)")
      )
    for: 0s
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.service }}: a waiver let a run of {{ $labels.graph }} past {{ $labels.invariant }}'
      run_url: http://localhost:8318/runs/last?service={{ $labels.service | urlquery }}&invariant={{ $labels.invariant | urlquery }}&verdict=waived
      search_url: http://localhost:16686/search?lookback=2d&service={{ $labels.service | urlquery }}&tags={{ printf `{"otel_agents.invariant.name":%q,"otel_agents.invariant.action":"waived"}` $labels.invariant | urlquery }}
  - alert: RunStuck
    expr: |-
      sum by (service, graph, place, process) (
        label_replace(label_replace(label_replace(label_replace(
          max by (service_name, service_instance_id, otel_agents_graph, otel_agents_progress_place) (otel_agents_stuck_runs) > 0
        , "service", "$1", "service_name", "(?s)(.*)")
        , "graph", "$1", "otel_agents_graph", "(?s)(.*)")
        , "place", "$1", "otel_agents_progress_place", "(?s)(.*)")
        , "process", "$1", "service_instance_id", "(?s)(.*)")
      )
    for: 0s
    labels:
      severity: error
    annotations:
      summary: '{{ $labels.service }}: a run of {{ $labels.graph }} makes no progress at {{ $labels.place }}'
      run_url: http://localhost:8318/runs/last?service={{ $labels.service | urlquery }}&graph={{ $labels.graph | urlquery }}&outcome=stuck
      search_url: http://localhost:16686/search?lookback=2d&service={{ $labels.service | urlquery }}&tags={{ printf `{"gen_ai.workflow.name":%q,"otel_agents.progress.stuck":"true"}` $labels.graph | urlquery }}
  - alert: PipelineDown
    expr: |-
      1 - up{job="otel-agents-apps"} > 0 or absent(up{job="otel-agents-apps"})
      or 1 - up{job="otel-agents-pipeline"} > 0 or absent(up{job="otel-agents-pipeline"})
    for: 1m
    labels:
      severity: error
    annotations:
      summary: Prometheus cannot scrape a target of {{ $labels.job }}, so violations or traces may be missed
  - alert: PipelineStalled
    expr: |-
      max by (instance, exporter) (otelcol_exporter_queue_size{job="otel-agents-pipeline"}) > 0
      unless (
        max by (instance, exporter) (last_over_time(otelcol_exporter_sent_spans{job="otel-agents-pipeline"}[3m]))
          - max by (instance, exporter) (last_over_time(otelcol_exporter_sent_spans{job="otel-agents-pipeline"}[1h] offset 3m)) >= 0
        or max by (instance, exporter) (last_over_time(otelcol_exporter_sent_spans{job="otel-agents-pipeline"}[3m]))
      ) > 0
    for: 2m
    labels:
      severity: error
    annotations:
      summary: '{{ $labels.instance }} has traces queued for {{ $labels.exporter }} and delivers none'
  - alert: PipelineLosingData
    expr: |-
      label_replace(sum by (instance) (
        (
          max by (instance, receiver, transport, exporter) (last_over_time(otelcol_receiver_refused_spans{job="otel-agents-pipeline"}[5m]))
            - max by (instance, receiver, transport, exporter) (last_over_time(otelcol_receiver_refused_spans{job="otel-agents-pipeline"}[1h] offset 5m)) >= 0
          or max by (instance, receiver, transport, exporter) (last_over_time(otelcol_receiver_refused_spans{job="otel-agents-pipeline"}[5m]))
        ) > 0
        or max by (instance, receiver, transport, exporter) (increase(otelcol_receiver_refused_spans{job="otel-agents-pipeline"}[5m]) and resets(otelcol_receiver_refused_spans{job="otel-agents-pipeline"}[5m]) > 0) > 0
      ), "cause", "spans refused", "", "")
      or label_replace(sum by (instance) (
        (
          max by (instance, receiver, transport, exporter) (last_over_time(otelcol_receiver_refused_metric_points{job="otel-agents-pipeline"}[5m]))
            - max by (instance, receiver, transport, exporter) (last_over_time(otelcol_receiver_refused_metric_points{job="otel-agents-pipeline"}[1h] offset 5m)) >= 0
          or max by (instance, receiver, transport, exporter) (last_over_time(otelcol_receiver_refused_metric_points{job="otel-agents-pipeline"}[5m]))
        ) > 0
        or max by (instance, receiver, transport, exporter) (increase(otelcol_receiver_refused_metric_points{job="otel-agents-pipeline"}[5m]) and resets(otelcol_receiver_refused_metric_points{job="otel-agents-pipeline"}[5m]) > 0) > 0
      ), "cause", "metrics refused", "", "")
      or label_replace(sum by (instance) (
        (
          max by (instance, receiver, transport, exporter) (last_over_time(otelcol_exporter_enqueue_failed_spans{job="otel-agents-pipeline"}[5m]))
            - max by (instance, receiver, transport, exporter) (last_over_time(otelcol_exporter_enqueue_failed_spans{job="otel-agents-pipeline"}[1h] offset 5m)) >= 0
          or max by (instance, receiver, transport, exporter) (last_over_time(otelcol_exporter_enqueue_failed_spans{job="otel-agents-pipeline"}[5m]))
        ) > 0
        or max by (instance, receiver, transport, exporter) (increase(otelcol_exporter_enqueue_failed_spans{job="otel-agents-pipeline"}[5m]) and resets(otelcol_exporter_enqueue_failed_spans{job="otel-agents-pipeline"}[5m]) > 0) > 0
      ), "cause", "queue full", "", "")
      or label_replace(sum by (instance) (
        (
          max by (instance, receiver, transport, exporter) (last_over_time(otelcol_exporter_send_failed_spans{job="otel-agents-pipeline"}[5m]))
            - max by (instance, receiver, transport, exporter) (last_over_time(otelcol_exporter_send_failed_spans{job="otel-agents-pipeline"}[1h] offset 5m)) >= 0
          or max by (instance, receiver, transport, exporter) (last_over_time(otelcol_exporter_send_failed_spans{job="otel-agents-pipeline"}[5m]))
        ) > 0
        or max by (instance, receiver, transport, exporter) (increase(otelcol_exporter_send_failed_spans{job="otel-agents-pipeline"}[5m]) and resets(otelcol_exporter_send_failed_spans{job="otel-agents-pipeline"}[5m]) > 0) > 0
      ), "cause", "spans not stored", "", "")
      or label_replace(sum by (instance) (
        (
          max by (instance, tenant, reason) (last_over_time(tempo_discarded_spans_total{reason!="rate_limited", job="otel-agents-pipeline"}[5m]))
            - max by (instance, tenant, reason) (last_over_time(tempo_discarded_spans_total{reason!="rate_limited", job="otel-agents-pipeline"}[1h] offset 5m)) >= 0
          or max by (instance, tenant, reason) (last_over_time(tempo_discarded_spans_total{reason!="rate_limited", job="otel-agents-pipeline"}[5m]))
        ) > 0
        or max by (instance, tenant, reason) (increase(tempo_discarded_spans_total{reason!="rate_limited", job="otel-agents-pipeline"}[5m]) and resets(tempo_discarded_spans_total{reason!="rate_limited", job="otel-agents-pipeline"}[5m]) > 0) > 0
      ), "cause", "spans discarded", "", "")
    for: 0s
    labels:
      severity: error
    annotations:
      summary: '{{ $labels.instance }} is losing telemetry: {{ $labels.cause }}'
  - alert: TracerFailing
    expr: |-
      sum by (service, source) (
        label_replace(label_replace(
          (
            max by (service_name, service_instance_id, otel_agents_error_source) (last_over_time(otel_agents_internal_errors_total{otel_agents_error_source!="metrics"}[5m]))
              - max by (service_name, service_instance_id, otel_agents_error_source) (last_over_time(otel_agents_internal_errors_total{otel_agents_error_source!="metrics"}[1h] offset 5m)) >= 0
            or max by (service_name, service_instance_id, otel_agents_error_source) (last_over_time(otel_agents_internal_errors_total{otel_agents_error_source!="metrics"}[5m]))
          ) > 0
          or max by (service_name, service_instance_id, otel_agents_error_source) (increase(otel_agents_internal_errors_total{otel_agents_error_source!="metrics"}[5m]) and resets(otel_agents_internal_errors_total{otel_agents_error_source!="metrics"}[5m]) > 0) > 0
        , "service", "$1", "service_name", "(?s)(.*)")
        , "source", "$1", "otel_agents_error_source", "(?s)(.*)")
      )
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: "{{ $labels.service }}: otel-agents failed in {{ $labels.source }}; the app's log has the cause"
