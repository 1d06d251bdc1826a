"""An agent whose sub-agent's tool takes as many seconds as the command line says."""

import sys
import time

from langchain_core.tools import tool

import otel_agents
from tests.gates.support import behind_a_tool


@tool
def vendor() -> str:
    """Ask the vendor."""
    print("waiting", flush=True)
    time.sleep(float(sys.argv[1]))
    return "shipped"


otel_agents.instrument()
given = {"messages": [("user", "Where is order 41?")]}
behind_a_tool([vendor], [["vendor"]]).invoke(given, {"configurable": {"thread_id": "cust-7"}})
