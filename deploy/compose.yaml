# Choose one profile: jaeger, tempo or both.
#   GRAFANA_ADMIN_PASSWORD=... docker compose -f deploy/compose.yaml --profile jaeger up --build
name: otel-agents

x-collector: &collector
  image: otel/opentelemetry-collector-contrib:0.165.0
  restart: unless-stopped
  mem_limit: 2g
  environment:
    COLLECTOR_HOST: 0.0.0.0
    JAEGER_ENDPOINT: jaeger:14317
    TEMPO_ENDPOINT: tempo:4317
  volumes:
    - ../collector:/etc/otel-agents:ro
    - collector:/var/lib/otelcol
  ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
  networks:
    default:
      aliases: [collector]
  depends_on: &volumes_are_writable
    own-volumes:
      condition: service_completed_successfully

x-prometheus: &prometheus
  image: prom/prometheus:v3.16.0
  restart: unless-stopped
  command:
    - --config.file=/etc/prometheus/prometheus.yaml
    - --storage.tsdb.path=/prometheus
    - --storage.tsdb.retention.time=30d
    - --enable-feature=exemplar-storage
  volumes:
    - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
    - prometheus:/prometheus
  ports: ["127.0.0.1:9090:9090"]
  networks:
    default:
      aliases: [prometheus]

x-grafana: &grafana
  image: grafana/grafana:13.3.1
  restart: unless-stopped
  environment:
    GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?choose a password for Grafana's admin user}
    GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/otel-agents/overview.json
    # Grafana refuses a contact point with no URL. This default leads nowhere.
    ALERT_WEBHOOK_URL: ${ALERT_WEBHOOK_URL:-http://127.0.0.1:9/ALERT_WEBHOOK_URL-is-not-set}
    PROMETHEUS_URL: http://prometheus:9090
    JAEGER_URL: http://jaeger:16686
    TEMPO_URL: http://tempo:3200
  ports: ["127.0.0.1:3000:3000"]

x-ui: &ui
  build: &our-image
    context: ..
    dockerfile: deploy/example.Dockerfile
  # It exits if its back end does not answer yet.
  restart: unless-stopped
  init: true
  # The pages have no login, so only this machine may reach them.
  ports: ["127.0.0.1:8318:8318"]

services:
  example:
    build: *our-image
    command: [demo, fiber-cut, --scenario, all, --repeat, "0", --interval, "10", --quiet]
    init: true
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OTEL_SERVICE_NAME: fiber-cut-example
    profiles: [jaeger, tempo, both]
    depends_on:
      collector-jaeger: {condition: service_started, required: false}
      collector-tempo: {condition: service_started, required: false}
      collector-both: {condition: service_started, required: false}

  # A new volume belongs to root, and these images run as user 10001.
  own-volumes:
    image: busybox:1.37.0
    command: [chown, "10001:10001", /collector, /jaeger, /tempo]
    volumes: ["collector:/collector", "jaeger:/jaeger", "tempo:/tempo"]
    profiles: [jaeger, tempo, both]

  collector-jaeger:
    <<: *collector
    command: [--config=/etc/otel-agents/base.yaml, --config=/etc/otel-agents/jaeger.yaml]
    profiles: [jaeger]
  collector-tempo:
    <<: *collector
    command: [--config=/etc/otel-agents/base.yaml, --config=/etc/otel-agents/tempo.yaml]
    profiles: [tempo]
  collector-both:
    <<: *collector
    command: [--config=/etc/otel-agents/base.yaml, --config=/etc/otel-agents/both.yaml]
    profiles: [both]

  jaeger:
    # 2.21 removes the search API that Grafana's data source uses.
    image: cr.jaegertracing.io/jaegertracing/jaeger:2.20.0
    restart: unless-stopped
    command: [--config=/etc/jaeger/jaeger.yaml]
    environment:
      JAEGER_HOST: 0.0.0.0
      OTEL_TRACES_SAMPLER: always_off
    volumes:
      - ./jaeger/jaeger.yaml:/etc/jaeger/jaeger.yaml:ro
      - jaeger:/var/lib/jaeger
    ports: ["127.0.0.1:16686:16686"]
    depends_on: *volumes_are_writable
    profiles: [jaeger, both]

  tempo:
    image: grafana/tempo:3.1.1
    restart: unless-stopped
    command: [-config.file=/etc/tempo/tempo.yaml]
    volumes:
      - ./tempo/tempo.yaml:/etc/tempo/tempo.yaml:ro
      - tempo:/var/tempo
    ports: ["127.0.0.1:3200:3200"]
    depends_on: *volumes_are_writable
    profiles: [tempo, both]

  ui-jaeger:
    <<: *ui
    command: [ui, --from, "http://jaeger:16686", --host, 0.0.0.0]
    depends_on: [jaeger]
    profiles: [jaeger, both]
  ui-tempo:
    <<: *ui
    command: [ui, --from, "http://tempo:3200", --host, 0.0.0.0]
    depends_on: [tempo]
    profiles: [tempo]

  # Grafana sends the notifications here, so there is no Alertmanager to send them twice.
  prometheus-jaeger:
    <<: *prometheus
    configs:
      - {source: jaeger-rules, target: /etc/prometheus/rules.yaml}
      - {source: app-targets, target: /etc/prometheus/targets/apps.yaml}
      - {source: jaeger-targets, target: /etc/prometheus/targets/pipeline.yaml}
    profiles: [jaeger]
  prometheus-tempo:
    <<: *prometheus
    configs:
      - {source: tempo-rules, target: /etc/prometheus/rules.yaml}
      - {source: app-targets, target: /etc/prometheus/targets/apps.yaml}
      - {source: tempo-targets, target: /etc/prometheus/targets/pipeline.yaml}
    profiles: [tempo]
  prometheus-both:
    <<: *prometheus
    configs:
      - {source: jaeger-rules, target: /etc/prometheus/rules.yaml}
      - {source: app-targets, target: /etc/prometheus/targets/apps.yaml}
      - {source: both-targets, target: /etc/prometheus/targets/pipeline.yaml}
    profiles: [both]

  grafana-jaeger:
    <<: *grafana
    volumes:
      - ../grafana/jaeger/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/jaeger/dashboards:/etc/grafana/otel-agents:ro
      - grafana-jaeger:/var/lib/grafana
    profiles: [jaeger]
  # With both back ends Grafana shows Tempo, since Jaeger has pages of its own.
  grafana-tempo:
    <<: *grafana
    volumes:
      - ../grafana/tempo/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/tempo/dashboards:/etc/grafana/otel-agents:ro
      - grafana-tempo:/var/lib/grafana
    profiles: [tempo, both]

configs:
  jaeger-rules: {file: ../grafana/jaeger/prometheus-rules.yaml}
  tempo-rules: {file: ../grafana/tempo/prometheus-rules.yaml}
  app-targets: {content: '[{targets: ["collector:8889"]}]'}
  jaeger-targets: {content: '[{targets: ["collector:8888", "jaeger:18888"]}]'}
  tempo-targets: {content: '[{targets: ["collector:8888", "tempo:3200"]}]'}
  both-targets: {content: '[{targets: ["collector:8888", "jaeger:18888", "tempo:3200"]}]'}

volumes:
  collector:
  jaeger:
  tempo:
  prometheus:
  grafana-jaeger:
  grafana-tempo:
