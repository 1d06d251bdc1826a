"""Evaluates rules at their moments: the same way for a live run and for a stored one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import inf

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run
from otel_agents._record.moment import Moment
from otel_agents._record.notes import ToolCallRecord, Verdict
from otel_agents._record.run import NodeRunRecord, RunRecord, TaskRecord
from otel_agents.invariants._call_judge import judge_stored_calls
from otel_agents.invariants._evaluate import evaluate, obstacle
from otel_agents.invariants._rule import Invariant, Merged, matches_any, traits
from otel_agents.invariants._scope import applies

Finding = tuple[Invariant, Verdict]


def limits_under_a_node(rule: Invariant, tool: object) -> bool:
    """Whether the rule is checked again at this tool's calls inside the nodes of its `before=`."""
    return matches_any(traits(rule).limited_tools, tool) and not matches_any(traits(rule).before_tools, tool)


class Judge:
    """One run's rules. Each method is a moment, and returns what the rules due then have found."""

    def __init__(self, rules: Sequence[Invariant], record: RunRecord) -> None:
        self._record = record
        self._rules = rules
        self._before = [rule for rule in rules if rule.before]
        self._after = [rule for rule in rules if rule.after or rule.every_step]
        self._asked: set[Invariant] = set()
        # Tasks that ran though a rule was violated before them. Their calls would only repeat that violation.
        self._reported: set[tuple[Invariant, TaskRecord]] = set()

    def before_step(self, index: int, *, overlapped: bool = False) -> list[Finding]:
        step = self._record.steps[index]
        names = {task.node for task in step.tasks} if self._before else set()
        due = [rule for rule in self._before if not names.isdisjoint(rule.before)]
        return self._ask_before(due, Moment("before", index, overlapped=overlapped), step.number, step.tasks)

    def after_step(self, index: int) -> list[Finding]:
        if not self._after:
            return []
        step = self._record.steps[index]
        happened: set[str | Merged] = {Merged(merge.key) for merge in step.merges if merge.writer_nodes}
        happened.update(node.name for node in step.attempts if node.completed and node.task.kind != semconv.TASK_CALL)
        due = [rule for rule in self._after if rule.every_step or not happened.isdisjoint(rule.after)]
        return self._ask(due, Moment("after", index + 1), step.number)

    def before_call(self, index: int, task: TaskRecord, time: int) -> list[Finding]:
        due = [rule for rule in self._before if task.node in rule.before]
        return self._ask_before(due, Moment("before", index, time, task), task.step, [task])

    def before_tool(self, node: NodeRunRecord, call: ToolCallRecord) -> list[Finding]:
        """A tool is about to be called under this node. `held` is left out, as it was recorded before the node ran."""
        due = [rule for rule in self._before if node.name in rule.before and limits_under_a_node(rule, call.name)]
        due = [rule for rule in due if (rule, node.task) not in self._reported]
        found = self._ask(due, Moment("before", len(self._record.steps), call.time, tool=call), node.step)
        return [finding for finding in found if finding[1].verdict != semconv.VERDICT_HELD]

    def after_call(self, index: int, node: NodeRunRecord) -> list[Finding]:
        due = [rule for rule in self._after if node.name in rule.after]
        return self._ask(due, Moment("after", index, node.end_time, node.task), node.step)

    def at_end(self) -> list[Finding]:
        record = self._record
        moment = Moment("end", len(record.steps))
        ending = [
            rule for rule in self._rules if traits(rule).is_budget or not (rule.after or rule.before or rule.every_step)
        ]
        if record.outcome == semconv.OK:
            found = self._ask(ending, moment, record.last_step)
        else:
            found = self._ask([rule for rule in ending if traits(rule).irreversible], moment, record.last_step)
            found = [finding for finding in found if finding[1].verdict == semconv.VERDICT_VIOLATED]
        # A rule that was never due still gets a verdict if a misspelt name or missing spans may be the reason.
        judged = self._asked.difference(ending).union(rule for rule, _ in found)
        for rule in self._rules:
            if rule not in judged and applies(rule, record) and (verdict := obstacle(rule, record, record.last_step)):
                found.append((rule, verdict))
        return found

    def _ask_before(self, rules: list[Invariant], moment: Moment, step: int, tasks: list[TaskRecord]) -> list[Finding]:
        found = self._ask(rules, moment, step)
        for rule, verdict in found:
            if traits(rule).limited_tools and verdict.verdict == semconv.VERDICT_VIOLATED:
                self._reported.update((rule, task) for task in tasks)
        return found

    def _ask(self, rules: Iterable[Invariant], moment: Moment, step: int) -> list[Finding]:
        found = []
        for rule in rules:
            if applies(rule, self._record):
                self._asked.add(rule)
                if verdict := evaluate(rule, Run(self._record, moment), step):
                    found.append((rule, verdict))
        return found


