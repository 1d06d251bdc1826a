"""A clerk whose refund meets a gate. Plays each kind named on the command line, and prints their trace ids as JSON."""

import collections
import contextlib
import json
import sys

from langgraph.checkpoint.memory import InMemorySaver

import otel_agents
from otel_agents.invariants import called
from tests.gates.support import Desk, answer_all, invoke, prebuilt, refunds

trace_ids = collections.defaultdict(list)


def gate(kind):
    """Named for its kind, as is the one graph that it is for."""

    def check(run):
        trace_ids[kind].append(run.trace_id)
        if kind.startswith("undecided"):
            raise otel_agents.UnknownValue("nobody knows")
        return False

    way = "ask" if kind.endswith(("approved", "rejected")) else "deny"
    return otel_agents.invariant(check, name=kind, graph=kind, before=called("refund"), enforce=True, on_violation=way)


def main(kinds):
    otel_agents.instrument(invariants=map(gate, set(kinds)))
    for kind in kinds:
        app = prebuilt(Desk().tools, [refunds(500)], InMemorySaver())
        app.name = kind
        answer = "approve" if kind.endswith("approved") else "no"
        with otel_agents.waive(kind, reason="agreed") if kind.endswith("waived") else contextlib.nullcontext():
            answer_all(invoke, app, invoke(app), lambda call, answer=answer: answer)
    print(json.dumps(trace_ids))


if __name__ == "__main__":
    main(sys.argv[1:])
