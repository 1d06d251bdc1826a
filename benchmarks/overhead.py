"""What tracing costs in CPU time and OTLP bytes, beside the untraced graph and two other tracers.

    python benchmarks/overhead.py [peers] [collections] [options] [scaled] [imports] [--rounds N]

Each contender has a process of its own. They take turns within each round, and each figure is a median over rounds.
"""

import argparse
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PEERS = {
    "OpenInference": "openinference-instrumentation-langchain",
    "Traceloop": "opentelemetry-instrumentation-langchain==0.62.4",
}
# The most that we may add, as a share of what the cheaper peer adds: CPU, then bytes.
TARGETS = {
    "chain": (0.5, 1.3),
    "fan-out": (0.7, 1.3),
    "chat": (0.1, 0.025),
    "big-value": (0.05, 0.02),
    "agent": (0.5, 0.5),
    "next-turn": (0.15, 0.5),
    "rows": (0.25, 0.25),
}

Rounds = dict[str, list[dict[str, float]]]


class Case(NamedTuple):
    workload: str
    tasks: int = 1
    state: int = 1
    full_collections: bool = False


PLAIN = [Case(workload) for workload in (*TARGETS, "short-turn")]


def interpreter(contender: str) -> Path:
    """A peer gets an environment of its own, with our versions of LangGraph and the SDK."""
    if contender not in PEERS:
        return Path(sys.executable)
    home = HERE.parent / ".cache" / f"benchmark-{contender}"
    python, stamp = home / "bin" / "python", home / ".installed"
    if not stamp.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        shared = [
            "langchain",
            "opentelemetry-instrumentation",
            "opentelemetry-sdk",
            "opentelemetry-exporter-otlp-proto-common",
        ]
        install = [python, "-m", "pip", "install", "--quiet", "--constraint", HERE.parent / "constraints.txt"]
        subprocess.run([*install, PEERS[contender], *shared], check=True)  # type: ignore[list-item]
        stamp.touch()
    return python


def measure(contenders: Sequence[str], rounds: int, cases: Sequence[Case] = PLAIN) -> dict[Case, Rounds]:
    results: dict[Case, Rounds] = {case: {name: [] for name in contenders} for case in cases}
    with contextlib.ExitStack() as stack:
        pipe = subprocess.PIPE
        commands = {name: [str(interpreter(name)), str(HERE / "contender.py"), name] for name in contenders}
        workers = {
            name: stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
            for name, command in commands.items()
        }
        for _, sizes in itertools.groupby(cases, key=lambda case: case.workload):
            for _, case, (name, worker) in itertools.product(range(rounds), sizes, workers.items()):
                assert worker.stdin and worker.stdout
                print(*case, file=worker.stdin, flush=True)
                results[case][name].append(json.loads(worker.stdout.readline()))
    return results


def multiple(rounds: Rounds, name: str) -> float:
    return statistics.median(
        own["cpu"] / bare["cpu"] for own, bare in zip(rounds[name], rounds["untraced"], strict=True)
    )


def cell(rounds: Rounds, name: str) -> str:
    size = rounds[name][0]["bytes"]
    shown = f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"
    return f"{multiple(rounds, name):.2f}x" + (f", {shown}" if size else "")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def peers(rounds: int, cases: Sequence[Case] = PLAIN) -> None:
    rows = []
    for (workload, *_), found in measure(["untraced", "otel-agents", *PEERS], rounds, cases).items():
        cpu = (multiple(found, "otel-agents") - 1) / min(multiple(found, peer) - 1 for peer in PEERS)
        size = found["otel-agents"][0]["bytes"] / min(found[peer][0]["bytes"] for peer in PEERS)
        shares = [
            f"{share:.3f}" + (f" ({'at most' if share <= target else 'misses'} {target})" if target else "")
            for share, target in zip((cpu, size), TARGETS.get(workload, (0, 0)), strict=True)
        ]
        untraced = f"{statistics.median(each['cpu'] for each in found['untraced']) * 1000:.1f} ms"
        rows.append([workload, untraced, *(cell(found, name) for name in ("otel-agents", *PEERS)), *shares])
    table(["Workload", "Untraced", "otel-agents", *PEERS, "Share of added CPU", "Share of bytes"], rows)


def collections(rounds: int) -> None:
    """The same in long rounds, with what full garbage collections spend on the imported modules."""
    peers(max(1, rounds // 3), [case._replace(full_collections=True) for case in PLAIN])


def options(rounds: int) -> None:
    names = ["otel-agents", "five invariants", "unsampled", "local store"]
    results = measure(["untraced", *names], rounds)
    table(
        ["Workload", *names],
        ([case.workload, *(f"{multiple(found, name):.2f}x" for name in names)] for case, found in results.items()),
    )


def scaled(rounds: int) -> None:
    sizes = {"Size 1": (1, 1), "Size 10": (10, 10), "Only the state at size 10": (1, 10)}
    cases = [Case(workload, *size) for workload in TARGETS for size in sizes.values()]
    stateless = ("chain", "fan-out", "agent")
    wanted = [case for case in cases if case.tasks == case.state or case.workload not in stateless]
    cells = {
        case: cell(found, "otel-agents") for case, found in measure(["untraced", "otel-agents"], rounds, wanted).items()
    }
    table(["Workload", *sizes], ([w, *(cells.get(Case(w, *size), "") for size in sizes.values())] for w in TARGETS))


def imports(rounds: int) -> None:
    script = """
import time
start = time.process_time()
import langgraph.graph
graph = time.process_time()
import otel_agents
package = time.process_time()
otel_agents.instrument()
print([(package - graph) / (graph - start), (time.process_time() - package) / (graph - start)])
"""
    samples = [json.loads(subprocess.check_output([sys.executable, "-c", script])) for _ in range(rounds)]
    shares = [f"{statistics.median(column):.3f}" for column in zip(*samples, strict=True)]
    table(["As a share of `import langgraph.graph`", "`import otel_agents`", "`instrument()`"], [["CPU time", *shares]])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, collections, options, scaled, imports)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        parts[part](arguments.rounds)
