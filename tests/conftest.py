import os

import pytest
from hypothesis import HealthCheck, Phase, settings

import otel_agents
from tests.support.tracing import Traced

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],
)
# Shrinking replays whole graphs, so it is left to `--hypothesis-profile default`.
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No test sees the developer's OpenTelemetry settings or store, or leaves tracing on."""
    for name in [name for name in os.environ if name.startswith(("OTEL_", "LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OTEL_AGENTS_STRICT", "1")
    # Or else a busy machine would add spans to what a test counts.
    monkeypatch.setenv("OTEL_AGENTS_PROGRESS_AFTER", "3600")
    monkeypatch.setenv("OTEL_AGENTS_STORE", str(tmp_path / ".otel-agents"))
    yield
    otel_agents.uninstrument()


@pytest.fixture
def traced():
    """Tracing is on. Call `traced.instrument(rule, ..., option=...)` to change its set-up."""
    tracing = Traced().instrument()
    yield tracing
    assert not tracing.open, "a span was left open"
