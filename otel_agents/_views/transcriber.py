"""Reads runs as a conversation, from their calls and the messages that they wrote."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from otel_agents import _semconv as semconv
from otel_agents._record.inferred import END
from otel_agents._record.labels import UNNAMED
from otel_agents._record.notes import (
    Call,
    Failure,
    ModelCallRecord,
    NamedCall,
    ToolCallRecord,
    calls_among,
    is_handed_on,
)
from otel_agents._record.run import RUNNING, NodeRunRecord
from otel_agents._values.document import MISSING
from otel_agents._values.render import brief, first_few
from otel_agents._values.walk import is_marker
from otel_agents._views.account import NodeAccount, RunAccount, retried_calls
from otel_agents._views.messages import (
    NOT_RECORDED,
    WHOLE,
    ChatMessage,
    RequestedCall,
    messages_in,
    messages_of_state,
    split_input,
    text_of,
)
from otel_agents._views.pauses import answer_texts, changes_between, question_text
from otel_agents._views.transcript import (
    AGENT,
    ANSWER,
    CALL,
    DENIED,
    ERROR,
    FAILED,
    HELD,
    INPUT,
    MESSAGE,
    PAUSED,
    QUESTION,
    REPLY,
    RETRIED,
    WRITE,
    Turn,
    Utterance,
    flattened,
)
from otel_agents._views.wording import counted, error_text

_Work = Call | RunAccount | NodeAccount
_STATUS = {semconv.OK: "", semconv.ERROR: FAILED, semconv.INTERRUPTED: PAUSED}


def turns_of(runs: Iterable[RunAccount]) -> list[Turn]:
    """`runs` are a thread's, oldest first."""
    transcriber, turns = Transcriber(), list[Turn]()
    for run in runs:
        if not (turns and run.record.resumed):
            turns.append(Turn([]))
        turns[-1].parts.append((run, transcriber.read(run)))
    return turns


