# Defines every component but routes no traces: add jaeger.yaml, tempo.yaml, both.yaml or scale-out.yaml.
#   otelcol-contrib --config collector/base.yaml --config collector/jaeger.yaml
# docs/deployment.md lists the variables.

extensions:
  health_check:
    endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:${env:COLLECTOR_HEALTH_PORT:-13133}
  file_storage:
    directory: ${env:COLLECTOR_QUEUE_DIR:-/var/lib/otelcol}
    create_directory: true
    fsync: true
    # Without this the file keeps the size of the longest outage.
    compaction:
      on_rebound: true
      cleanup_on_start: true
      directory: ${env:COLLECTOR_QUEUE_DIR:-/var/lib/otelcol}

receivers:
  otlp:
    protocols:
      # An app's own exporter batches by count, so a batch of diffs can pass the default limits and be lost whole.
      grpc:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:${env:COLLECTOR_GRPC_PORT:-4317}
        max_recv_msg_size_mib: 64
      http:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:${env:COLLECTOR_HTTP_PORT:-4318}
        max_request_body_size: 67108864

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:COLLECTOR_MEMORY_MIB:-1600}

  # Jaeger's Badger store makes an index key of each attribute, and refuses the span if one passes 65,000 bytes.
  # So a long patch or value continues in NAME.1, NAME.2 and so on, and any other long text is cut.
  transform/fit_badger:
    error_mode: ignore
    trace_statements:
      - context: spanevent
        conditions:
          - >-
            ${env:JAEGER_SPLIT_VALUES:-true} and IsString(spanevent.attributes["otel_agents.patch"])
            and Len(spanevent.attributes["otel_agents.patch"]) > 60000
          - >-
            ${env:JAEGER_SPLIT_VALUES:-true} and IsString(spanevent.attributes["otel_agents.value"])
            and Len(spanevent.attributes["otel_agents.value"]) > 60000
        statements: [
          'set(spanevent.cache["name"], "otel_agents.value")',
          'set(spanevent.cache["name"], "otel_agents.patch") where spanevent.attributes["otel_agents.patch"] != nil',
          'set(spanevent.cache["text"], spanevent.attributes[spanevent.cache["name"]])',
          'set(spanevent.attributes[spanevent.cache["name"]], Substring(spanevent.cache["text"], 0, 60000, true))',
          'set(spanevent.cache["done"], Len(spanevent.attributes[spanevent.cache["name"]]))',
          'set(spanevent.cache["parts"], [""])',
          # OTTL has no loop. These 40 turns hold 2.4 MB.
          &take 'append(spanevent.cache["parts"], Substring(spanevent.cache["text"], spanevent.cache["done"] + Len(Concat(spanevent.cache["parts"], "")), 60000, true))
            where Len(spanevent.cache["text"]) - spanevent.cache["done"] - Len(Concat(spanevent.cache["parts"], "")) > 60000',
          *take, *take, *take, *take, *take, *take, *take, *take, *take, *take, *take, *take, *take,
          *take, *take, *take, *take, *take, *take, *take, *take, *take, *take, *take, *take, *take,
          *take, *take, *take, *take, *take, *take, *take, *take, *take, *take, *take, *take, *take,
          'set(spanevent.cache["done"], spanevent.cache["done"] + Len(Concat(spanevent.cache["parts"], "")))',
          'append(spanevent.cache["parts"], Substring(spanevent.cache["text"], spanevent.cache["done"], Len(spanevent.cache["text"]) - spanevent.cache["done"]))',
          'set(spanevent.cache["numbered"][spanevent.cache["name"]], spanevent.cache["parts"])',
          'flatten(spanevent.cache["numbered"])',
          'delete_matching_keys(spanevent.cache["numbered"], "[.]0$$")',
          'merge_maps(spanevent.attributes, spanevent.cache["numbered"], "upsert")',
        ]
      - context: spanevent
        conditions: ["${env:JAEGER_SPLIT_VALUES:-true} == true"]
        statements:
          - truncate_all(spanevent.attributes, 60000, truncation_marker = "[cut by the Collector]")
      - context: span
        conditions: ["${env:JAEGER_SPLIT_VALUES:-true} == true"]
        statements:
          - truncate_all(span.attributes, 60000, truncation_marker = "[cut by the Collector]")
          - >-
            set(span.status.message, Concat([Substring(span.status.message, 0, 59900, true), "[cut by the Collector]"], ""))
            where Len(span.status.message) > 60000

connectors:
  forward/jaeger: {}

exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER_ENDPOINT:-127.0.0.1:14317}
    tls:
      insecure: ${env:JAEGER_INSECURE:-true}
    timeout: 30s
    retry_on_failure: &retry_forever
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 0s
    sending_queue: &queue_on_disk
      storage: file_storage
      sizer: bytes
      queue_size: ${env:COLLECTOR_QUEUE_BYTES:-2147483648}
      num_consumers: 4
      batch:
        sizer: bytes
        min_size: 1000000
        # Under gRPC's usual 4 MiB, and over the largest span that the library sends.
        max_size: 4000000
        flush_timeout: 200ms
  otlp_grpc/tempo:
    endpoint: ${env:TEMPO_ENDPOINT:-127.0.0.1:24317}
    tls:
      insecure: ${env:TEMPO_INSECURE:-true}
    timeout: 30s
    retry_on_failure: *retry_forever
    sending_queue: *queue_on_disk
  prometheus:
    endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:${env:COLLECTOR_METRICS_PORT:-8889}
    translation_strategy: UnderscoreEscapingWithSuffixes
    # Exemplars exist only in OpenMetrics.
    enable_open_metrics: true
    without_scope_info: true
    # The rules read these two, because job and instance depend on how the scrape is set up.
    resource_constant_labels:
      included: [service.name, service.instance.id]
    # How long the last count of a finished process waits for Prometheus.
    metric_expiration: 15m

service:
  extensions: [health_check, file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:COLLECTOR_HOST:-127.0.0.1}
                port: ${env:COLLECTOR_TELEMETRY_PORT:-8888}
                without_scope_info: true
                without_type_suffix: true
                without_units: true
