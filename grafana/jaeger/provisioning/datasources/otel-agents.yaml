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
      url: http://localhost:16686/trace/$${__value.raw}
      urlDisplayLabel: Open in Jaeger
- name: Jaeger
  type: jaeger
  uid: jaeger
  access: proxy
  url: ${JAEGER_URL}
