import pytest


@pytest.fixture
def with_text(traced, monkeypatch):
    """Like `traced`, with message text on."""
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    return traced.restart()
