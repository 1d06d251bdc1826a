"""What passes between two runs of a thread: a question, its answer, and edits to the state."""

import re
from collections import Counter

from otel_agents._values.document import MISSING, Recorded
from otel_agents._values.walk import is_marker
from otel_agents._views.account import RunAccount
from otel_agents._views.messages import ChatMessage, call_text, messages_in, messages_of_state, split_input, text_of

_INTERRUPT_ID = re.compile(r"[0-9a-f]{32}")


def question_text(doc: Recorded) -> str:
    """The calls that LangChain's approval middleware asks about, or else the question as it is."""
    calls = _dicts_under(doc, "action_requests")
    if calls and all("name" in call for call in calls):
        return "\n".join(f"May it call {_call(call)}?" for call in calls)
    return text_of(doc)


def answer_texts(doc: Recorded) -> list[str]:
    """One for each question that a resume answers."""
    is_by_id = type(doc) is dict and doc and all(map(_INTERRUPT_ID.fullmatch, doc))
    answers = doc.values() if is_by_id else [doc]
    return ["\n".join(map(_decision, _dicts_under(each, "decisions"))) or text_of(each) for each in answers]


def _decision(decision: dict[str, Recorded]) -> str:
    edited = decision.get("edited_action")
    if not {"type"} <= decision.keys() <= {"type", "message", "edited_action"}:
        return text_of(decision)
    detail = _call(edited) if type(edited) is dict and "name" in edited else text_of(decision.get("message") or "")
    return ": ".join(filter(None, (text_of(decision["type"]), detail)))


def _call(call: dict[str, Recorded]) -> str:
    return call_text(text_of(call["name"]), call.get("args", MISSING))


def _dicts_under(doc: Recorded, name: str) -> list[dict[str, Recorded]]:
    found = doc.get(name) if type(doc) is dict and doc.keys() <= {name, "review_configs"} else None
    return found if type(found) is list and all(type(each) is dict for each in found) else []


def changes_between(last: RunAccount, run: RunAccount) -> tuple[list[ChatMessage], dict[str, Recorded]]:
    """The messages, and in a pause the other values, that came from neither the last run nor this one's input."""
    earlier, record = last.record, run.record
    is_apart = record.checkpoint_start and earlier.checkpoint_end not in (None, record.checkpoint_start)
    if not is_apart or earlier.graph != record.graph or last.problems:
        return [], {}
    before, after = last.state(earlier.last_step), run.state(record.opening_step)
    if any(type(state) is not dict or is_marker(state) for state in (before, after)):
        return [], {}
    update = record.command.get("update", MISSING) if type(record.command) is dict else MISSING
    given = [message for doc in (record.input, update) if doc is not MISSING for message in split_input(doc)[0]]
    known, new = Counter((it.role, it.whole_text) for it in (*messages_of_state(before), *given)), []
    for message in messages_of_state(after):
        known[message.role, message.whole_text] -= 1
        if known[message.role, message.whole_text] < 0:
            new.append(message)
    others = after.items() if record.resumed and update is MISSING else ()
    return new, {key: doc for key, doc in others if doc != before.get(key, MISSING) and not messages_in(doc)}
