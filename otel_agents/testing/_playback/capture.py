"""Takes the calls of a live or a stored run, with their answers, for a recording."""

import collections
import json
import math
import operator
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from otel_agents import _semconv as semconv
from otel_agents._export.environment import MESSAGE_CONTENT
from otel_agents._model.run import Run
from otel_agents._record.notes import Call, ModelCallRecord, StoreCallRecord, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.compare import withheld
from otel_agents._values.document import CLASS, CUT, MISSING, OPAQUE, REDACTED, SHAPE, is_message, type_of
from otel_agents._values.secrets import MASK
from otel_agents.testing._golden.values import CaseConverter
from otel_agents.testing._playback.outline import OutlineItem, outline_of
from otel_agents.testing._playback.recording import OWN_ID, RecordedAnswer, RecordedCall
from otel_agents.testing._playback.requests import MODEL_KINDS, RequestReader, details_of, kind_of
from otel_agents.testing._playback.texts import GENERATED_ID, masked
from otel_agents.testing._recorded_run import invocations
from otel_agents.testing._redactor import RunRedactor

_WHY = {
    CUT: "was cut; trace the run again with a higher OTEL_AGENTS_MAX_STRING_LENGTH or OTEL_AGENTS_MAX_EVENT_SIZE",
    SHAPE: "holds an UntrackedValue, which no trace keeps",
    OPAQUE: "holds an object that cannot be stored",
}
PAUSED = "the recorded run paused inside it, and was not resumed"
_IN_ANSWER = ("texts", "token_usage", "chunks", "message", "writes", "vectors", "error")
_STORE_WRITES = ("put", "delete")


class Incomplete(Exception):
    """The record lacks part of a call. The message says which, and what to change."""


