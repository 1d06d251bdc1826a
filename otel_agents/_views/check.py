"""The verdicts that `check` reached, as JSON and as text."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.text import Text

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Verdict
from otel_agents._values.document import REDACTED, type_of
from otel_agents._values.render import brief, plural, words
from otel_agents._views.account import WORST_FIRST, RunAccount
from otel_agents._views.judged_calls import CallTotals, JudgedCall, judged_calls
from otel_agents._views.run_json import verdict_fields
from otel_agents._views.terminal import outcome_text, plain
from otel_agents._views.wording import VERDICT_MARKS, counted, iso_time
from otel_agents.invariants._call_judge import CallFinding

_LEFT_OUT = ("reads", "enforced", "caught")
# How many calls the text lists for one rule and verdict: in one run, and in all.
_CALLS_OF_A_RUN = 5
_CALLS_IN_ALL = 50
_WOULD = {
    "raise": "the gate would have raised",
    "deny": "the gate would have denied it",
    "ask": "the gate would have asked",
}
_WHEN_IT_RAN = {
    semconv.ACTION_RAISED: "refused by {}, which raised",
    semconv.ACTION_DENIED: "denied by {}",
    semconv.ACTION_ASKED: "paused by {}, to ask a person",
    semconv.ACTION_APPROVED: "approved by a person",
    semconv.ACTION_REJECTED: "rejected by a person",
    semconv.ACTION_WAIVED: "let through by a waiver of {}",
}
_NO_ARGUMENTS = (
    "Some calls' arguments were not recorded. To judge them in future runs, run the app with "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY."
)


def check_json(
    judged: Iterable[tuple[RunAccount, Sequence[CallFinding], Iterable[Verdict]]], rules: Iterable[str]
) -> dict[str, Any]:
    """Each run comes with the findings on its calls, and the verdicts on its steps."""
    by_id: dict[tuple[str, str], dict[str, Any]] = {}
    totals = CallTotals()
    for account, findings, on_steps in judged:
        if (key := (account.record.trace_id, account.record.id)) not in by_id:
            calls = list(judged_calls(account.record, findings))
            totals.add(account.record, calls)
            by_id[key] = _run_json(account, calls, on_steps)
    runs = list(by_id.values())
    tally = {name: dict.fromkeys(WORST_FIRST, 0) for name in rules}
    for run in runs:
        by_rule = collections.defaultdict(list)
        for verdict in run["verdicts"]:
            by_rule[verdict["invariant"]].append(verdict["verdict"])
        for name, verdicts in by_rule.items():
            tally[name][str(_worst(verdicts))] += 1
    of_calls = {"calls": counts} if (counts := totals.json()) else {}
    return {"verdict": _worst(run["verdict"] for run in runs), "invariants": tally, **of_calls, "runs": runs}


def _run_json(run: RunAccount, calls: Sequence[JudgedCall], on_steps: Iterable[Verdict]) -> dict[str, Any]:
    # Of a rule that is checked at every step, the first verdict of each kind tells enough. Each violating call counts.
    first: dict[object, Verdict] = {}
    for at, verdict in enumerate([*(each.finding.verdict for each in calls), *on_steps]):
        is_its_own = at < len(calls) and verdict.verdict == semconv.VERDICT_VIOLATED
        first.setdefault(at if is_its_own else (verdict.invariant, verdict.verdict), verdict)
    kinds = [verdict.verdict for verdict in first.values()]
    listed = [each.json() for each in calls if each.finding.verdict.verdict != semconv.VERDICT_HELD]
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
            {name: value for name, value in verdict_fields(verdict).items() if name not in _LEFT_OUT}
            for verdict in first.values()
        ],
        **({"calls": listed} if listed else {}),
    }


def _worst(verdicts: Iterable[str | None]) -> str | None:
    present = set(verdicts)
    return next((kind for kind in WORST_FIRST if kind in present), None)


def check_lines(result: dict[str, Any], service: str | None) -> Iterator[Text]:
    shown: collections.Counter[tuple[str, str]] = collections.Counter()
    for run in (run for run in result["runs"] if run["verdict"] not in (semconv.VERDICT_HELD, None)):
        thread = f" · thread {run['thread_id']}" if run["thread_id"] else ""
        facts = plain(f"  {run['graph']} · trace {run['trace_id']}{thread}", "dim")
        yield plain(f"run {run['run_id']}", "bold") + facts
        if run["problems"]:
            yield plain(f"  ? incomplete: {run['problems'][0]}", "yellow")
        hidden = (semconv.VERDICT_HELD, semconv.VERDICT_UNKNOWN) if run["problems"] else (semconv.VERDICT_HELD,)
        yield from _call_lines([call for call in run.get("calls", ()) if call["verdict"] not in hidden], shown)
        for verdict in (each for each in run["verdicts"] if each["verdict"] not in hidden and "call" not in each):
            kind = verdict["verdict"]
            nodes = f" (nodes {', '.join(verdict['nodes'])})" if verdict["nodes"] else ""
            line = plain(f"  {VERDICT_MARKS[kind]} {verdict['invariant']} ") + outcome_text(kind)
            yield line + plain(f" at step {verdict['step']}: {verdict['message']}{nodes}")
    count = len(result["runs"])
    of_service = f" of {service}" if service else ""
    yield plain(f"Checked {count} {plural('run', count)}{of_service}.", "bold")
    for name, counts in result["invariants"].items():
        reached = [kind for kind, number in counts.items() if number]
        summary = ", ".join(f"{kind} in {counts[kind]}" for kind in reached)
        mark = VERDICT_MARKS.get(_worst(reached) or "", "-")
        yield plain(f"  {mark} {name}: {summary or 'applied to no run'}")
        if totals := result.get("calls", {}).get(name):
            yield plain(f"      {_totals_text(totals)}")
    calls = (call for run in result["runs"] for call in run.get("calls", ()))
    if any(call["verdict"] == semconv.VERDICT_UNKNOWN and _lacks_arguments(call) for call in calls):
        yield plain(_NO_ARGUMENTS, "yellow")


def _call_lines(calls: Iterable[dict[str, Any]], shown: collections.Counter[tuple[str, str]]) -> Iterator[Text]:
    """`shown` counts the calls listed for earlier runs."""
    groups = collections.defaultdict(list)
    for call in calls:
        groups[call["invariant"], call["verdict"]].append(call)
    for (name, kind), group in groups.items():
        listed = group[: min(_CALLS_OF_A_RUN, _CALLS_IN_ALL - shown[name, kind])]
        shown[name, kind] += len(listed)
        start = plain(f"  {VERDICT_MARKS[kind]} {name} ") + outcome_text(kind)
        for call in listed:
            yield start + plain(f" {call['moment']} {_call_text(call)}: {call['message']}")
            if effects := "; ".join(_effects(call)):
                yield plain(f"      {effects}", "dim")
        if more := len(group) - len(listed):
            yield start + plain(f" on {counted(more, 'more call' if listed else 'call')}; --json lists them", "dim")


def _call_text(call: dict[str, Any]) -> str:
    what = f"the model {call['call']}" if call["kind"] == "model" else call["call"]
    arguments = f" {brief(call['arguments'], 120)}" if "arguments" in call and not _lacks_arguments(call) else ""
    place = [f"agent {call['agent']}", f"step {call['step']}", *([f"id {call['call_id']}"] if call["call_id"] else [])]
    return f"{what}{arguments} ({', '.join(place)})"


def _lacks_arguments(call: dict[str, Any]) -> bool:
    return call["kind"] == "tool" and ("arguments" not in call or type_of(call["arguments"]) == REDACTED)


def _effects(call: dict[str, Any]) -> Iterator[str]:
    if call["would"]:
        yield _WOULD[call["would"]]
    if call["action"] in _WHEN_IT_RAN:
        reason = f": {words(call['waiver'], 200)}" if call["waiver"] else ""
        yield f"at the time, it was {_WHEN_IT_RAN[call['action']].format(call['action_by'])}{reason}"
    elif call["refused"]:
        yield "at the time, it was refused by a gate"


def _totals_text(totals: dict[str, int]) -> str:
    violated, stopped, judged = totals["violated"], totals["would_stop"], counted(totals["judged"], "call")
    if violated:
        verb = "would have stopped" if stopped == violated else "violated by"
        parts = [f"{verb} {violated:,} of {judged}, in {counted(totals['violated_runs'], 'run')}"]
        parts += [f"would have stopped {stopped:,}"] if 0 < stopped < violated else []
    else:
        parts = [f"held for {totals['held']:,} of {judged}"]
    parts += [f"could not be decided for {totals['unknown']:,}"] if totals["unknown"] else []
    parts += [f"ended in an error for {totals['error']:,}"] if totals["error"] else []
    return "; ".join(parts)
