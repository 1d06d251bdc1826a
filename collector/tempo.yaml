# Overlay: send traces to Tempo.
service:
  pipelines:
    traces:
      exporters: [otlp_grpc/tempo]
