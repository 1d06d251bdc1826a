# One Jaeger v2 on a local disk. docs/scale.md says when to move to OpenSearch.
extensions:
  jaeger_storage:
    backends:
      traces:
        badger:
          ephemeral: false
          directories:
            keys: ${env:JAEGER_DATA_DIR:-/var/lib/jaeger}/keys
            values: ${env:JAEGER_DATA_DIR:-/var/lib/jaeger}/values
          ttl:
            spans: 720h
  jaeger_query:
    storage:
      traces: traces
    http:
      endpoint: ${env:JAEGER_HOST:-127.0.0.1}:${env:JAEGER_HTTP_PORT:-16686}
    grpc:
      endpoint: ${env:JAEGER_HOST:-127.0.0.1}:${env:JAEGER_GRPC_PORT:-16685}

receivers:
  otlp:
    protocols:
      grpc:
        # Not 4317, which a Collector on the same host has.
        endpoint: ${env:JAEGER_HOST:-127.0.0.1}:${env:JAEGER_OTLP_PORT:-14317}
        max_recv_msg_size_mib: 16

exporters:
  jaeger_storage_exporter:
    trace_storage: traces
    # Without a queue, a span that Badger refuses fails its request, and the Collector resends it for ever.
    # It is short because it lives in memory: the backlog belongs on the Collector's disk.
    queue:
      enabled: true
      num_consumers: 2
      queue_size: 4
      block_on_overflow: true

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:JAEGER_HOST:-127.0.0.1}
                port: ${env:JAEGER_TELEMETRY_PORT:-18888}
                without_scope_info: true
                without_type_suffix: true
                without_units: true
