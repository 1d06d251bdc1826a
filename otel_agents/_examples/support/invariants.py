"""The shop's rules. Each is a gate."""

import otel_agents
from otel_agents.invariants import budget, called, precedes


@otel_agents.invariant(before=called("refund"), within="thread", enforce=True, on_violation="deny")
def refund_fits_the_order(run: otel_agents.Run) -> bool | otel_agents.Violation:
    # A refund that is still running counts too, or two in one reply could each take the whole total.
    paid = sum(call.arguments["amount"] for call in run.tool_calls if call.name == "refund" and call.outcome != "error")
    left = run.state["order"]["total"] - paid
    return run.call.arguments["amount"] <= left or otel_agents.Violation(f"at most ${left:g} can be refunded")


verify_before_paying = precedes(
    called("verify_customer"),
    called("refund"),
    name="verify_before_paying",
    within="thread",
    enforce=True,
    on_violation="ask",
)

within_budget = budget(tokens=5_000, model_calls=30, enforce=True)

INVARIANTS = (refund_fits_the_order, verify_before_paying, within_budget)
