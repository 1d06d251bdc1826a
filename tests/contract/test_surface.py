"""Whatever is public keeps working."""

import re
from pathlib import Path

import otel_agents
from tests.contract.surface import facts, recorded


def test_nothing_public_is_gone_or_changed():
    assert sorted(recorded() - facts()) == []


def test_what_is_new_is_recorded():
    assert sorted(facts() - recorded()) == [], "if these are meant to be public, run python -m tests.contract.surface"


def test_one_module_alone_imports_langgraphs_private_names():
    package = Path(otel_agents.__file__).parent
    private = re.compile(
        r"^\s*(?:from|import) langgraph\S*\._|^\s*from langgraph\S* import .*\b_\w|\"pregel\._", re.MULTILINE
    )
    users = [path.name for path in package.rglob("*.py") if private.search(path.read_text(encoding="utf-8"))]
    assert users == ["engine.py"]
