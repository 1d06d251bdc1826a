"""A lead that asks a clerk, who looks up the stock and refunds at once; and a lead that refunds by itself."""

import json

import otel_agents
from tests.agents import apps

BOTH = [[("stock", {"item": "nails"}), ("refund", {"amount": 5})]]
TEAMS = {"delegated": apps.behind_a_tool(apps.prebuilt(turns=BOTH)), "alone": apps.prebuilt("lead", BOTH)}


def main():
    trace_ids = []

    @otel_agents.invariant
    def notes_its_trace(run):
        trace_ids.append(run.trace_id)
        return True

    otel_agents.instrument(invariants=[notes_its_trace])
    for team in TEAMS.values():
        team.invoke(apps.ASKED, {"metadata": {"user_id": "ada"}})
    print(json.dumps(dict(zip(TEAMS, trace_ids, strict=True))))


if __name__ == "__main__":
    main()