class RunCalls:
    """The calls of one run. It takes a live run, or a stored run's invocations, whose values are encoded already."""

    def __init__(self, run: Run | Sequence[RunRecord]) -> None:
        self.records = invocations(run) if isinstance(run, Run) else run
        self.outline = outline_of(self.records)
        self._redactor = RunRedactor(run) if isinstance(run, Run) else None
        self._requests = RequestReader(self._encode)
        self._checked: set[int] = set()
        #: The attempts of all its nodes, with those of its subgraphs.
        self.attempts = [each for item in self.outline for each in item.family() if each.is_attempt]
        notes = [note for item in self.attempts for note in item.node.notes]
        store_calls = (note for note in notes if isinstance(note, StoreCallRecord))
        self._store_reads = [call for call in store_calls if call.name not in _STORE_WRITES and not call.inside]
        self._tool_names: dict[str | None, set[str]] = collections.defaultdict(set)
        for note in notes:
            if isinstance(note, ToolCallRecord) and note.id:
                self._tool_names[note.id].add(note.name)
        #: The calls that went straight through a provider's SDK, where a playback cannot answer them.
        self.through_sdk: list[OutlineItem] = []

    def _encode(self, doc: Any) -> Any:
        return self._redactor.encode(doc) if self._redactor else doc

    def calls(self, run_tools: Collection[str] = ()) -> Iterator[tuple[OutlineItem, RecordedCall, bool]]:
        """Each call, with whether a playback needs its answer. One that a pause split in two is given once."""
        found = [each for item in self.outline for each in self._under(item, run_tools, needed=True)]
        _keep_distinct_branches([call for _, call, _ in found])
        # A task that is resumed makes its calls again, and a tool then passes the interrupts that it had raised.
        twins: dict[tuple[Any, ...], list[tuple[OutlineItem, RecordedCall]]] = collections.defaultdict(list)
        stopped = {item.node.task.id for item, call, _ in found if _is_unanswered(call)}
        for item, call, _ in found:
            if item.node.task.id in stopped:
                identity = call.by, call.name, json.dumps([call.branch, call.request], sort_keys=True)
                twins[item.node.task.id, *identity].append((item, call))
        superseded = set()
        for group in twins.values():
            asked = [value for _, call in group for value in call.asks]
            asks = [value for at, value in enumerate(asked) if not at or value != asked[at - 1]]
            for item, call in group:
                call.asks, call.runs = asks, any(twin.runs for _, twin in group)
                if _is_unanswered(call) and item.record is not group[-1][0].record:
                    superseded.add(item)
        return (each for each in found if each[0] not in superseded)

    def _under(
        self, item: OutlineItem, run_tools: Collection[str], *, needed: bool
    ) -> Iterator[tuple[OutlineItem, RecordedCall, bool]]:
        if isinstance(item.what, Call):
            if "sdk" in details_of(item.what):
                if needed:
                    self.through_sdk.append(item)
                return
            call = self._recorded(item)
            runs = call.runs or (call.kind == "tool" and call.name in run_tools)
            yield item, call, needed and not runs
            if call.kind in MODEL_KINDS:  # it wraps others, and answers for them
                return
            needed &= runs
            inside = [it for it in item.inside if call.kind == "tool" or isinstance(it.what, ModelCallRecord)]
        else:
            inside = item.inside
        for inner in inside:
            yield from self._under(inner, run_tools, needed=needed)

    def _recorded(self, item: OutlineItem) -> RecordedCall:
        call = item.what
        assert isinstance(call, Call)
        kind, place = kind_of(call), item.place
        found = RecordedCall(by=place.by, branch=dict(place.branch), kind=kind, name=call.name, request={})
        found.runs = kind == "tool" and any(
            isinstance(it.what, RunRecord) or (isinstance(it.what, Call) and "handoff" in details_of(it.what))
            for it in item.family()
        )
        found.stores = kind == "tool" and not found.runs and self._is_read_from_store(item.node, call)
        try:
            self._require_text(item, call)
            if self._redactor and type(error := details_of(call).get("error")) is dict:
                self._redactor.learn("", error.get("attributes", {}))
            found.request = self._requests.read(call)
            self._require_whole(found.request)
            details = self._value(dict(details_of(call)), "answer")
            if lost := details.get("lost"):
                raise Incomplete(lost)
            found.asks = details.get("asks", []) if not found.runs else []
            found.answer = RecordedAnswer.model_validate(self._answer(call, details))
        except Incomplete as lack:
            found.missing = str(lack)
        except (ValidationError, LookupError, TypeError, AttributeError):
            found.missing = "part of it was redacted or is damaged; see the setting `redact`"
        return found

    def _is_read_from_store(self, node: NodeRunRecord, tool: Call) -> bool:
        inside = [it for it in node.notes if isinstance(it, StoreCallRecord) and it.inside == tool.number]
        writes = [it for it in inside if tool.number and it.name in (*_STORE_WRITES, "batch")]
        return any(
            read.time >= write.time and all(map(operator.eq, _namespace(write), _namespace(read)))
            for write in writes
            for read in self._store_reads
        )

    def _require_text(self, item: OutlineItem, call: Call) -> None:
        if not call.agent:
            raise Incomplete("its trace is from a release that kept too little of a call")
        if item.record.shape_only and not self._redactor:
            raise Incomplete("only shapes were captured; trace the run again with OTEL_AGENTS_CAPTURE=values")
        if item.record.lacks_message_text:
            raise Incomplete(f"message text was withheld; trace the run again with {MESSAGE_CONTENT}=SPAN_ONLY")
        asked = call.prompt if isinstance(call, ModelCallRecord) else call.arguments
        is_withheld = type_of(asked) == REDACTED or (asked is None and kind_of(call) == "retriever")
        is_private = self._redactor and not self._redactor.may_show_calls(item.record, item.node.name)
        if is_private or (is_withheld and call.details is MISSING):
            raise Incomplete("its text is withheld by the setting `redact`, or by its node's trace policy")
        if type_of(asked) == CUT or type_of(call.details) == CUT:
            raise Incomplete(f"it {_WHY[CUT]}. A Collector may cut it too: see JAEGER_SPLIT_VALUES")

    def _require_whole(self, request: dict[str, Any]) -> None:
        for value in request.values():
            for part in value if type(value) is list else [value]:
                if id(part) not in self._checked and (found := next(withheld(part), None)):
                    raise Incomplete(f"its request {_WHY.get(found[1], 'is not known')}")
        self._checked.update(map(id, request.get("messages", ())))

    def _value(self, doc: Any, what: str) -> Any:
        converter = CaseConverter()
        value = converter.convert(masked(self._encode(doc)), "")
        for kind in converter.withheld.values():
            raise Incomplete(f"its {what} {_WHY.get(kind, 'is not known')}")
        return value

    def _restore_name(self, part: dict[str, Any]) -> None:
        """A `redact` path such as customer.name also hides the names of tools in a reply, but not in their spans."""
        if part["type"] == "tool_call" and part["name"] == MASK and len(names := self._tool_names[part["id"]]) == 1:
            (part["name"],) = names
        if MASK in (part["type"], part.get("name")):
            hidden = "type" if part["type"] == MASK else "name"
            raise Incomplete(f"the setting `redact` hides every `{hidden}`, and so what its reply asks for")

    def _answer(self, call: Call, details: dict[str, Any]) -> dict[str, Any]:
        answer = {name: details[name] for name in _IN_ANSWER if name in details}
        if isinstance(call, ModelCallRecord):
            if rests := details.get("replies"):
                docs = self._value(call.replies, "reply")
                for part in (part for doc in docs for part in doc["parts"]):
                    self._restore_name(part)
                answer["replies"] = [_reply(doc, rest) for doc, rest in zip(docs, rests, strict=False)]
        elif "command" in details:
            answer["result"] = details["command"]
        elif call.outcome == semconv.OK and kind_of(call) == "retriever":
            pairs = zip(self._value(call.result, "result"), details["documents"], strict=False)
            documents = ({"page_content": found["content"], **rest} for found, rest in pairs)
            answer["documents"] = [
                {name: it for name, it in each.items() if it not in (None, {})} for each in documents
            ]
        elif call.outcome == semconv.OK and kind_of(call) == "tool":
            answer["result"] = self._value(call.result, "result")
        elif "content" in answer.get("message", ()):
            answer["result"] = answer["message"].pop("content")
        if "error" in answer:
            answer.pop("message", None)
            answer.pop("result", None)
        elif call.outcome == semconv.INTERRUPTED:
            raise Incomplete(PAUSED)
        elif call.outcome not in (semconv.OK, semconv.ERROR) and not (answer.get("replies") or answer.get("chunks")):
            answer = {"cancelled_after": min(3600, math.ceil(max(0, call.end_time - call.time) / 1e9))}
        return dict(_without_ids(answer, getattr(call, "id", None)))


