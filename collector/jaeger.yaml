# Overlay: send traces to Jaeger.
service:
  pipelines:
    traces:
      exporters: [forward/jaeger]
    traces/jaeger:
      receivers: [forward/jaeger]
      processors: [transform/fit_badger]
      exporters: [otlp_grpc/jaeger]
