# Written by `make grafana`. Edit grafana/generate/ instead.
apiVersion: 1
contactPoints:
- name: otel-agents
  receivers:
  - settings:
      url: ${ALERT_WEBHOOK_URL}
    type: webhook
    uid: otel-agents
groups:
- name: otel-agents
  folder: otel-agents
  interval: 10s
  rules:
  - condition: C
    data:
    - datasourceUid: prometheus
      model:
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
        datasource:
          type: prometheus
          uid: prometheus
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: A
        reducer: last
        type: reduce
        datasource:
          type: __expr__
          uid: __expr__
        refId: B
      refId: B
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: B
        type: threshold
        datasource:
          type: __expr__
          uid: __expr__
        refId: C
      refId: C
    execErrState: OK
    for: 0s
    noDataState: OK
    title: InvariantViolated
    annotations:
      summary: '{{ $labels.service }}: a run of {{ $labels.graph }} violated {{ $labels.invariant }}'
      run_url: http://localhost:8318/runs/last?service={{ $labels.service | urlquery }}&invariant={{ $labels.invariant | urlquery }}&verdict=violated
      search_url: http://localhost:16686/search?lookback=2d&service={{ $labels.service | urlquery }}&tags={{ printf `{"otel_agents.invariant.name":%q,"otel_agents.invariant.verdict":"violated"}` $labels.invariant | urlquery }}
    labels: {}
    notification_settings:
      receiver: otel-agents
      group_by:
      - grafana_folder
      - alertname
      - service
      - graph
      - invariant
      group_interval: 30s
      group_wait: 5s
      repeat_interval: 4h
    uid: otel-agents-InvariantViolated
  - condition: C
    data:
    - datasourceUid: prometheus
      model:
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
        datasource:
          type: prometheus
          uid: prometheus
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: A
        reducer: last
        type: reduce
        datasource:
          type: __expr__
          uid: __expr__
        refId: B
      refId: B
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: B
        type: threshold
        datasource:
          type: __expr__
          uid: __expr__
        refId: C
      refId: C
    execErrState: OK
    for: 0s
    noDataState: OK
    title: InvariantRuleError
    annotations:
      summary: '{{ $labels.service }}: the rule {{ $labels.invariant }} ended in error, so a run of {{ $labels.graph }} went unchecked, or was stopped at its gate'
      run_url: http://localhost:8318/runs/last?service={{ $labels.service | urlquery }}&invariant={{ $labels.invariant | urlquery }}&verdict=error
      search_url: http://localhost:16686/search?lookback=2d&service={{ $labels.service | urlquery }}&tags={{ printf `{"otel_agents.invariant.name":%q,"otel_agents.invariant.verdict":"error"}` $labels.invariant | urlquery }}
    labels:
      severity: warning
    notification_settings:
      receiver: otel-agents
      group_by:
      - grafana_folder
      - alertname
      - service
      - graph
      - invariant
      group_interval: 30s
      group_wait: 5s
      repeat_interval: 4h
    uid: otel-agents-InvariantRuleError
  - condition: C
    data:
    - datasourceUid: prometheus
      model:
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
        datasource:
          type: prometheus
          uid: prometheus
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: A
        reducer: last
        type: reduce
        datasource:
          type: __expr__
          uid: __expr__
        refId: B
      refId: B
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: B
        type: threshold
        datasource:
          type: __expr__
          uid: __expr__
        refId: C
      refId: C
    execErrState: OK
    for: 0s
    noDataState: OK
    title: GateUndecided
    annotations:
      summary: '{{ $labels.service }}: the rule {{ $labels.invariant }} could not be decided, so its gate shut in a run of {{ $labels.graph }}'
      run_url: http://localhost:8318/runs/last?service={{ $labels.service | urlquery }}&invariant={{ $labels.invariant | urlquery }}&verdict=unknown
      search_url: http://localhost:16686/search?lookback=2d&service={{ $labels.service | urlquery }}&tags={{ printf `{"otel_agents.invariant.name":%q,"otel_agents.invariant.verdict":"unknown"}` $labels.invariant | urlquery }}
    labels:
      severity: error
    notification_settings:
      receiver: otel-agents
      group_by:
      - grafana_folder
      - alertname
      - service
      - graph
      - invariant
      group_interval: 30s
      group_wait: 5s
      repeat_interval: 4h
    uid: otel-agents-GateUndecided
  - condition: C
    data:
    - datasourceUid: prometheus
      model:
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
        datasource:
          type: prometheus
          uid: prometheus
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: A
        reducer: last
        type: reduce
        datasource:
          type: __expr__
          uid: __expr__
        refId: B
      refId: B
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: B
        type: threshold
        datasource:
          type: __expr__
          uid: __expr__
        refId: C
      refId: C
    execErrState: OK
    for: 0s
    noDataState: OK
    title: GateWaived
    annotations:
      summary: '{{ $labels.service }}: a waiver let a run of {{ $labels.graph }} past {{ $labels.invariant }}'
      run_url: http://localhost:8318/runs/last?service={{ $labels.service | urlquery }}&invariant={{ $labels.invariant | urlquery }}&verdict=waived
      search_url: http://localhost:16686/search?lookback=2d&service={{ $labels.service | urlquery }}&tags={{ printf `{"otel_agents.invariant.name":%q,"otel_agents.invariant.action":"waived"}` $labels.invariant | urlquery }}
    labels:
      severity: info
    notification_settings:
      receiver: otel-agents
      group_by:
      - grafana_folder
      - alertname
      - service
      - graph
      - invariant
      group_interval: 30s
      group_wait: 5s
      repeat_interval: 4h
    uid: otel-agents-GateWaived
  - condition: C
    data:
    - datasourceUid: prometheus
      model:
        expr: |-
          sum by (service, graph, place, process) (
            label_replace(label_replace(label_replace(label_replace(
              max by (service_name, service_instance_id, otel_agents_graph, otel_agents_progress_place) (otel_agents_stuck_runs) > 0
            , "service", "$1", "service_name", "(?s)(.*)")
            , "graph", "$1", "otel_agents_graph", "(?s)(.*)")
            , "place", "$1", "otel_agents_progress_place", "(?s)(.*)")
            , "process", "$1", "service_instance_id", "(?s)(.*)")
          )
        datasource:
          type: prometheus
          uid: prometheus
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: A
        reducer: last
        type: reduce
        datasource:
          type: __expr__
          uid: __expr__
        refId: B
      refId: B
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: B
        type: threshold
        datasource:
          type: __expr__
          uid: __expr__
        refId: C
      refId: C
    execErrState: OK
    for: 0s
    noDataState: OK
    title: RunStuck
    annotations:
      summary: '{{ $labels.service }}: a run of {{ $labels.graph }} makes no progress at {{ $labels.place }}'
      run_url: http://localhost:8318/runs/last?service={{ $labels.service | urlquery }}&graph={{ $labels.graph | urlquery }}&outcome=stuck
      search_url: http://localhost:16686/search?lookback=2d&service={{ $labels.service | urlquery }}&tags={{ printf `{"gen_ai.workflow.name":%q,"otel_agents.progress.stuck":"true"}` $labels.graph | urlquery }}
    labels:
      severity: error
    notification_settings:
      receiver: otel-agents
      group_by:
      - grafana_folder
      - alertname
      - service
      - graph
      - invariant
      group_interval: 30s
      group_wait: 5s
      repeat_interval: 4h
    uid: otel-agents-RunStuck
  - condition: C
    data:
    - datasourceUid: prometheus
      model:
        expr: |-
          1 - up{job="otel-agents-apps"} > 0 or absent(up{job="otel-agents-apps"})
          or 1 - up{job="otel-agents-pipeline"} > 0 or absent(up{job="otel-agents-pipeline"})
        datasource:
          type: prometheus
          uid: prometheus
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: A
        reducer: last
        type: reduce
        datasource:
          type: __expr__
          uid: __expr__
        refId: B
      refId: B
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: B
        type: threshold
        datasource:
          type: __expr__
          uid: __expr__
        refId: C
      refId: C
    execErrState: Alerting
    for: 1m
    noDataState: OK
    title: PipelineDown
    annotations:
      summary: Prometheus cannot scrape a target of {{ $labels.job }}, so violations or traces may be missed
    labels:
      severity: error
    notification_settings:
      receiver: otel-agents
      group_by:
      - grafana_folder
      - alertname
      - service
      - graph
      - invariant
      group_interval: 30s
      group_wait: 5s
      repeat_interval: 4h
    uid: otel-agents-PipelineDown
  - condition: C
    data:
    - datasourceUid: prometheus
      model:
        expr: |-
          max by (instance, exporter) (otelcol_exporter_queue_size{job="otel-agents-pipeline"}) > 0
          unless (
            max by (instance, exporter) (last_over_time(otelcol_exporter_sent_spans{job="otel-agents-pipeline"}[3m]))
              - max by (instance, exporter) (last_over_time(otelcol_exporter_sent_spans{job="otel-agents-pipeline"}[1h] offset 3m)) >= 0
            or max by (instance, exporter) (last_over_time(otelcol_exporter_sent_spans{job="otel-agents-pipeline"}[3m]))
          ) > 0
        datasource:
          type: prometheus
          uid: prometheus
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: A
        reducer: last
        type: reduce
        datasource:
          type: __expr__
          uid: __expr__
        refId: B
      refId: B
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: B
        type: threshold
        datasource:
          type: __expr__
          uid: __expr__
        refId: C
      refId: C
    execErrState: OK
    for: 2m
    noDataState: OK
    title: PipelineStalled
    annotations:
      summary: '{{ $labels.instance }} has traces queued for {{ $labels.exporter }} and delivers none'
    labels:
      severity: error
    notification_settings:
      receiver: otel-agents
      group_by:
      - grafana_folder
      - alertname
      - service
      - graph
      - invariant
      group_interval: 30s
      group_wait: 5s
      repeat_interval: 4h
    uid: otel-agents-PipelineStalled
  - condition: C
    data:
    - datasourceUid: prometheus
      model:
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
        datasource:
          type: prometheus
          uid: prometheus
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: A
        reducer: last
        type: reduce
        datasource:
          type: __expr__
          uid: __expr__
        refId: B
      refId: B
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: B
        type: threshold
        datasource:
          type: __expr__
          uid: __expr__
        refId: C
      refId: C
    execErrState: OK
    for: 0s
    noDataState: OK
    title: PipelineLosingData
    annotations:
      summary: '{{ $labels.instance }} is losing telemetry: {{ $labels.cause }}'
    labels:
      severity: error
    notification_settings:
      receiver: otel-agents
      group_by:
      - grafana_folder
      - alertname
      - service
      - graph
      - invariant
      group_interval: 30s
      group_wait: 5s
      repeat_interval: 4h
    uid: otel-agents-PipelineLosingData
  - condition: C
    data:
    - datasourceUid: prometheus
      model:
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
        datasource:
          type: prometheus
          uid: prometheus
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: A
        reducer: last
        type: reduce
        datasource:
          type: __expr__
          uid: __expr__
        refId: B
      refId: B
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: B
        type: threshold
        datasource:
          type: __expr__
          uid: __expr__
        refId: C
      refId: C
    execErrState: OK
    for: 0s
    noDataState: OK
    title: TracerFailing
    annotations:
      summary: "{{ $labels.service }}: otel-agents failed in {{ $labels.source }}; the app's log has the cause"
    labels:
      severity: warning
    notification_settings:
      receiver: otel-agents
      group_by:
      - grafana_folder
      - alertname
      - service
      - graph
      - invariant
      group_interval: 30s
      group_wait: 5s
      repeat_interval: 4h
    uid: otel-agents-TracerFailing
