"""For tests of features that the oldest LangGraph we support does not have."""

from importlib.metadata import version

import pytest
from packaging.version import Version


def needs_langgraph(oldest):
    return pytest.mark.skipif(Version(version("langgraph")) < Version(oldest), reason=f"new in LangGraph {oldest}")
