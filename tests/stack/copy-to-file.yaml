# Overlay: also write every span that arrives, before any sampling, as OTLP JSON lines.
exporters:
  file:
    path: ${env:TRACES_FILE}
    append: true
    flush_interval: 100ms

service:
  pipelines:
    traces/file:
      receivers: [otlp]
      exporters: [file]
