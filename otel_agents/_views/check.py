"""The verdicts that `check` reached, as JSON and as text."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from rich.text import Text

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Verdict
from otel_agents._views.account import WORST_FIRST, RunAccount
from otel_agents._views.terminal import outcome_text, plain
from otel_agents._views.wording import VERDICT_MARKS, iso_time

_LEFT_OUT = ("reads", "enforced", "caught")


def check_json(judged: Iterable[tuple[RunAccount, Iterable[Verdict]]], rules: Iterable[str]) -> dict[str, Any]:
    runs = list({(run.record.trace_id, run.record.id): _run_json(run, verdicts) for run, verdicts in judged}.values())
    tally = {name: dict.fromkeys(WORST_FIRST, 0) for name in rules}
    for run in runs:
        by_rule = collections.defaultdict(list)
        for verdict in run["verdicts"]:
            by_rule[verdict["invariant"]].append(verdict["verdict"])
        for name, verdicts in by_rule.items():
            tally[name][str(_worst(verdicts))] += 1
    return {"verdict": _worst(run["verdict"] for run in runs), "invariants": tally, "runs": runs}


def _run_json(run: RunAccount, verdicts: Iterable[Verdict]) -> dict[str, Any]:
    # Of a rule that is checked at every step, the first verdict of each kind tells enough.
    first: dict[tuple[str, str], Verdict] = {}
    for verdict in verdicts:
        first.setdefault((verdict.invariant, verdict.verdict), verdict)
    kinds = [kind for _, kind in first]
    record, problems = run.record, run.problems
    # An incomplete run never counts as held, since a rule may apply to the part that is missing.
    kinds += [semconv.VERDICT_UNKNOWN] if problems else []
    return {
        "run_id": record.id,
        "trace_id": record.trace_id,
        "graph": record.graph,
        "thread_id": record.thread_id,
        "start_time": iso_time(record.start_time),
        "outcome": record.outcome,
        "problems": problems,
        "verdict": _worst(kinds),
        "verdicts": [
            {name: value for name, value in dataclasses.asdict(verdict).items() if name not in _LEFT_OUT}
            for verdict in first.values()
        ],
    }


def _worst(verdicts: Iterable[str | None]) -> str | None:
    present = set(verdicts)
    return next((kind for kind in WORST_FIRST if kind in present), None)


def check_lines(result: dict[str, Any], service: str | None) -> Iterator[Text]:
    for run in (run for run in result["runs"] if run["verdict"] not in (semconv.VERDICT_HELD, None)):
        thread = f" · thread {run['thread_id']}" if run["thread_id"] else ""
        facts = plain(f"  {run['graph']} · trace {run['trace_id']}{thread}", "dim")
        yield plain(f"run {run['run_id']}", "bold") + facts
        if run["problems"]:
            yield plain(f"  ? incomplete: {run['problems'][0]}", "yellow")
        hidden = (semconv.VERDICT_HELD, semconv.VERDICT_UNKNOWN) if run["problems"] else (semconv.VERDICT_HELD,)
        for verdict in (verdict for verdict in run["verdicts"] if verdict["verdict"] not in hidden):
            kind = verdict["verdict"]
            nodes = f" (nodes {', '.join(verdict['nodes'])})" if verdict["nodes"] else ""
            line = plain(f"  {VERDICT_MARKS[kind]} {verdict['invariant']} ") + outcome_text(kind)
            yield line + plain(f" at step {verdict['step']}: {verdict['message']}{nodes}")
    count = len(result["runs"])
    of_service = f" of {service}" if service else ""
    yield plain(f"Checked {count} run{'s' * (count != 1)}{of_service}.", "bold")
    for name, counts in result["invariants"].items():
        reached = [kind for kind, number in counts.items() if number]
        summary = ", ".join(f"{kind} in {counts[kind]}" for kind in reached)
        mark = VERDICT_MARKS.get(_worst(reached) or "", "-")
        yield plain(f"  {mark} {name}: {summary or 'applied to no run'}")
