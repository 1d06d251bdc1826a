"""Makes the contents of a recording from a run, with nothing in it that differs when the same run is recorded again."""

import collections
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run
from otel_agents._record.run import RunRecord
from otel_agents._values.secrets import MASK
from otel_agents.testing._golden.case import Case, CaseError
from otel_agents.testing._playback.capture import PAUSED, RunCalls
from otel_agents.testing._playback.recording import VERSION, RecordedCall, as_bytes, pack
from otel_agents.testing._playback.requests import MODEL_KINDS
from otel_agents.testing._playback.texts import GENERATED_ID, numbered_id, with_texts

_MAX_LISTED = 5
# A shorter id may be a word that means something else in a text.
_LONG_ID = re.compile(r"[\w-]{20,}")
_ID_NAMES = ("id", "call_id", "item_id", "request_id")
_DIFFERS_EACH_TIME = re.compile(r"id|system_fingerprint|created(_at)?|.*_(duration|time|ms)|latencyMs|RequestId|date")


@dataclass
class RecordingDraft:
    data: dict[str, Any]
    #: What the person should know about it.
    notes: list[str]


def described(call: RecordedCall) -> str:
    return f"the call of the {'embedding model' if call.kind == 'embeddings' else call.kind} {call.name} by {call.by}"


def unrepeated_write(call: RecordedCall) -> str:
    return (
        f"{call.name} wrote to the store, where a node reads later, and it does not run offline. "
        f"If it is safe to run, set offline.tools.{call.name} to `run`"
    )


def resume_digest(case: Case) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(case.resume).encode())


def draft_recording(run: Run | Sequence[RunRecord], case: Case) -> RecordingDraft:
    """Raises CaseError if a playback would need something that the run's record lacks."""
    source = RunCalls(run)
    found = list(source.calls([name for name, choice in case.offline.tools.items() if choice == "run"]))
    if lacking := [call for _, call, needed in found if needed and call.missing not in ("", PAUSED)]:
        raise CaseError(_refusal(lacking))
    calls = [call for _, call, _ in found]
    given = json.dumps([case.input, case.state, case.context, case.resume, case.config.configurable, case.stubs])
    packed = _with_stable_ids(pack(calls), GENERATED_ID.findall(given))
    asked = {"resume": resume_digest(case)} if any(call.asks for call in calls) else {}
    data = {"version": VERSION, **asked, "calls": packed}
    as_bytes(data)  # refuses one that is too large, before anything is written
    notes = []
    if masks := [call for _, call, needed in found if needed and MASK in repr(call.answer)]:
        notes.append(f"A secret or redacted value in the answer to {described(masks[0])} is played back as {MASK}.")
    if direct := dict.fromkeys(item.place.by for item in source.through_sdk):
        notes.append(
            f"{', '.join(direct)} called a provider's SDK directly. That is not recorded, and is refused offline."
        )
    if stores := [call for _, call, needed in found if needed and call.stores]:
        notes.append(f"{unrepeated_write(stores[0])}.")
    if cached := dict.fromkeys(each.place.by for each in source.attempts if each.node.outcome == semconv.CACHED):
        notes.append(
            f"{', '.join(cached)} came from LangGraph's node cache, and runs in a replay. "
            "If it makes calls, record the case with `replay --record`."
        )
    return RecordingDraft(data, notes)


def _refusal(lacking: list[RecordedCall]) -> str:
    by_cause: dict[str, list[RecordedCall]] = collections.defaultdict(list)
    for call in lacking:
        by_cause[call.missing].append(call)
    lines = [
        f"{described(calls[0])}{f', and {len(calls) - 1} more' if calls[1:] else ''}: {cause}"
        for cause, calls in list(by_cause.items())[:_MAX_LISTED]
    ]
    tool = next((call.name for call in lacking if call.kind == "tool" and "object" in call.missing), None)
    cure = f". If {tool} is safe to run, pass --run-tool {tool} to `golden add`, or set offline.tools" if tool else ""
    if any("was cut" in cause for cause in by_cause):
        cure += ". Or make the case without --record, and run `replay --record`, which calls the real models and tools"
    return f"the calls cannot be recorded, so nothing was written. For {'. For '.join(lines)}{cure}"


def _with_stable_ids(packed: list[dict[str, Any]], given: Collection[str]) -> list[dict[str, Any]]:
    """Numbers the ids that a provider or the app generated. An id that came with the input or an answer is data."""
    replies = [reply for call in packed for reply in call.get("answer", {}).get("replies", ())]
    counts = collections.Counter(str(reply.get("id")) for reply in replies)
    names: dict[str, str] = {}

    asked = json.dumps([call["request"] for call in packed], ensure_ascii=False)
    words = collections.Counter(_LONG_ID.findall(asked))

    def can_rename(id: str) -> bool:
        """Not if the app has put it in a text where it cannot be replaced, as deepagents does in a file's name."""
        return asked.count(id) == words[id] and (id in words or re.sub(r"[./]", "_", id) not in asked)

    def rename(part: Any) -> None:
        for name in _ID_NAMES if type(part) is dict else ():
            if part.get(name) == MASK:  # two calls must not come to share an id
                part[name] = names[f"{MASK}{len(names)}"] = f"recorded-{len(names) + 1}"
            elif type(part.get(name)) is str and can_rename(part[name]):
                part[name] = names.setdefault(part[name], f"recorded-{len(names) + 1}")

    for reply in replies:
        if counts[str(reply.get("id"))] == 1:  # LangChain gives it a new one. Only a repeated id has an effect.
            reply.pop("id", None)
        raw = reply.get("additional_kwargs", {}).get("tool_calls") or ()
        blocks = reply["content"] if type(reply["content"]) is list else ()
        for part in (*reply.get("tool_calls", ()), *reply.get("invalid_tool_calls", ()), *raw, *blocks, reply):
            rename(part)
        if "response_metadata" in reply:
            reply["response_metadata"] = _without_times(reply["response_metadata"])
    for answer in (call["answer"] for call in packed if call["kind"] in MODEL_KINDS and "answer" in call):
        attributes = answer.get("error", {}).get("attributes", {})
        for part in (attributes, attributes.get("body")):
            rename(part)
        if "message" in answer:
            answer["message"] = _without_times(answer["message"])
    ids, generated = {id: id for id in given}, 0

    def in_request(found: re.Match[str]) -> str:
        nonlocal generated
        if found[0] not in ids:
            generated += 1
            ids[found[0]] = numbered_id(generated, found[0])
        return ids[found[0]]

    def stable(doc: Any, replace: Any) -> Any:
        return with_texts(
            doc, lambda text: GENERATED_ID.sub(replace, _LONG_ID.sub(lambda m: names.get(m[0], m[0]), text))
        )

    for call in packed:
        call.update({part: stable(call[part], in_request) for part in ("request", "asks") if part in call})
        if "answer" in call:
            call["answer"] = stable(call["answer"], lambda found: ids.setdefault(found[0], found[0]))
    return packed


def _without_times(doc: Any, name: str = "") -> Any:
    """The members stay, since an app may read them."""
    if type(doc) is dict:
        return {key: _without_times(item, key) for key, item in doc.items()}
    if type(doc) is list:
        return [_without_times(item) for item in doc]
    if not _DIFFERS_EACH_TIME.fullmatch(name):
        return doc
    return "recorded" if type(doc) is str else type(doc)() if type(doc) in (int, float) else doc
