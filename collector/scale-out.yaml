# Overlay for a front tier: send all spans of a trace to the same Collector of a second tier, which samples.
# Metrics stay in this tier.
exporters:
  load_balancing:
    routing_key: traceID
    resolver:
      # A name with one address for each Collector of the second tier, such as a headless Service.
      dns:
        hostname: ${env:SAMPLERS_HOSTNAME}
        port: "4317"
    protocol:
      otlp:
        tls:
          insecure: true
        timeout: 10s
        # A failure goes back to the queue below, so that the retry can choose another Collector.
        retry_on_failure:
          enabled: false
        sending_queue:
          enabled: false
    timeout: 30s
    retry_on_failure:
      enabled: true
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 0s
    sending_queue:
      enabled: true
      storage: file_storage
      sizer: bytes
      queue_size: ${env:COLLECTOR_QUEUE_BYTES:-2147483648}
      num_consumers: 4
      batch:
        sizer: bytes
        min_size: 1000000
        max_size: 4000000
        flush_timeout: 200ms

service:
  pipelines:
    traces:
      exporters: [load_balancing]