class Transcriber:
    """Messages are copied from agent to agent and from turn to turn. This tells each once, where it first appears."""

    def __init__(self) -> None:
        self._count = itertools.count()
        #: Each message's content, with the count when it was last said, or -1 if it was only seen in a state.
        self._contents: dict[tuple[object, ...], int] = {}
        self._texts_by_id: dict[str, str] = {}
        # By a call's id: the request, the reply that still lists it, and the call once it has been shown.
        self._requests: dict[str, RequestedCall] = {}
        self._asking: dict[str, Utterance] = {}
        self._calls: dict[str, Utterance] = {}
        #: The @tasks that each attempt called.
        self._tasks: dict[NodeRunRecord | None, list[NodeAccount]] = defaultdict(list)
        self._last_run: RunAccount | None = None

    def read(self, run: RunAccount) -> list[Utterance]:
        record = run.record
        # A resume can finish a call that paused, but only repeats the result of one that had ended.
        self._calls = {id: it for id, it in self._calls.items() if record.resumed and it.status not in (HELD, PAUSED)}
        self._asking = {}
        said = [*self._between(self._last_run, run), *self._opening(run), *self._steps(run)]
        self._last_run = run
        if reason := _unreported(record.error, said):
            said.append(Utterance(ERROR, record.title, status=FAILED, reason=reason))
        if record.outcome == semconv.INTERRUPTED and all(each.kind != QUESTION for each in flattened(said)):
            due = first_few(run.pending())
            said.append(Utterance(QUESTION, record.title, verb=f"pauses before {due}" if due else "pauses"))
        return said

    def _between(self, last: RunAccount | None, run: RunAccount) -> Iterator[Utterance]:
        """What `update_state` changed, or a run that is not here."""
        messages, values = changes_between(last, run) if last else ([], {})
        for message in messages:
            verb = "rewritten" if message.id in self._texts_by_id else "added"
            yield self._said(message, f"{message.role}, {verb} between runs", None)
        if values:
            edits = "\n".join(f"{key} ← {brief(doc, WHOLE)}" for key, doc in values.items())
            yield Utterance(ANSWER, "between runs", edits)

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
                texts = answer_texts(doc) if name == "resume" else [text_of(doc)]
                yield from (Utterance(ANSWER, "answer" if name == "resume" else name, text) for text in texts)
        for message in messages_of_state(run.state(record.opening_step)):
            self._remember(message, is_said=False)

    def _steps(self, run: RunAccount) -> Iterator[Utterance]:
        steps = list(run.steps())
        attempts = filter(None, (run.entry, *(node for step in steps for node in step.attempts())))
        made = {node.record: node for node in attempts if node.record.outcome != semconv.RESTORED}
        recovered = {node for step in steps for node in step.recovered()}
        for node in made.values():
            if node.record.caller in made:
                self._tasks[node.record.caller].append(node)
        for top in (it for node in made.values() if node.record.caller not in made for it in self._attempt(node)):
            for each in top.family() if recovered else ():
                if each.status == FAILED and each.node in recovered:
                    each.status = RETRIED
            yield top

    def _attempt(self, account: NodeAccount) -> list[Utterance]:
        node, began = account.record, next(self._count)
        agent = node.name if node.agent in ("", UNNAMED) and not account.run.record.agent else node.agent
        agent = "assistant" if agent in ("", UNNAMED) else agent
        who = _speaker(agent, node)
        said = self._work(account, who)
        said += self._writes(account, agent, said, began)
        inside = flattened(said)
        # A question or an error passes up through every caller.
        asked = {each.text for each in inside if each.kind == QUESTION}
        said += (
            Utterance(QUESTION, who, it, "asks, and the run pauses", node=node)
            for it in map(question_text, node.interrupts)
            if it not in asked
        )
        if reason := _unreported(node.error, said):
            said.append(Utterance(ERROR, node.name, status=FAILED, reason=reason, node=node))
        if node.outcome == RUNNING and all(each.status != RUNNING for each in inside):
            said.append(Utterance(WRITE, node.name, status=RUNNING, node=node))
        return said

    def _writes(self, account: NodeAccount, agent: str, work: list[Utterance], began: int) -> list[Utterance]:
        """Its writes, except those that its calls in `work` already show."""
        node, record = account.record, account.run.record
        texts = {each.text or each.result for each in flattened(work)}
        is_result = node.step == record.last_step and not record.nested
        # In an agent's own loop, the calls tell what the writes would.
        shows_values = is_result or not (_middleware(node) or (record.agent and work))
        said, wrote = list[Utterance](), list[str]()
        # An entrypoint's value is its result, which it also saves for the next turn.
        for key in (key for key in node.written_keys if key != "__previous__"):
            docs = account.handed(key) or [op.value for op in account.run.changes(key).get(node.step, ())]
            messages = [it for doc in docs for it in (split_input(doc)[0] if key == END else messages_in(doc))]
            said += self._written(messages, node, agent, began if work else None)
            if shows_values and not messages and any(type(doc) is not str or doc not in texts for doc in docs):
                wrote.append(f"{'returned' if key == END else f'{key} ←'} {account.write_text(key, WHOLE)}")
        return [*said, Utterance(WRITE, node.name, "\n".join(wrote), node=node)] if wrote else said

    def _work(self, account: NodeAccount, who: str) -> list[Utterance]:
        """Its calls, subgraphs and @tasks in order, each under the call that it was made inside."""
        calls = calls_among(account.record.notes)
        numbers, retried = {call.number for call in calls}, retried_calls(account.record)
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
                    yield from self._attempt(each)
                elif is_handed_on(each) or (isinstance(each, ModelCallRecord) and each.wrapper):
                    self._replies(each)
                    yield from under(each.number) if each.number else ()
                else:
                    said = self._call(each, who)
                    said.status = RETRIED if any(each is it for it in retried) else said.status
                    said.node, said.inner = account.record, list(under(each.number)) if each.number else []
                    yield said

        return list(under(0))

    def _agent(self, run: RunAccount, caller: NodeRunRecord) -> Utterance:
        inner, record = [*self._opening(run), *self._steps(run)], run.record
        name = caller.name if record.title == UNNAMED else record.title
        status = _STATUS.get(record.outcome, run.outcome)
        reason = _unreported(record.error, inner)
        return Utterance(
            AGENT, name, verb="works on it", status=status, reason=reason, node=caller, run=run, inner=inner
        )

    def _call(self, call: Call, who: str) -> Utterance:
        said = Utterance(CALL, who, name=call.name, status=_STATUS.get(call.outcome, call.outcome), call=call)
        said.reason = error_text(call.error, WHOLE) if call.error else ""
        if isinstance(call, ModelCallRecord | ToolCallRecord) and call.refused:
            said.status, said.reason = (DENIED, call.error.message) if call.error else (HELD, "")
        if isinstance(call, ModelCallRecord):
            replies = self._replies(call)
            said.kind, said.text = REPLY, "\n".join(reply.text for reply in replies if reply.text)
            said.reasoning = "\n".join(reply.reasoning for reply in replies if reply.reasoning)
            self._ask(said, [request for reply in replies for request in reply.requests])
            if is_marker(call.replies) and not said.status:
                said.text = text_of(call.replies)
            elif not (said.text or said.status):
                count = len(said.requests)
                said.verb = f"asks for {counted(count, 'call')}" if count else "gives an empty reply"
            return said
        said.arguments, said.result = call.arguments, text_of(call.result) if call.outcome == semconv.OK else ""
        if isinstance(call, ToolCallRecord) and call.id:
            self._answer(call.id, said)
            # The span of a call that is under way has no arguments yet.
            if is_marker(call.arguments) and call.id in self._requests:
                said.arguments = self._requests[call.id].arguments
        return said

    def _replies(self, call: Call) -> list[ChatMessage]:
        replies = messages_in(call.replies) if isinstance(call, ModelCallRecord) else []
        for reply in replies:
            self._remember(reply)
        return replies

    def _written(
        self, messages: list[ChatMessage], node: NodeRunRecord, agent: str, began: int | None
    ) -> Iterator[Utterance]:
        """The messages that a node's own code added or changed. `began` is the count at its start, if it made calls."""
        for message in messages:
            old_text, said_at = self._texts_by_id.get(message.id), self._contents.get(message.content)
            # Before its last message, a node may hand the whole history back.
            is_passed_on = began is not None and (
                (said_at is not None and (said_at > began or message is not messages[-1]))
                or (message.text == NOT_RECORDED and message.role != "user")
            )
            is_empty = not (message.text or message.requests or message.answers) and old_text is None
            if old_text == message.text or is_passed_on or is_empty or message.role == "remove":
                self._remember(message, is_said=False)
            elif call := self._calls.get(message.answers):
                self._remember(message)
                made = call.call
                is_text = isinstance(made, NamedCall) and made.outcome == semconv.OK and type(made.result) is str
                if is_text and message.text not in (call.result, NOT_RECORDED):
                    who = f"result of {call.name}, rewritten by {node.name}"
                    yield Utterance(MESSAGE, who, message.text, node=node)
            elif message.role == "tool":
                yield self._said(message, agent, node)
            else:
                verb = "rewritten" if old_text is not None else "added"
                yield self._said(message, f"{message.role}, {verb} by {node.name}", node)

    def _said(self, message: ChatMessage, who: str, node: NodeRunRecord | None) -> Utterance:
        self._remember(message)
        if message.role != "tool":
            return self._ask(Utterance(MESSAGE, who, message.text, node=node), list(message.requests))
        # The answer to a call that no LangChain tool made: a plain function's, or the framework's own refusal.
        request = self._requests.get(message.answers) or RequestedCall("", message.name or "a tool", MISSING)
        said = Utterance(CALL, who, name=request.name, arguments=request.arguments, node=node)
        self._answer(message.answers, said)
        if message.failed:
            said.status, said.reason = DENIED if node and _middleware(node) else FAILED, message.text
        else:
            said.who, said.result = _speaker(who, node) if node else who, message.text
        return said

    def _ask(self, said: Utterance, requests: list[RequestedCall]) -> Utterance:
        said.requests = requests
        for request in requests:  # Some providers use one id again and again.
            self._asking[request.id] = said
            self._calls.pop(request.id, None)
        return said

    def _answer(self, call_id: str, call: Utterance) -> None:
        if call_id:
            self._calls[call_id] = call
            if reply := self._asking.pop(call_id, None):
                reply.requests = [request for request in reply.requests if request.id != call_id]

    def _remember(self, message: ChatMessage, *, is_said: bool = True) -> None:
        if is_said or message.content not in self._contents:
            self._contents[message.content] = next(self._count) if is_said else -1
        self._requests.update((request.id, request) for request in message.requests)
        if message.id:
            self._texts_by_id[message.id] = message.text


def _unreported(error: Failure | None, said: list[Utterance]) -> str:
    """The error in words, unless something in `said` already gives it as its reason."""
    reason = error_text(error, WHOLE) if error else ""
    return reason if reason and all(each.reason != reason for each in flattened(said)) else ""


def _speaker(agent: str, node: NodeRunRecord) -> str:
    return f"{middleware} of {agent}" if (middleware := _middleware(node)) else agent


def _middleware(node: NodeRunRecord) -> str:
    """The middleware whose hook the node is, if it is one."""
    name, _, hook = node.name.rpartition(".")
    return name if hook in ("before_agent", "before_model", "after_model", "after_agent") else ""
