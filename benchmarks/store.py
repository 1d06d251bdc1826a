"""Times the reading commands on a large store, and on ever longer runs.

    python benchmarks/store.py [--runs 100000] [--steps 5000]

Each command is a new process, so the times include Python's start. It needs about 5 kB of disk for each run.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from otel_agents._storage.store import Store, TraceChunk

DAY = 86_400 * 10**9

# Each step adds to a list under a reducer, hands back a longer copy of another, and makes a decision.
LONG_RUN = """
import operator, sys
from typing import Annotated, TypedDict
from langgraph.graph import END, START, StateGraph
import otel_agents

class State(TypedDict):
    n: int
    log: Annotated[list, operator.add]
    seen: list

def work(state):
    otel_agents.decision("there is more to do", choice="go on", rejected=["stop"], confidence=0.9)
    return {"n": state["n"] + 1, "log": [f"step {state['n']}"], "seen": [*state["seen"], state["n"]]}

steps = int(sys.argv[1])
builder = StateGraph(State)
builder.add_node(work)
builder.add_edge(START, "work")
builder.add_conditional_edges("work", lambda state: "work" if state["n"] < steps else END)
otel_agents.instrument()
builder.compile(name="long").invoke({"n": 0, "seen": []}, {"recursion_limit": steps + 10})
assert otel_agents.flush(120)
"""
RULES = """
import otel_agents

@otel_agents.invariant(every_step=True)
def counts_up(run):
    return run.state["n"] >= 0

@otel_agents.invariant
def logs_every_step(run):
    return len(run.state["log"]) == len(run.steps)
"""
# A child's peak memory starts at its parent's, so a small process stands between this one and the command.
TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
peak = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, peak)
"""


def run_python(folder, *arguments):
    """Seconds on the clock, seconds of processor time, and peak memory in MB."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-S", "-c", TIMER, sys.executable, *arguments]
    printed = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return [float(figure) for figure in printed.split()]


def measure(folder, command, repeats):
    results = [run_python(folder, "-m", "otel_agents", *command.split()) for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def fill(folder, count):
    """Copies of the example's runs, each with ids of its own, spread over 29 days. Returns the oldest."""
    run_python(folder, "-m", "otel_agents", "demo", "--scenario", "all", "--quiet")
    store, generator, now = Store(folder / ".otel-agents"), random.Random(0), time.time_ns()
    originals = [
        (run, b"".join(part.SerializeToString() for part in store.trace(run.trace_id))) for run in store.runs(99)
    ]
    chunks, runs, oldest = [], [], None
    for number in range(count - len(originals)):
        run, otlp = originals[number % len(originals)]
        trace_id, run_id = generator.randbytes(16), generator.randbytes(8)
        otlp = otlp.replace(bytes.fromhex(run.trace_id), trace_id).replace(bytes.fromhex(run.run_id), run_id)
        start = now - 29 * DAY + number * (28 * DAY // count)
        ids = {"run_id": run_id.hex(), "trace_id": trace_id.hex(), "thread_id": f"incident-{number}"}
        runs.append(run._replace(**ids, start_time=start, end_time=start + 10**8))
        chunks.append(TraceChunk(trace_id.hex(), start + 10**8, otlp))
        oldest = oldest or runs[0]
        if len(runs) == 2000:
            store.write(chunks, runs)
            chunks, runs = [], []
    store.write(chunks, runs)
    return oldest


def large_store(folder, count):
    oldest = fill(folder, count)
    size = (folder / ".otel-agents/traces.db").stat().st_size
    print(f"A store of {count:,} runs, {size / 1e6:.0f} MB. The median of 5:\n")
    print("| Command | Seconds | Processor seconds | Peak MB |\n|---|---|---|---|")
    for command in (
        "runs",
        "runs --thread incident-7",
        "runs --invariant never_violated",
        "runs --graph no-such-graph",
        "findings",
        "thread incident-7",
        "show last",
        f"show {oldest.run_id[:10]}",
        f"state {oldest.trace_id} --step 2",
    ):
        print("| `{}` | {:.2f} | {:.2f} | {:.0f} |".format(command, *measure(folder, command, 5)), flush=True)
    print("\nOnce each, on the oldest day's runs:\n")
    for command in ("prune --days 28", "runs --from .otel-agents/archive"):
        print("| `{}` | {:.2f} | {:.2f} | {:.0f} |".format(command, *measure(folder, command, 1)), flush=True)
    freed = size - (folder / ".otel-agents/traces.db").stat().st_size
    archived = sum(path.stat().st_size for path in (folder / ".otel-agents/archive").iterdir())
    moved = count - len(Store(folder / ".otel-agents").runs(count))
    print(f"\nThat moved {moved:,} runs: {freed / 1e6:.1f} MB freed, {archived / 1e6:.1f} MB of archives.")


def long_runs(folder, most):
    (folder / "long.py").write_text(LONG_RUN)
    (folder / "rules.py").write_text(RULES)
    commands = ("show last", "show last --decisions", "show last --json", "report last")
    commands += ("state last", "state last --key seen --history --json")
    commands += ("check last --invariants rules.py", "export last", "export last --format decisions")
    lengths = (1, most // 4, most)
    results = {command: [] for command in commands}
    for steps in lengths:
        run_python(folder, "long.py", str(steps))
        for command in commands:
            # The quick ones take little more than Python's start, so one reading of them is mostly noise.
            repeats = 5 if command in ("state last", "check last --invariants rules.py") else 1
            results[command].append(measure(folder, command, repeats))
    print("\nOne run, by its number of steps: processor seconds and peak MB.")
    print("Growth is the cost of the longest over that of a quarter of it, above the cost of one step. Linear is 4.\n")
    print(f"| Command | {' | '.join(f'{steps:,}' for steps in lengths)} | Growth in time | Growth in memory |")
    print("|---" * (len(lengths) + 3) + "|")
    for command, rows in results.items():
        cells = " | ".join(f"{processor:.2f} s, {peak:.0f} MB" for _, processor, peak in rows)
        growth = [(rows[-1][column] - rows[0][column]) / (rows[1][column] - rows[0][column]) for column in (1, 2)]
        print(f"| `{command}` | {cells} | {growth[0]:.1f} | {growth[1]:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100_000, help="0 leaves out the large store")
    parser.add_argument("--steps", type=int, default=5000, help="0 leaves out the long runs")
    options = parser.parse_args()
    for part, size in ((large_store, options.runs), (long_runs, options.steps)):
        if size:
            with tempfile.TemporaryDirectory() as temporary:
                part(Path(temporary), size)
