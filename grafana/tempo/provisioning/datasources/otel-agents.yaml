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
      datasourceUid: tempo
- name: Tempo
  type: tempo
  uid: tempo
  access: proxy
  url: ${TEMPO_URL}
