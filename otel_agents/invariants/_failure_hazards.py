"""Finds `hidden_failure`: a request that ended well, though a model or a tool failed and nothing made up for it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Hazard, ModelCallRecord, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents.invariants import _calls as calls

#: One failure of a tool is ordinary: it is how a model learns that a name or a date is wrong.
_TOOL_FAILURES = 2
#: A reply as short as this was cut on purpose, as for a label.
_LABEL_CHARACTERS, _LABEL_TOKENS = 20, 5
#: A reply with no parts and more tokens than this holds something that the record lacks, such as sound.
_EMPTY_TOKENS = 16
_MAX_OPEN = 16

# Providers' finish reasons, in lower case.
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "incomplete"}
_FILTERED = {
    *("content_filter", "content_filtered", "guardrail_intervened", "refusal"),
    *("safety", "image_safety", "recitation", "blocklist", "prohibited_content", "spii"),
}
_MALFORMED = {"malformed_function_call", "malformed_tool_use", "malformed_model_output"}


class _Flaw(NamedTuple):
    call: ModelCallRecord
    what: str
    advice: str
    #: The node of the top-level run under which the call was made.
    node: str
    #: The tool that ran on a call which was cut off. Only a new call of it makes up for that.
    tool: str = ""

    def is_mended_by(self, good: ModelCallRecord) -> bool:
        """Whether that call may be a second try: it came later, from the same agent or with the same question."""
        if good.time < self.call.end_time:
            return False
        if self.tool:
            return any(part.get("name") == self.tool for part in calls.asked_by(good))
        if calls.agent_of(good) == calls.agent_of(self.call):
            return True
        return (question := calls.question_of(self.call)) is not None and question == calls.question_of(good)


@dataclass
class _Tally:
    """For some part of a request: the flaws that nothing in it made up for, and the calls that went well."""

    flaws: list[_Flaw] = field(default_factory=list)
    good: list[ModelCallRecord] = field(default_factory=list)

    def then(self, later: "_Tally") -> None:
        for call in later.good:
            if self.flaws:
                self.flaws = [flaw for flaw in self.flaws if not flaw.is_mended_by(call)]
        self.beside(later)

    def beside(self, other: "_Tally") -> None:
        self.flaws += other.flaws[: _MAX_OPEN - len(self.flaws)]
        self.good += other.good


def hidden_failures(record: RunRecord) -> Iterator[Hazard]:
    """Call as a top-level run ends well. Only then is it known that no agent tried again."""
    for flaw in reversed(_of_run(record, "").flaws):
        agent = calls.agent_of(flaw.call)
        message = f"{agent}'s {flaw.what}, and the run still ended well. {flaw.advice}"
        yield Hazard(semconv.HIDDEN_FAILURE, agent, (flaw.node,), record.last_step, "", (agent,), message)
    yield from _tools_that_never_worked(record)


def _of_run(record: RunRecord, top: str) -> _Tally:
    ran = _tools_that_ran(record)
    tally = _in_order(filter(None, [record.entry]), top, ran)
    for step in record.steps:
        tasks: dict[object, list[NodeRunRecord]] = defaultdict(list)
        for node in step.attempts:
            if node.notes or node.subgraphs:
                # The @task calls and error handlers of a step follow its other work, and may be second tries.
                tasks[node.task if node.task.kind in (None, semconv.TASK_SEND) else None].append(node)
        following, together = tasks.pop(None, []), _Tally()
        for attempts in tasks.values():
            together.beside(_in_order(attempts, top, ran))
        tally.then(together)
        if following:
            tally.then(_in_order(following, top, ran))
    return tally


def _tools_that_ran(record: RunRecord) -> set[tuple[object, object]]:
    made = (call for node in record.all_attempts() for call in calls.own_calls(node))
    return {(call.name, call.id) for call in made if isinstance(call, ToolCallRecord) and call.outcome == semconv.OK}


def _in_order(attempts: Iterable[NodeRunRecord], top: str, ran: set[tuple[object, object]]) -> _Tally:
    parts: list[tuple[int, _Tally]] = []
    for node in attempts:
        parts += [(inner.start_time, _of_run(inner, top or node.name)) for inner in node.subgraphs]
        for call in calls.own_calls(node):
            if isinstance(call, ModelCallRecord) and not call.wrapped:
                if tool := _cut_call(call, ran):
                    what = f"call to {tool} was cut off at the token limit and ran with the arguments that it had"
                    advice = "Raise the limit, or check the finish reason before running tools."
                    parts.append((call.time, _Tally([_Flaw(call, what, advice, top or node.name, tool)])))
                elif words := _flaw_of(call):
                    parts.append((call.time, _Tally([_Flaw(call, *words, top or node.name)])))
                elif call.outcome == semconv.OK:
                    parts.append((call.time, _Tally(good=[call])))
    tally = _Tally()
    for _, part in sorted(parts, key=lambda each: each[0]):
        tally.then(part)
    return tally


def _reason(call: ModelCallRecord) -> str:
    return call.finish_reason.lower().rpartition(".")[2]


def _cut_call(call: ModelCallRecord, ran: set[tuple[object, object]]) -> str:
    """The tool that ran on a reply's last, unfinished call. LangChain completes the JSON of a call that it streams."""
    parts = calls.reply_of(call) if _reason(call) in _CUT_OFF else None
    last = parts[-1] if parts else {}
    return str(last["name"]) if last.get("type") == "tool_call" and (last.get("name"), last.get("id")) in ran else ""


