"""Tests use the public API, so that the package can be reshaped under them."""

import re
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
MAY_USE_PRIVATE_NAMES = {
    # What other tests need, behind names of their own.
    "support/examples.py",
    "support/internals.py",
    "contract/surface.py",
    # Tests of a private algorithm.
    "core/test_comparisons.py",
    "core/test_secret_forms.py",
    "core/test_walk.py",
    "reading/test_retention.py",
    "reading/test_store.py",
    "reading/writer.py",
    "regression/test_case_files.py",
    # Tests that inject faults into private code.
    "core/test_gates_fail_closed.py",
    "core/test_never_breaks_the_app.py",
    "gates/test_fail_closed.py",
    "pipelines/test_own_faults.py",
}
# The text is searched, because a name can also be in a script or in the target of a patch.
PRIVATE_NAME = re.compile(r"\botel_agents(\.\w+)*(\._(?!_)| import (\([^)]*|[^\n(#]*)\b_(?!_))")


def test_only_the_listed_files_use_private_names():
    users = {
        path.relative_to(TESTS).as_posix()
        for path in TESTS.rglob("*.py")
        if PRIVATE_NAME.search(path.read_text(encoding="utf-8"))
    }
    assert users == MAY_USE_PRIVATE_NAMES, "use the public API, or tests/support/internals.py"


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("from {}._guard import guard", True),
        ("from {}.invariants._judge import Judge", True),
        ("from {} import flush, _semconv", True),
        ("from {}.testing import (\n    faults,\n    _task,\n)", True),
        ("monkeypatch.setattr('{}._storage.LIMIT', 1)", True),
        ("from {} import load_run\n_LOCAL = 1", False),
        ("print({}.__file__)", False),
    ],
)
def test_each_way_to_write_a_private_name_is_found(text, private):
    assert bool(PRIVATE_NAME.search(text.format("otel_agents"))) == private
