import pytest

from tests.reading.support import play_order, recording
from tests.support.examples import play
from tests.support.otlp import as_document


@pytest.fixture(autouse=True)
def in_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "160")


@pytest.fixture
def order(traced):
    """The paused and the resumed run of `play_order`, as one OTLP JSON document."""
    traced.instrument()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
        play_order()
    return as_document(traced.spans)


@pytest.fixture
def template(tmp_path):
    """The folder of a store with one run, for `writer.copies`."""
    with recording(store=tmp_path / "template"):
        play("healthy")
    return tmp_path / "template"
