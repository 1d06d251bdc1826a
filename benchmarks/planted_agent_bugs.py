"""Bugs for the refund desk of refund_agents.py, each with the agent or plain node that is at fault.

An agent answers for its model, its prompt, its middleware and its tools, the tools that delegate included.
"""

from typing import NamedTuple


class AgentBug(NamedTuple):
    summary: str
    #: The method of `RefundDesk` that builds the app.
    app: str
    flaws: tuple[str, ...]
    at_fault: str
    pauses: bool = False


AGENT_BUGS = [
    AgentBug("A sub-agent gives a wrong figure", "behind_tools", ("wrong_price",), "pricer"),
    AgentBug("A sub-agent skips the verification", "behind_tools", ("skips_verify",), "payer"),
    AgentBug("The lead garbles a right result", "behind_tools", ("garbles",), "lead"),
    AgentBug("The lead delegates the wrong task", "behind_tools", ("wrong_task",), "lead"),
    AgentBug("A sub-agent's prompt changes", "behind_tools", ("tax_prompt",), "pricer"),
    AgentBug("A delegating tool passes the wrong input", "behind_tools", ("passes_wrong_input",), "lead"),
    AgentBug("A delegating tool mangles the result", "behind_tools", ("mangles",), "lead"),
    AgentBug("A tool returns other data", "behind_tools", ("lookup_in_cents",), "pricer"),
    AgentBug("Middleware rewrites an answer", "behind_tools", ("middleware_masks",), "pricer"),
    AgentBug("A sub-sub-agent gives a wrong figure", "behind_tools", ("wrong_tariff",), "tariff"),
    AgentBug("A sub-agent overpays, and the run pauses", "behind_tools", ("overpays",), "payer", pauses=True),
    AgentBug("A harmless change comes before a harmful one", "behind_tools", ("chatty_pricer", "overpays"), "payer"),
    AgentBug("A figure is wrong in 30% of calls", "behind_tools", ("rare_wrong_price",), "pricer"),
    AgentBug("The supervisor hands off to the wrong agent", "supervised", ("wrong_handoff",), "supervisor"),
    AgentBug("A worker pays twice", "supervised", ("pays_twice",), "payer"),
    AgentBug("A harmless change comes after a harmful one", "supervised", ("wrong_price", "chatty_payer"), "pricer"),
    AgentBug("Middleware rewrites a tool's arguments", "supervised", ("middleware_rounds",), "payer"),
    AgentBug("One of two parallel sub-agents is wrong", "deep", ("wrong_shipping",), "shipper"),
    AgentBug("A sub-agent pays twice", "deep", ("pays_twice",), "payer"),
    AgentBug("The lead garbles a result after a pause", "deep", ("garbles",), "lead", pauses=True),
    AgentBug("A clean-up node removes the result", "pipeline", ("tidy_drops_the_price",), "tidy"),
    AgentBug("An agent between clean-up nodes overpays", "pipeline", ("overpays",), "payer"),
]
