apiVersion: v1
kind: Service
metadata:
  name: otel-samplers
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: otel-sampler}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
    - {name: telemetry, port: 8888, targetPort: telemetry}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: otel-sampler
spec:
  serviceName: otel-samplers
  # Not autoscaled: each change moves some running traces to another sampler, and so splits them.
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: otel-sampler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: otel-sampler}
    spec:
      containers:
        - name: collector
          args:
            - --config=/etc/otel-agents/base.yaml
            - --config=/etc/otel-agents/$(ROUTE).yaml
            - --config=/etc/otel-agents/sampling.yaml
