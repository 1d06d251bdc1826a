"""Refers to the messages that a task's state holds by their positions, since their ids differ in each run."""

import re
from collections.abc import Callable
from typing import Any

from otel_agents._record.run import TaskRecord
from otel_agents._values.diff import same
from otel_agents._values.document import Recorded, is_message, is_object
from otel_agents._values.restore import restore
from otel_agents._values.unknown import UnknownValue

#: An item `{"$held": [key, start, stop]}` stands for those messages, and an id "$held:3:key" for that message's id.
HELD = "$held"


def _held_by(task: TaskRecord) -> dict[str, list[Recorded]]:
    try:
        state = {key: task.states.doc(key, task.step - 1) for key in task.states.keys(task.step - 1)}
    except UnknownValue:
        return {}
    return {key: doc for key, doc in state.items() if type(doc) is list and doc and is_message(doc[-1])}


def by_position(task: TaskRecord, *, whole: bool = False) -> Callable[[Recorded], Recorded]:
    """Gives a function that replaces the ids of held messages. With `whole`, it replaces unchanged messages too."""
    held = _held_by(task)
    places = {
        message["id"]: (key, at)
        for key, messages in held.items()
        for at, message in enumerate(messages)
        if is_message(message) and type(message.get("id")) is str
    }

    def place_of(doc: Recorded) -> tuple[str, int] | None:
        return places.get(doc["id"]) if is_message(doc) and type(doc.get("id")) is str else None

    def replace(doc: Recorded) -> Recorded:
        if is_object(doc):
            twin = doc.copy()
            if place := place_of(doc):
                twin["id"] = f"{HELD}:{place[1]}:{place[0]}"
            elif not is_message(doc):
                twin.update((name, replace(item)) for name, item in doc.items())
            return twin
        if type(doc) is not list:
            return doc
        items: list[Recorded] = []
        span: list[Any] = ["", 0, -1]
        for item in doc:
            if not (whole and (place := place_of(item)) and same(item, held[place[0]][place[1]])):
                items.append(replace(item))
                span = ["", 0, -1]
            elif (span[0], span[2]) == place:
                span[2] += 1
            else:
                span = [*place, place[1] + 1]
                items.append({HELD: span})
        return items

    return replace if places else lambda doc: doc


def check_references(doc: Any) -> None:
    """Raises ValueError if data from a file has a reference that `by_position` cannot have made."""
    if type(doc) is dict:
        span, id = doc.get(HELD, ["", 0, 0]), str(doc.get("id")) if is_message(doc) else ""
        is_span = type(span) is list and list(map(type, span)) == [str, int, int]
        if not is_span or (id.startswith(f"{HELD}:") and not re.match(r":[0-9]+:", id.removeprefix(HELD))):
            raise ValueError(f"one of its {HELD} references to a message is damaged")
    for part in doc.values() if type(doc) is dict else doc if type(doc) is list else ():
        check_references(part)


def with_held(task: TaskRecord, doc: Any) -> Any:
    """Undoes `by_position` for another run's task. A position that this state lacks gives no message."""
    held = _held_by(task)

    def spliced(item: Any) -> list[Any]:
        if type(item) is dict and HELD in item:
            key, start, stop = item[HELD]
            return [restore(message) for message in held.get(key, [])[start:stop]]
        found = replace(item)
        is_lost = is_message(found) and found.get("id") is None and "RemoveMessage" in found.values()
        return [] if is_lost else [found]

    def replace(doc: Any) -> Any:
        if type(doc) is list:
            return [each for item in doc for each in spliced(item)]
        if is_message(doc) and str(doc.get("id")).startswith(f"{HELD}:"):
            _, at, key = doc["id"].split(":", 2)
            return {**doc, "id": next((each.get("id") for each in held.get(key, [])[int(at) :]), None)}
        return {name: replace(item) for name, item in doc.items()} if type(doc) is dict else doc

    return replace(doc)
