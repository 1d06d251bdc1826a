"""Works out the tool calls of a thread's earlier turns, from what was kept of them and from the chat."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from otel_agents import _semconv as semconv
from otel_agents._record.earlier_turns import EarlierTurns
from otel_agents._record.notes import ToolCallRecord
from otel_agents._record.run import RunRecord, StepRecord
from otel_agents._values.document import CUT, TYPE, Recorded, is_object, members, type_of
from otel_agents._values.unknown import UnknownValue, doubts_set_aside
from otel_agents._values.walk import items_of, may_hide_parts

#: How the id of a message begins that tells a model of a denied call. Unlike its text, an id is always recorded.
DENIAL_ID = "otel-agents-denied-"
#: The step of a call that is known only from messages.
_NO_STEP = -1
_NOT_STORED = "earlier turns of the thread are not here, and its messages need not show all their calls"
NO_CHAT = "earlier turns of the thread were not recorded, and left no messages"


def earlier_turns(record: RunRecord) -> EarlierTurns:
    """Those of the run's own thread."""
    if record.known_turns is None:
        with doubts_set_aside():
            try:
                record.known_turns = record.load_turns() if record.load_turns else from_own_record(record)
            except UnknownValue as error:
                record.known_turns = EarlierTurns(gap=str(error))
    return record.known_turns


def from_own_record(record: RunRecord) -> EarlierTurns:
    """What a request's first run shows of the turns before it."""
    if record.checkpoint_start is None:
        is_unkept = record.thread_id is not None and record.checkpoint_end is None
        return with_input(EarlierTurns(gap="no checkpointer keeps the thread's turns" if is_unkept else None), record)
    opening = record.history().opening or StepRecord(record.opening_step, record.timeline)
    state = {key: opening.states.doc(key, opening.number) for key in opening.states.keys(opening.number)}
    chat, given = _messages_in(state), _messages_in(record.history().input)
    claimed = {message.get("tool_call_id") for message in given if type(message.get("tool_call_id")) is str}
    calls = [call for call in calls_from_messages(chat) if call.id not in claimed]
    return with_input(with_calls(EarlierTurns(gap=_NOT_STORED), calls), record)


def with_input(turns: EarlierTurns, record: RunRecord) -> EarlierTurns:
    """Adds the calls that the request's input tells of. Whoever calls the graph can make those up."""
    claimed = _beyond(turns, calls_from_messages(_messages_in(record.history().input)))
    return dataclasses.replace(turns, unsure=(*turns.unsure, *claimed))


def with_turn(turns: EarlierTurns, recorded: Iterable[ToolCallRecord]) -> EarlierTurns:
    """Adds the calls of one more turn. A call that paused and was made again on the resume counts once."""
    calls: list[ToolCallRecord] = []
    paused: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for call in (call for call in recorded if not call.handed_on):
        same = paused[call.name, call.id, call.node, call.step]
        at = same.pop() if same and calls[same[-1]].end_time <= call.time else len(calls)
        calls[at : at + 1] = [call]
        same += [at] if call.outcome == semconv.INTERRUPTED else []
    return dataclasses.replace(turns, calls=(*turns.calls, *calls))


def with_calls(turns: EarlierTurns, from_messages: Iterable[ToolCallRecord]) -> EarlierTurns:
    new = list(_beyond(turns, from_messages))
    answered = (call for call in new if call.outcome != semconv.CANCELLED)
    unanswered = (call for call in new if call.outcome == semconv.CANCELLED)
    return dataclasses.replace(turns, calls=(*turns.calls, *answered), unsure=(*turns.unsure, *unanswered))


def _beyond(turns: EarlierTurns, calls: Iterable[ToolCallRecord]) -> Iterator[ToolCallRecord]:
    known = Counter((call.name, call.id) for call in (*turns.calls, *turns.unsure))
    for call in calls:
        # A node that hands a tool only the arguments leaves a record with no id.
        if key := next((key for key in ((call.name, call.id), (call.name, None)) if known[key]), None):
            known[key] -= 1
        else:
            yield call


def calls_from_messages(messages: Iterable[Recorded]) -> Iterator[ToolCallRecord]:
    """The calls that these messages, in order, ask for, less the denied ones. One with no result is `cancelled`."""
    made: list[ToolCallRecord] = []
    # Some providers use one id again and again, so a result is for the last reply that had its id.
    waiting: dict[str, list[ToolCallRecord]] = {}
    for message in messages:
        asked = [
            _asked_for(_known(call)) for call in items_of(_known(message.get("tool_calls"))) or () if is_object(call)
        ]
        made += asked
        waiting.update({call.id: [other for other in asked if other.id == call.id] for call in asked if call.id})
        calls = waiting.get(str(_known(message.get("tool_call_id"))), []) if "tool_call_id" in message else []
        unanswered = (it for it in calls if it.outcome == semconv.CANCELLED and message.get("name") in (None, it.name))
        if call := next(unanswered, None):
            has_failed = _known(message.get("status")) == "error"
            call.outcome, call.result = (semconv.ERROR, None) if has_failed else (semconv.OK, message.get("content"))
            call.refused = str(message.get("id")).startswith(DENIAL_ID)
    return (call for call in made if not call.refused)


def _asked_for(call: Recorded) -> ToolCallRecord:
    named = call["function"] if is_object(call.get("function")) else call
    name, call_id = str(_known(named.get("name"))), str(_known(call.get("id")))
    return ToolCallRecord("", _NO_STEP, 0, name, semconv.CANCELLED, 0, call.get("args", {TYPE: CUT}), None, id=call_id)


def _messages_in(state: Recorded) -> Iterator[Recorded]:
    """The messages under any key of a state or an input."""
    docs = members(_known(state)) if is_object(state) else {"messages": state}
    for key, doc in docs.items():
        items = items_of(doc)
        if key == "messages":
            items = [_known(item) for item in ([doc] if items is None else items)]
        for item in filter(is_object, items or ()):
            if type_of(item) == "message" or not item.keys().isdisjoint(("role", "tool_calls", "tool_call_id")):
                yield item


def _known(doc: Recorded) -> Recorded:
    if may_hide_parts(doc):
        raise UnknownValue("the messages of the thread's earlier turns were not recorded")
    return doc
