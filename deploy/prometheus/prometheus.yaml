# Paths are relative to this file. Compose and `make stack` each put rules.yaml and targets/ beside it.
global:
  # With Alertmanager's waits, these keep an alert within a minute of its violation.
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yaml]

alerting:
  alertmanagers:
    - file_sd_configs:
        - files: [targets/alertmanager.yaml]

scrape_configs:
  - job_name: otel-agents-apps
    honor_labels: true
    file_sd_configs:
      - files: [targets/apps.yaml]
  # The Collector's and the back ends' metrics about themselves.
  - job_name: otel-agents-pipeline
    file_sd_configs:
      - files: [targets/pipeline.yaml]
