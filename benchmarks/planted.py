"""Which planted bugs the fiber-cut golden set catches, how often it cries wolf, and whom blame names for agents' bugs.

python benchmarks/planted.py [bugs] [sound] [--seeds 200]
python benchmarks/planted.py blame [--seed 0]
"""

import argparse
import collections
import dataclasses
import logging
from pathlib import Path

from planted_blame import blame
from planted_bugs import BUGS

from otel_agents._examples.fiber_cut.graph import build_graph
from otel_agents.testing._golden.files import find_cases, load_case
from otel_agents.testing._replay.explore import ExploreLimits, explore_case
from otel_agents.testing._replay.suite import BoundCase, Suite
from tests.regression.golden_rules import BASIC_INVARIANTS, CI_INVARIANTS

GOLDEN = Path(__file__).parents[1] / "tests" / "regression" / "golden"
ONE_FAULT = ExploreLimits(budget=150, max_faults=1)


def cases_on(graph, rules=BASIC_INVARIANTS):
    suite = Suite(lambda configurable: graph, rules)
    return [BoundCase(suite, load_case(path)) for path in find_cases([GOLDEN])]


def names(problems):
    return {problem.name if problem.kind == "invariant" else f"{problem.kind} {problem.name}" for problem in problems}


def replayed(cases):
    return names(failure for case in cases for failure in case.run().failures)


def explored(cases, limits):
    found = (explore_case(case, limits) for case in cases)
    return names(each.problems[0] for each in found if each.status == "failed")


def bugs():
    # Where a fault breaks the sound graph too, breaking the edited one proves nothing.
    robust = {case.file.path for case in cases_on(build_graph()) if not explored([case], ONE_FAULT)}
    totals = collections.Counter()
    print("| Bug | Caught by | As |\n|---|---|---|")
    for bug in BUGS:
        cases = cases_on(bug.graph())
        tool, found = "replay", replayed(cases)
        if not found:
            tool, found = "explore", explored(cases, ExploreLimits())
        if not found:
            tool, found = "explore --faults", explored([c for c in cases if c.file.path in robust], ONE_FAULT)
        if not found:
            found = replayed(cases_on(bug.graph(), CI_INVARIANTS))
            tool = "missed, until a rule was added" if found else "missed"
        totals[tool] += 1
        print(f"| {bug.summary} | {tool} | {', '.join(sorted(found))} |", flush=True)
    print(f"\n{len(BUGS)} bugs: {dict(totals)}")


def with_seed(case, seed):
    changed = case.file.case.model_copy(update={"input": {**case.file.case.input, "seed": seed}})
    return BoundCase(case.suite, dataclasses.replace(case.file, case=changed))


def sound(seeds):
    cases, alarms = cases_on(build_graph(), CI_INVARIANTS), collections.Counter()
    for seed in range(seeds):
        varied = [with_seed(case, seed) for case in cases]
        alarms["replay"] += sum(case.run().status != "passed" for case in varied)
        alarms["explore"] += explore_case(varied[seed % len(cases)], ExploreLimits(seed=seed)).status != "passed"
    print(f"sound graph, {seeds} seeds: {alarms['replay']} alarms in {seeds * len(cases)} replays, ", end="")
    print(f"{alarms['explore']} in {seeds} explorations of merge orders")
    for case in cases_on(build_graph()):
        found = explore_case(case, ONE_FAULT)
        print(f"one fault, {case.file.path.stem}: {found.status}", *names(found.problems), *found.changes, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["bugs", "sound"])
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable()
    if "bugs" in arguments.parts:
        bugs()
    if "sound" in arguments.parts:
        sound(arguments.seeds)
    if "blame" in arguments.parts:
        blame(arguments.seed)
