"""The shop's rules. Each is a gate."""

import otel_agents
from otel_agents.invariants import at_most, budget, called, precedes


@otel_agents.invariant(before=called("refund"), enforce=True, on_violation="deny")
def refund_fits_the_order(run: otel_agents.Run) -> bool | otel_agents.Violation:
    total = run.state["order"]["total"]
    return run.call.arguments["amount"] <= total or otel_agents.Violation(f"at most ${total:g} can be refunded")


# Without this, a model could take the order's total again and again.
one_refund = at_most(called("refund"), 1, name="one_refund", within="thread", enforce=True, on_violation="deny")

verify_before_paying = precedes(
    called("verify_customer"),
    called("refund"),
    name="verify_before_paying",
    within="thread",
    enforce=True,
    on_violation="ask",
)

within_budget = budget(tokens=5_000, model_calls=30, enforce=True)

INVARIANTS = (refund_fits_the_order, one_refund, verify_before_paying, within_budget)
