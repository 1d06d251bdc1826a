"""For tests of features that the oldest LangGraph we support does not have."""

from importlib.metadata import version

import pytest
from packaging.version import Version


def needs_langgraph(oldest):
    return pytest.mark.skipif(Version(version("langgraph")) < Version(oldest), reason=f"new in LangGraph {oldest}")


def needs(*packages):
    """For the extra `test-apps`, which cannot be installed beside the oldest LangGraph and SDK that we support."""
    is_old = Version(version("langgraph")) < Version("1.0.2")
    return pytest.mark.skipif(is_old, reason=f"{', '.join(packages)} needs a newer LangGraph")
