"""What rules say of the single calls of stored runs, beside what became of those calls when they ran."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.call_log import PlacedCall, calls_made_in
from otel_agents._record.notes import AgentCall, ToolCallRecord, Verdict
from otel_agents._record.run import RunRecord
from otel_agents._values.document import MISSING
from otel_agents._views.account import WORST_FIRST
from otel_agents._views.wording import iso_time
from otel_agents.invariants._call_judge import CallFinding, due_before, tool_of


class JudgedCall(NamedTuple):
    finding: CallFinding
    placed: PlacedCall
    #: Whether it was judged before it began, when a gate could have stopped it.
    is_before: bool
    #: The verdict on which a gate acted when it ran, if one did.
    acted: Verdict | None

    @property
    def would(self) -> str | None:
        """What the rule's gate would have done: raise, deny or ask. None if it is no gate, or that is not known."""
        rule, verdict, _, call = self.finding
        if not (rule.enforce and self.is_before and verdict.verdict == semconv.VERDICT_VIOLATED):
            return None
        can = {"deny": bool(_id_of(call)), "ask": self.placed.runs[0].checkpoint_end is not None}
        return rule.on_violation if can.get(rule.on_violation) else "raise"

    def json(self) -> dict[str, Any]:
        _, verdict, _, call = self.finding
        arguments = call.arguments if isinstance(call, ToolCallRecord) else MISSING
        return {
            "invariant": verdict.invariant,
            "verdict": verdict.verdict,
            "message": verdict.message,
            "moment": "before" if self.is_before else "after",
            "kind": "tool" if isinstance(call, ToolCallRecord) else "model",
            "call": call.name,
            "call_id": verdict.call_id or None,
            **({} if arguments is MISSING else {"arguments": arguments}),
            "agent": call.agent,
            "node": call.node,
            "step": verdict.step,
            "start_time": iso_time(call.time),
            "would": self.would,
            "refused": call.refused,
            "action": self.acted and self.acted.action,
            "action_by": self.acted and self.acted.invariant,
            "waiver": (self.acted and self.acted.waiver) or None,
        }


def judged_calls(record: RunRecord, findings: Sequence[CallFinding]) -> Iterator[JudgedCall]:
    if not findings:
        return
    top = record.lineage()[0]
    calls = sorted(calls_made_in(top), key=lambda placed: placed.call.time)
    places, acted = {id(placed.call): placed for placed in calls}, _actions(top, calls)
    seen: set[tuple[str, int]] = set()
    for finding in findings:
        rule, _, _, call = finding
        is_before = (rule.name, id(call)) not in seen and bool(due_before([rule], tool_of(call)))
        seen.add((rule.name, id(call)))
        # A call that one rule waived and another refused was refused.
        verdicts = [each for each in acted[id(call)] if each.enforced == call.refused]
        own = next((each for each in verdicts if each.invariant == rule.name), next(iter(verdicts), None))
        yield JudgedCall(finding, places[id(call)], is_before, own)


def _actions(top: RunRecord, calls: Iterable[PlacedCall]) -> dict[int, list[Verdict]]:
    """By each call's `id()`. Verdicts name a call only by a model's id, so calls with none are matched in order."""
    waiting: dict[tuple[object, ...], deque[Verdict]] = defaultdict(deque)
    for run in top.family():
        for it in (verdict for verdict in run.verdicts if verdict.action):
            waiting[run, it.step, it.invariant, it.verdict, it.call, it.call_id].append(it)
    found: dict[int, list[Verdict]] = defaultdict(list)
    for runs, path, call in calls if waiting else ():
        for rule, kind in call.verdicts:
            places = zip(runs[::-1], path[::-1], strict=True)
            queues = (waiting.get((run, node.step, rule, kind, call.name, _id_of(call))) for run, node in places)
            if (call.refused or kind != semconv.VERDICT_HELD) and (queue := next(filter(None, queues), None)):
                found[id(call)].append(queue.popleft())
    return found


def _id_of(call: AgentCall) -> str:
    return (call.id or "") if isinstance(call, ToolCallRecord) else ""


class CallTotals:
    """Counts each rule's calls over many runs. A call that paused is in two runs or more, and counts once."""

    def __init__(self) -> None:
        #: By the rule: for each call, its worst verdict, whether the gate would have acted, and the run.
        self._calls: dict[str, list[tuple[str, bool, str]]] = defaultdict(list)
        self._paused: dict[tuple[object, ...], list[int]] = defaultdict(list)

    def add(self, run: RunRecord, judged: Iterable[JudgedCall]) -> None:
        places: dict[tuple[str, int], int] = {}
        paused: list[tuple[tuple[object, ...], int]] = []
        for each in judged:
            rule, verdict, _, call = each.finding
            calls, entry = self._calls[rule.name], (verdict.verdict, each.would is not None, run.id)
            if (at := places.get((rule.name, id(call)))) is None:
                key = rule.name, each.placed.path[-1].task.id, call.name, _id_of(call)
                earlier = self._paused.get(key)
                at = places[rule.name, id(call)] = earlier.pop(0) if earlier else len(calls)
                paused += [(key, at)] if call.outcome == semconv.INTERRUPTED else []
            if at == len(calls):
                calls.append(entry)
            else:
                calls[at] = min(calls[at], entry, key=lambda it: WORST_FIRST.index(it[0]))
        for paused_key, at in paused:
            self._paused[paused_key].append(at)

    def json(self) -> dict[str, dict[str, int]]:
        totals = {}
        for name, calls in self._calls.items():
            kinds = Counter(kind for kind, _, _ in calls)
            totals[name] = {
                "judged": len(calls),
                **{kind: kinds[kind] for kind in WORST_FIRST},
                "would_stop": sum(is_stopped for _, is_stopped, _ in calls),
                "violated_runs": len({run for kind, _, run in calls if kind == semconv.VERDICT_VIOLATED}),
            }
        return totals
