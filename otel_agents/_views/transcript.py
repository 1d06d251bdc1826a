"""A run, or a thread's runs, as a conversation. The terminal, JSON and HTML each draw this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from otel_agents import _semconv as semconv
from otel_agents._provenance.why import HOW_TO_RECORD_TEXT
from otel_agents._record.inferred import END
from otel_agents._record.labels import UNNAMED
from otel_agents._record.notes import Call, ModelCallRecord, NamedCall, ToolCallRecord, is_handed_on
from otel_agents._record.run import RUNNING, NodeRunRecord
from otel_agents._record.usage import Usage, total
from otel_agents._values.document import MISSING, Recorded
from otel_agents._values.render import brief
from otel_agents._values.walk import is_marker
from otel_agents._views.account import NodeAccount, RunAccount
from otel_agents._views.messages import (
    NOT_RECORDED,
    WHOLE,
    ChatMessage,
    Request,
    as_message,
    messages_in,
    split_input,
    text_of,
)
from otel_agents._views.wording import counted, error_text

MESSAGE, INPUT, REPLY, CALL, AGENT = "message", "input", "reply", "call", "agent"
QUESTION, ANSWER, WRITE, ERROR = "question", "answer", "write", "error"
FAILED, DENIED, HELD, PAUSED = "failed", "denied", "held for approval", "paused"
_Work = Call | RunAccount | NodeAccount
_STATUS = {semconv.OK: "", semconv.ERROR: FAILED, semconv.INTERRUPTED: PAUSED}


@dataclass(eq=False)
class Utterance:
    """One thing that was said or done."""

    kind: str
    who: str
    text: str = ""
    #: What follows `who` in its heading.
    verb: str = ""
    #: Empty if it went well. Otherwise such as "failed", "denied" or "running".
    status: str = ""
    #: Why it failed or was denied.
    reason: str = ""
    #: For a call.
    name: str = ""
    arguments: Recorded = MISSING
    result: str = ""
    reasoning: str = ""
    #: For a reply, the calls that it asked for and that this run does not show.
    requests: list[Request] = field(default_factory=list)
    node: NodeRunRecord | None = None
    call: Call | None = None
    run: RunAccount | None = None
    #: What happened inside a call or a sub-agent.
    inner: list["Utterance"] = field(default_factory=list)

    def family(self) -> Iterator["Utterance"]:
        yield self
        for each in self.inner:
            yield from each.family()

    @property
    def is_notable(self) -> bool:
        return any(each.status or each.kind in (QUESTION, ANSWER) for each in self.family())

    def prompt(self) -> list[ChatMessage]:
        prompt = self.call.prompt if isinstance(self.call, ModelCallRecord) else MISSING
        docs = prompt if type(prompt) is list else [] if prompt is MISSING else [prompt]
        return [as_message(doc) or ChatMessage("prompt", text_of(doc)) for doc in docs]


@dataclass
class Turn:
    """A fresh input and all that came of it: one run, and those that resumed it."""

    parts: list[tuple[RunAccount, list[Utterance]]]

    @property
    def usage(self) -> Usage:
        return total(run.usage for run, _ in self.parts)

    @property
    def is_notable(self) -> bool:
        return any(run.violations() or run.hazards() or any(it.is_notable for it in said) for run, said in self.parts)


def turns_of(runs: Iterable[RunAccount]) -> list[Turn]:
    """`runs` are a thread's, oldest first."""
    transcriber, turns = Transcriber(), list[Turn]()
    for run in runs:
        if not (turns and run.record.resumed):
            turns.append(Turn([]))
        turns[-1].parts.append((run, transcriber.read(run)))
    return turns


def is_conversation(said: list[Utterance]) -> bool:
    return any(each.kind in (MESSAGE, REPLY) for top in said for each in top.family())


def notes_on(parts: Iterable[tuple[RunAccount, list[Utterance]]]) -> list[str]:
    """What the reader of these runs' transcripts must know."""
    lacks_text = any(run.record.lacks_message_text and is_conversation(said) for run, said in parts)
    return [HOW_TO_RECORD_TEXT] if lacks_text else []


