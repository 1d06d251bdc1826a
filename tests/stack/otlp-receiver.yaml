# Stands where Tempo would: an OTLP receiver with gRPC's default limit of 4 MiB, which writes what it gets to a file.
extensions:
  health_check:
    endpoint: 127.0.0.1:${env:HEALTH_PORT}

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 127.0.0.1:${env:GRPC_PORT}

exporters:
  file:
    path: ${env:TRACES_FILE}
    flush_interval: 100ms

service:
  extensions: [health_check]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [file]
  telemetry:
    metrics:
      level: none
