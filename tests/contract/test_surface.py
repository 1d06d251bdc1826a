"""Whatever is public keeps working."""

import re
from collections import Counter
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


def test_no_class_name_is_used_twice():
    sources = (path.read_text(encoding="utf-8") for path in Path(otel_agents.__file__).parent.rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^ *class (\w+)[(:]", source, re.MULTILINE))
    assert names["Run"] == 1
    assert [name for name, count in names.items() if count > 1] == []
