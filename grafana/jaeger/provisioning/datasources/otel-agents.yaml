# Written by `make grafana`. Edit grafana/generate/ instead.
apiVersion: 1
datasources:
- name: Prometheus
  type: prometheus
  uid: prometheus
  access: proxy
  url: ${PROMETHEUS_URL}
  jsonData:
    timeInterval: 5s
    exemplarTraceIdDestinations:
    - name: trace_id
      datasourceUid: jaeger
- name: Jaeger
  type: jaeger
  uid: jaeger
  access: proxy
  url: ${JAEGER_URL}
