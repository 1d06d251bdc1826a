# The `otel-agents` command, which runs the example app and serves the pages.
FROM python:3.12.8-slim-bookworm
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY otel_agents /src/otel_agents
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[ui]' && useradd --uid 10001 --create-home example
USER example
WORKDIR /home/example
ENTRYPOINT ["otel-agents"]
