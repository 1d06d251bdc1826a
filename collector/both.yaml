# Overlay: send traces to Jaeger and to Tempo, each through a queue of its own.
service:
  pipelines:
    traces:
      exporters: [forward/jaeger, otlp_grpc/tempo]
    traces/jaeger:
      receivers: [forward/jaeger]
      processors: [transform/fit_badger]
      exporters: [otlp_grpc/jaeger]
