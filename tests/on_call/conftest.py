import pytest


@pytest.fixture(autouse=True)
def in_empty_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("OTEL_AGENTS_PROGRESS_AFTER")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
