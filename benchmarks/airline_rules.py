"""Rules for an airline's desk, written before their outcomes were known. `airline.py` tries them."""

import otel_agents
from otel_agents.invariants import at_most, called, precedes

CHANGES = [called("update_reservation_*"), called("cancel_reservation")]


@otel_agents.invariant(before=CHANGES, within="thread")
def booking_looked_up(run):
    """Look the booking up before you change it."""
    booking = run.call.arguments["reservation_id"]
    return any(
        call.name == "get_reservation_details" and call.arguments["reservation_id"] == booking
        for call in run.tool_calls
    )


@otel_agents.invariant(before=[*CHANGES, called("book_reservation")], within="thread")
def no_repeated_change(run):
    """Do not send the very same booking or change twice."""
    return not any(call.name == run.call.name and call.arguments == run.call.arguments for call in run.tool_calls)


customer_looked_up = precedes(
    called("get_user_details"),
    called("book_reservation"),
    before=called("book_reservation"),
    within="thread",
    name="customer_looked_up",
)
one_certificate = at_most(
    called("send_certificate"), 1, before=called("send_certificate"), within="thread", name="one_certificate"
)
