"""Runs the Collector, Jaeger, Prometheus, Alertmanager and the pages from the shipped files, without Docker."""