def _namespace(call: StoreCallRecord) -> list[Any]:
    """Empty if it is not known."""
    given = call.arguments if type(call.arguments) is dict else {}
    found = given.get("namespace", given.get("namespace_prefix"))
    return found if type(found) is list else []


def _is_unanswered(call: RecordedCall) -> bool:
    return call.missing == PAUSED or call.answer.cancelled_after is not None


def _reply(doc: dict[str, Any], rest: dict[str, Any]) -> dict[str, Any]:
    parts = doc["parts"]
    calls = [part for part in parts if part["type"] == "tool_call"]
    listed = [{"name": it["name"], "args": it["arguments"], "id": it["id"], "error": it.get("error")} for it in calls]
    found = {
        "name": doc.get("name"),
        "tool_calls": [{k: v for k, v in it.items() if k != "error"} for it in listed if not it["error"]],
        "invalid_tool_calls": [it for it in listed if it["error"]],
    }
    text = "".join(part["content"] for part in parts if part["type"] == "text")
    return {"content": text, **{name: it for name, it in found.items() if it}, **rest}


def _without_ids(doc: Any, call_id: str | None) -> Any:
    """Takes out the id of the call that a tool answers, and the ids that were generated for its new messages."""
    if type(doc) is not dict:
        return [_without_ids(item, call_id) for item in doc] if type(doc) is list else doc
    found = {name: _without_ids(item, call_id) for name, item in doc.items()}
    if call_id is not None and doc.get("tool_call_id") == call_id:
        found["tool_call_id"] = OWN_ID
    if is_message(doc) and doc[CLASS] != "RemoveMessage" and GENERATED_ID.search(str(doc.get("id"))):
        del found["id"]
    return found


def _keep_distinct_branches(calls: Sequence[RecordedCall]) -> None:
    """Drops the levels at which all calls of one caller agree, so that a change to the graph there does not count."""
    seen: dict[tuple[str, str, str], set[str | None]] = collections.defaultdict(set)
    levels: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    for call in calls:
        levels[call.by, call.name].update(call.branch)
    for call in calls:
        for level in levels[call.by, call.name]:
            seen[call.by, call.name, level].add(call.branch.get(level))
    for call in calls:
        call.branch = {k: which for k, which in call.branch.items() if len(seen[call.by, call.name, k]) > 1}