class Transcriber:
    """Messages are copied from agent to agent and from turn to turn. This tells each once, where it first appears."""

    def __init__(self) -> None:
        self._contents: set[tuple[object, ...]] = set()
        self._texts_by_id: dict[str, str] = {}
        self._requests: dict[str, Request] = {}
        self._shown_calls: set[str] = set()
        self._ended_calls: set[str] = set()
        #: The @tasks that each attempt called.
        self._tasks: dict[NodeRunRecord | None, list[NodeAccount]] = defaultdict(list)

    def read(self, run: RunAccount) -> list[Utterance]:
        # A resume can finish a call that paused, but only repeats the result of one that had ended.
        self._ended_calls = self._ended_calls if run.record.resumed else set()
        self._shown_calls = set(self._ended_calls)
        said = [*self._opening(run), *self._steps(run)]
        for reply in (each for top in said for each in top.family() if each.requests):
            reply.requests = [request for request in reply.requests if request.id not in self._shown_calls]
        record = run.record
        reasons = {each.reason for top in said for each in top.family()}
        if record.error and error_text(record.error, WHOLE) not in reasons:
            said.append(Utterance(ERROR, record.title, status=FAILED, reason=error_text(record.error, WHOLE)))
        return said

    def _opening(self, run: RunAccount) -> Iterator[Utterance]:
        record = run.record
        messages, rest = ([], MISSING) if record.input is MISSING else split_input(record.input)
        # A sub-agent is handed the whole conversation, and so is a graph whose client keeps the history.
        last_reply = max((n for n, each in enumerate(messages) if each.role == "assistant"), default=-1)
        for number, message in enumerate(messages):
            is_old = message.content in self._contents and (record.nested or number <= last_reply)
            if not (is_old or (record.nested and message.id in self._texts_by_id)):
                role = "task" if record.nested and message.role == "user" else message.role
                yield self._said(message, message.name or role, None)
        if rest is not MISSING and not record.nested:
            yield Utterance(INPUT, "input", brief(rest, WHOLE))
        if type(record.command) is dict and not record.nested:
            for name, doc in record.command.items():
                yield Utterance(ANSWER, "answer" if name == "resume" else name, text_of(doc))
        state = run.state(record.opening_step)
        for message in (it for doc in (state.values() if type(state) is dict else ()) for it in messages_in(doc)):
            self._remember(message)

    def _steps(self, run: RunAccount) -> Iterator[Utterance]:
        # A graph with no model has only its writes to tell, and the last step's are its result in any case.
        has_model = any(node.model_calls_made() for node in run.record.all_attempts())
        attempts = filter(None, (run.entry, *(node for step in run.steps() for node in step.attempts())))
        made = {node.record: node for node in attempts if node.record.outcome != semconv.RESTORED}
        for node in made.values():
            if node.record.caller in made:
                self._tasks[node.record.caller].append(node)
        for node in (node for node in made.values() if node.record.caller not in made):
            is_last = node.record.step == run.record.last_step and not run.record.nested
            yield from self._attempt(node, with_writes=is_last or not (has_model or run.record.agent))

    def _attempt(self, account: NodeAccount, *, with_writes: bool) -> list[Utterance]:
        node = account.record
        who = node.name if node.agent in ("", UNNAMED) and not account.run.record.agent else node.agent
        who = "assistant" if who in ("", UNNAMED) else who
        said = self._work(account, who)
        wrote = []
        # An entrypoint's value is its result, which it also saves for the next turn.
        for key in (key for key in node.written_keys if key != "__previous__"):
            docs = account.handed(key) or [op.value for op in account.run.changes(key).get(node.step, ())]
            messages = [it for doc in docs for it in (split_input(doc)[0] if key == END else messages_in(doc))]
            said += self._written(messages, node, who)
            if with_writes and docs and not messages:
                wrote.append(f"{'returned' if key == END else f'{key} ←'} {account.write_text(key, WHOLE)}")
        if wrote:
            said.append(Utterance(WRITE, node.name, "\n".join(wrote), node=node))
        inside = [each for top in said for each in top.family()]
        # A question or an error passes up through every caller.
        asked = {each.text for each in inside if each.kind == QUESTION}
        said += (
            Utterance(QUESTION, who, it, "asks, and the run pauses", node=node)
            for it in map(text_of, node.interrupts)
            if it not in asked
        )
        if node.error and all(each.reason != error_text(node.error, WHOLE) for each in inside):
            said.append(Utterance(ERROR, node.name, status=FAILED, reason=error_text(node.error, WHOLE), node=node))
        if node.outcome == RUNNING and all(each.status != RUNNING for each in inside):
            said.append(Utterance(WRITE, node.name, status=RUNNING, node=node))
        return said

    def _work(self, account: NodeAccount, who: str) -> list[Utterance]:
        """Its calls, subgraphs and @tasks in order, each under the call that it was made inside."""
        calls = [note for note in account.record.notes if isinstance(note, ModelCallRecord | NamedCall)]
        numbers = {call.number for call in calls}
        work: list[tuple[int, int, _Work]] = [(call.time, call.inside, call) for call in calls]
        work += ((run.record.start_time, run.record.inside, run) for run in account.subgraphs())
        work += ((task.record.start_time, 0, task) for task in self._tasks[account.record])
        within: dict[int, list[_Work]] = defaultdict(list)
        for _, inside, each in sorted(work, key=lambda item: item[0]):
            within[inside if inside in numbers else 0].append(each)

        def under(number: int) -> Iterator[Utterance]:
            for each in within.pop(number, ()):
                if isinstance(each, RunAccount):
                    yield self._agent(each, account.record)
                elif isinstance(each, NodeAccount):
                    yield from self._attempt(each, with_writes=False)
                elif is_handed_on(each) or (isinstance(each, ModelCallRecord) and each.wrapper):
                    self._replies(each)
                    yield from under(each.number) if each.number else ()
                else:
                    said = self._call(each, who)
                    said.node, said.inner = account.record, list(under(each.number)) if each.number else []
                    yield said

        return list(under(0))

    def _agent(self, run: RunAccount, caller: NodeRunRecord) -> Utterance:
        inner, record = [*self._opening(run), *self._steps(run)], run.record
        name = caller.name if record.title == UNNAMED else record.title
        status = _STATUS.get(record.outcome, run.outcome)
        said = Utterance(AGENT, name, verb="works on it", status=status, node=caller, run=run, inner=inner)
        if record.error and all(each.reason != error_text(record.error, WHOLE) for each in said.family()):
            said.reason = error_text(record.error, WHOLE)
        return said

    def _call(self, call: Call, who: str) -> Utterance:
        said = Utterance(CALL, who, name=call.name, status=_STATUS.get(call.outcome, call.outcome), call=call)
        said.reason = error_text(call.error, WHOLE) if call.error else ""
        if isinstance(call, ModelCallRecord | ToolCallRecord) and call.refused:
            said.status, said.reason = (DENIED, call.error.message) if call.error else (HELD, "")
        if isinstance(call, ModelCallRecord):
            replies = self._replies(call)
            said.kind, said.text = REPLY, "\n".join(reply.text for reply in replies if reply.text)
            said.reasoning = "\n".join(reply.reasoning for reply in replies if reply.reasoning)
            said.requests = [request for reply in replies for request in reply.requests]
            if is_marker(call.replies) and not said.status:
                said.text = text_of(call.replies)
            elif not (said.text or said.status):
                said.verb = (
                    f"asks for {counted(len(said.requests), 'call')}" if said.requests else "gives an empty reply"
                )
            return said
        said.arguments, said.result = call.arguments, text_of(call.result) if call.outcome == semconv.OK else ""
        if isinstance(call, ToolCallRecord) and call.id:
            self._shown_calls.add(call.id)
            if said.status in ("", FAILED, DENIED):
                self._ended_calls.add(call.id)
            # The span of a call that is under way has no arguments yet.
            if is_marker(call.arguments) and call.id in self._requests:
                said.arguments = self._requests[call.id].arguments
        return said

    def _replies(self, call: Call) -> list[ChatMessage]:
        replies = messages_in(call.replies) if isinstance(call, ModelCallRecord) else []
        for reply in replies:
            self._remember(reply)
        return replies

    def _written(self, messages: list[ChatMessage], node: NodeRunRecord, who: str) -> Iterator[Utterance]:
        """The messages that a node's own code added or changed."""
        has_work = bool(node.subgraphs or self._tasks[node] or node.model_calls_made())
        for message in messages:
            old_text = self._texts_by_id.get(message.id)
            is_known = message.content in self._contents or (message.text == NOT_RECORDED and message.role != "user")
            is_copy = old_text == message.text or message.answers in self._shown_calls or (has_work and is_known)
            if is_copy or message.role == "remove":
                self._remember(message)
            else:
                verb = "rewrote" if old_text is not None else "added"
                speaker = who if message.role == "tool" else f"{message.role}, {verb} by {node.name}"
                yield self._said(message, speaker, node)

    def _said(self, message: ChatMessage, who: str, node: NodeRunRecord | None) -> Utterance:
        self._remember(message)
        if message.role != "tool":
            return Utterance(MESSAGE, who, message.text, requests=list(message.requests), node=node)
        # The answer to a call that no LangChain tool made: a plain function's, or the framework's own refusal.
        self._shown_calls.update(filter(None, [message.answers]))
        request = self._requests.get(message.answers) or Request("", message.name or "a tool", MISSING)
        said = Utterance(CALL, who, name=request.name, arguments=request.arguments, node=node)
        if message.failed:
            said.status, said.reason = FAILED, message.text
        else:
            said.result = message.text
        return said

    def _remember(self, message: ChatMessage) -> None:
        self._contents.add(message.content)
        self._requests.update((request.id, request) for request in message.requests)
        if message.id:
            self._texts_by_id[message.id] = message.text
