"""Rules for `play_order`. Between them they read every part of its record, and all hold."""

import otel_agents
from otel_agents.invariants import at_most, conserved, merged, must_run, no_hazards, precedes

RULES = [
    must_run("plan", "weigh", "ship", name="all_ran"),
    precedes("approve", "ship", name="approved_first"),
    precedes(merged("metrics"), "approve", name="packed_first"),
    at_most("pack", 2, name="two_packs"),
    conserved(lambda state: state["value"]["price"], since="plan", name="price_kept"),
    no_hazards(name="calm"),
]


@otel_agents.invariant
def final_state(run):
    state = run.state
    return (state["n"], state["log"], state["other"]) == (2, ["plan", "nuts", "bolts", "ship"], "yes")


@otel_agents.invariant
def reported(run):
    choices, seen = [decision.choice for decision in run.decisions], [each.value for each in run.observations]
    return (choices, seen, run.input, len(run.sources)) == (["rail", "heavy"], [7, 7], {"n": 0}, 3)
