"""The HTML pages. The offline report and `otel-agents ui` draw the same templates."""