def judge_finished(record: RunRecord, rules: Sequence[Invariant]) -> list[Verdict]:
    """What these rules would have said of a run that is over, and of its subgraphs."""
    return [*(finding.verdict for finding in judge_stored_calls(record, rules)), *judge_stored_steps(record, rules)]


def judge_stored_steps(record: RunRecord, rules: Sequence[Invariant]) -> list[Verdict]:
    """The same, without their verdicts on single calls."""
    return [verdict for member in record.family() for _, verdict in _replay_moments(member, rules)]


def _replay_moments(record: RunRecord, rules: Sequence[Invariant]) -> Iterator[Finding]:
    judge = Judge(rules, record)
    overlapped = _overlapped_steps(record) if any(rule.before for rule in rules) else set()
    refused: dict[int, list[tuple[TaskRecord, int]]] = defaultdict(list)
    for task, time in record.refused_calls:
        refused[task.step].append((task, time))
    for index, step in enumerate(record.steps):
        yield from judge.before_step(index, overlapped=step.number in overlapped)
        for node in sorted(step.attempts, key=lambda node: node.start_time):
            if node.task.kind in (semconv.TASK_CALL, semconv.TASK_HANDLER) and node.outcome != semconv.RESTORED:
                if node.attempt == 1:
                    yield from judge.before_call(index, node.task, node.start_time)
                if node.completed and node.task.kind == semconv.TASK_CALL:
                    yield from judge.after_call(index, node)
        if any(traits(rule).limited_tools and rule.before for rule in rules):
            for node, call in sorted(_tool_calls(step.attempts), key=lambda placed: placed[1].time):
                yield from judge.before_tool(node, call)
        for task, time in refused.get(step.number, ()):
            yield from judge.before_call(index, task, time)
        if step.committed:
            yield from judge.after_step(index)
    yield from judge.at_end()


def _tool_calls(attempts: Iterable[NodeRunRecord]) -> Iterator[tuple[NodeRunRecord, ToolCallRecord]]:
    """Each call that began in these attempts or their subgraphs, with each of this graph's nodes that it lay under."""
    for attempt in attempts:
        ran = (node for node in attempt.family() if node.outcome != semconv.RESTORED)
        for call in (note for node in ran for note in node.notes if isinstance(note, ToolCallRecord)):
            above: NodeRunRecord | None = attempt
            while above is not None:
                yield above, call
                above = above.caller


def _overlapped_steps(record: RunRecord) -> set[int]:
    """The steps with an agent that began before an earlier step was over, or after a later one had begun.

    Only plain pipelines have any, since their steps follow the order in which agents end.
    """
    steps = [step for step in record.steps if step.attempts]
    starts = [[node.start_time for node in step.attempts if node.task.kind is None] for step in steps]
    ends = [max(node.end_time for node in step.attempts) for step in steps]
    earlier_end = accumulate(ends, max, initial=0)
    later_start = list(accumulate((min(each, default=inf) for each in starts[:0:-1]), min, initial=inf))[::-1]
    return {
        step.number
        for step, own, end, start in zip(steps, starts, earlier_end, later_start, strict=False)
        if own and (min(own) < end or max(own) > start)
    }
