# Apps send to this Service.
apiVersion: v1
kind: Service
metadata:
  name: otel-collector
spec:
  selector: {app.kubernetes.io/name: otel-balancer}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
    - {name: otlp-http, port: 4318, targetPort: otlp-http}
---
# Prometheus finds each balancer here, since each holds the metrics of the apps that reached it.
apiVersion: v1
kind: Service
metadata:
  name: otel-balancers
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: otel-balancer}
  ports:
    - {name: metrics, port: 8889, targetPort: metrics}
    - {name: telemetry, port: 8888, targetPort: telemetry}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: otel-balancer
spec:
  serviceName: otel-balancers
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: otel-balancer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: otel-balancer}
    spec:
      containers:
        - name: collector
          args:
            - --config=/etc/otel-agents/base.yaml
            - --config=/etc/otel-agents/scale-out.yaml
