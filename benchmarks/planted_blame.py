"""How often blame names the agent at fault for a planted bug. `python benchmarks/planted.py blame` runs it."""

import collections
import itertools
import json
import statistics
import sys
import tempfile
import types
from pathlib import Path

from planted_agent_bugs import AGENT_BUGS
from refund_agents import RefundDesk, refund_is_right

from tests.support.commands import cli

COLUMNS = list(itertools.product(("steady", "varied"), ("live", "offline")))
OUTCOMES = ("right", "wrong", "cannot tell", "right suspect")


def command(name, case, graph, *arguments):
    app = sys.modules["planted_app"] = types.ModuleType("planted_app")
    app.graph, app.rule = graph, refund_is_right
    return cli(name, case, "--graph", "planted_app:graph", "--invariants", "planted_app", *arguments, expect=None)


def once_it_fails(*arguments):
    """A bug that shows by chance may take several tries."""
    return next(result for result in (command(*arguments) for _ in range(50)) if result.code == 1)


def blames(bug, models, seed):
    """What blame finds live, and offline from the good run's writes and a recording of a failing run."""

    def app(flaws, run):
        desk = RefundDesk(flaws, seed=f"{seed} {bug.summary} {run}", varied=models == "varied", pauses=bug.pauses)
        return getattr(desk, bug.app)()

    with tempfile.TemporaryDirectory() as folder:
        case = Path(folder) / "case.yaml"
        given = {"input": {"messages": ["Refund order 7."]}, "resume": ["yes"] * bug.pauses}
        case.write_text(json.dumps(given))
        good = command("replay", case, app((), "good"), "--save-writes")
        assert good.code == 0, good.out + good.err
        bad = app(bug.flaws, "bad")
        once_it_fails("replay", case, bad, "--record", "--no-blame")
        found = {"live": once_it_fails("blame", case, bad, "--json")}
        found["offline"] = command("blame", case, bad, "--json", "--offline")
    for result in found.values():
        assert result.out, result.err
    return {mode: result.json["cases"][0]["blame"] for mode, result in found.items()}


def outcome(bug, blame):
    """Any name but the right one is wrong, and so is the finding that no node is at fault."""
    if blame is None or blame["doubt"] or (blame["unrecorded"] and not blame["culprits"]):
        return "cannot tell"
    return "right" if blame["culprits"] == [[bug.at_fault]] else "wrong"


def cell(bug, blame):
    names = " or ".join(map(" with ".join, blame["culprits"])) if blame else ""
    found = outcome(bug, blame)
    remark = {"right": "", "wrong": names or "no node", "cannot tell": blame and blame["suspect"]}[found]
    return f"{found} ({remark})" if remark else found


def blame(seed):
    totals, reruns = collections.defaultdict(collections.Counter), collections.defaultdict(list)
    print(f"| Bug | App | At fault | {' | '.join(map(', '.join, COLUMNS))} |\n{'|---' * 7}|")
    for bug in AGENT_BUGS:
        found = {models: blames(bug, models, seed) for models in ("steady", "varied")}
        for models, mode in COLUMNS:
            totals[models, mode][outcome(bug, each := found[models][mode])] += 1
            totals[models, mode]["right suspect"] += bool(each) and each["suspect"] == bug.at_fault
            reruns[models, mode].append(each["runs"] if each else 0)
        cells = (cell(bug, found[models][mode]) for models, mode in COLUMNS)
        print(f"| {bug.summary} | {bug.app} | {bug.at_fault} | {' | '.join(cells)} |", flush=True)
    print(f"\n| Models | {' | '.join(OUTCOMES)} | median reruns | most reruns |\n{'|---' * 7}|")
    for column in COLUMNS:
        figures = [*(totals[column][each] for each in OUTCOMES), statistics.median(reruns[column]), max(reruns[column])]
        print(f"| {', '.join(column)} | {' | '.join(f'{each:g}' for each in figures)} |")
