"""Generates grafana/jaeger/ and grafana/tempo/: dashboards, data sources, and the alert rules in both formats."""
