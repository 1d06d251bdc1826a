"""The `otel-agents` command."""
