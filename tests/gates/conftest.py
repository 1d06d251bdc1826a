import pytest

from tests.gates.support import Desk


@pytest.fixture(autouse=True)
def message_text(monkeypatch, clean_environment):
    """A stored run has its calls' arguments only with this on."""
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")


@pytest.fixture
def desk():
    return Desk()