def _flaw_of(call: ModelCallRecord) -> tuple[str, str] | None:
    """What went wrong, and what to change."""
    if call.outcome == semconv.ERROR:
        error = f" with {call.error.type.rpartition('.')[2]}" if call.error else ""
        return f"model failed{error} on every try", "Let the error through, or fall back to another model."
    if call.outcome != semconv.OK:
        return None
    reason, parts = _reason(call), calls.reply_of(call)
    text = "".join(str(part.get("content")) for part in parts or () if part.get("type") == "text").strip()
    others = [part for part in parts or () if part.get("type") not in ("text", "reasoning")]
    tokens = call.output_tokens or 0
    if reason in _CUT_OFF:
        is_label = not others and 0 < len(text) <= _LABEL_CHARACTERS if parts is not None else tokens <= _LABEL_TOKENS
        advice = "Raise the limit, or check the finish reason before using the reply."
        return None if is_label else ("reply was cut off at the token limit", advice)
    if reason in _FILTERED:
        return "reply was stopped by the provider's filter", "Check the finish reason before using the reply."
    broken = [part for part in others if part.get("type") == "tool_call" and "error" in part]
    if broken or reason in _MALFORMED:
        tool = (broken and calls.name_in(broken[0].get("name"))) or "a tool"
        return (
            f"call to {tool} could not be parsed and did not run",
            "Send the error back to the model for another try.",
        )
    is_blank = parts is not None and not text and not others
    if is_blank and reason != "function_call" and (parts or tokens <= _EMPTY_TOKENS):
        return "reply was empty", "Check for an empty reply, and ask again or raise."
    return None


def _tools_that_never_worked(record: RunRecord) -> Iterator[Hazard]:
    failed: dict[str, list[tuple[str, ToolCallRecord]]] = defaultdict(list)
    worked = set()
    for node in record.all_attempts():
        # This takes in the calls of a task that finished before a pause.
        for call in (note for each in node.family() for note in each.notes if isinstance(note, ToolCallRecord)):
            if call.outcome == semconv.OK:
                worked.add(call.name)
            elif call.outcome == semconv.ERROR and not call.refused:
                failed[call.name].append((node.name, call))
    for tool, failures in failed.items():
        if len(failures) >= _TOOL_FAILURES and tool not in worked:
            nodes = tuple(dict.fromkeys(node for node, _ in failures))
            agents = tuple(dict.fromkeys(calls.agent_of(call) for _, call in failures))
            message = (
                f"{' and '.join(agents[:4])} called {tool} {len(failures)} times, it failed every time, and the run "
                "still ended well. Check that the answer admits it, or let the error end the run."
            )
            yield Hazard(semconv.HIDDEN_FAILURE, tool, nodes, record.last_step, "", agents, message)
