"""`explore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from otel_agents._cli.options import InvariantsOption, JsonOption
from otel_agents._cli.output import note, print_json
from otel_agents._cli.regression import options
from otel_agents._views.terminal import console, plain

if TYPE_CHECKING:
    from otel_agents.testing._replay.explore import Exploration


def explore(
    places: options.Cases,
    graph: options.Graph,
    invariants: InvariantsOption = None,
    stubs: options.Stubs = None,
    faults: Annotated[
        bool, typer.Option("--faults", help="Also fail nodes and tools, lose writes, and so on.")
    ] = False,
    max_faults: Annotated[int, typer.Option(min=1, max=10, help="With --faults, the most in one run.")] = 2,
    budget: Annotated[int, typer.Option(min=1, max=100_000, help="The most runs for each case.")] = 200,
    seed: Annotated[int, typer.Option(help="Decides which runs are sampled, where not all fit the budget.")] = 0,
    save: Annotated[Path | None, typer.Option(help="Save each failure as a golden case in this folder.")] = None,
    no_reuse: Annotated[
        bool, typer.Option("--no-reuse", help="Run every node every time, even on an input that it has had.")
    ] = False,
    jobs: options.Jobs = 4,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    trace: options.Trace = False,
    force_async: options.Async = False,
    as_json: JsonOption = False,
) -> None:
    """Search for a merge order, or a fault, that breaks an invariant. The real nodes run, unless you --stub them."""
    from otel_agents._views.replay import FORMAT_VERSION
    from otel_agents.testing._golden.files import find_cases, load_case
    from otel_agents.testing._replay.explore import ExploreLimits, explore_case
    from otel_agents.testing._replay.results import in_parallel
    from otel_agents.testing._replay.suite import BoundCase

    files = [load_case(path) for path in find_cases(places)]
    limits = ExploreLimits(budget, seed, max_faults if faults else 0, not no_reuse)
    with options.running_nodes():
        suite = options.load_suite(graph, invariants, stubs, timeout, trace, force_async)
        cases = [BoundCase(suite, file) for file in files]
        note("explore runs the real nodes, side effects included, many times. --stub NODE keeps one from running.")
        with options.progress("Exploring", len(cases)) as advance:
            found = in_parallel(lambda case: explore_case(case, limits), cases, jobs, advance)
        for each in found:
            if save and each.status == "failed" and each.changes:
                each.save(save)
    if as_json:
        print_json({"version": FORMAT_VERSION, "cases": list(map(_as_json, found))})
    else:
        for each in found:
            options.print_case(each.status, each.case.file.name, each.coverage, each.lines())
        broken = dict.fromkeys(each.problems[0].name for each in found if each.status == "failed")
        runs, reused = sum(each.runs for each in found), sum(each.reused for each in found)
        result = f"Broke {', '.join(broken)}" if broken else "Nothing broke"
        totals = f"Runs: {runs}. Outputs of nodes reused: {reused}."
        console().print("", plain(f"{result}. {totals}", "bold"), sep="\n")
    options.exit_with_verdict(suite, (each.status for each in found))


def _as_json(found: "Exploration") -> dict[str, Any]:
    from otel_agents._views.replay import problem_json
    from otel_agents.testing._replay.explore import fault_data

    return {
        "name": found.case.file.name,
        "file": str(found.case.file.path),
        "status": found.status,
        "exhaustive": found.exhaustive,
        "seed": found.limits.seed,
        "runs": found.runs,
        "reused": found.reused,
        "problems": list(map(problem_json, found.problems)),
        "changes": list(map(fault_data, found.changes)),
        "trajectory": found.trajectory,
        "saved": found.saved and str(found.saved),
        "reproduced": found.reproduced,
    }
