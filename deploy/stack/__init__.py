"""Runs the Collector, Jaeger, Prometheus and Alertmanager from the shipped files, without Docker."""
