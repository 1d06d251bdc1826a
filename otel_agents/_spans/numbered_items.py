"""Numbers a run's messages and tool definitions as they first appear, so that a list of them is ranges of numbers.

Negative numbers count back from the end of the chat in the run's opening state.
"""

import sys
from collections.abc import Mapping

from otel_agents._spans.state_messages import as_sent
from otel_agents._values.diff import identical_prefix
from otel_agents._values.document import CUT, TYPE, Encoded, type_of
from otel_agents._values.encode import is_chat, to_json


class NumberedItems:
    """An item is known by its JSON."""

    def __init__(self) -> None:
        #: As it was exported. Emptied once its chat has been numbered.
        self.opening_state: Mapping[str, Encoded] = {}
        #: How many of that chat's messages are left, if the size limit cut the others.
        self.uncut_messages = sys.maxsize
        self._chat_key: str | None = None
        self._numbers: dict[str, int] = {}
        self._items: dict[int, str] = {}
        self._next = 0
        # The longest list so far and its ranges, which an agent's next prompt usually goes on from.
        self._longest: tuple[list[str], list[list[int]]] = [], []

    def number_the_history(self) -> None:
        state, self.opening_state = self.opening_state, {}
        if chats := {key: doc for key, doc in state.items() if isinstance(doc, list) and is_chat(doc)}:
            self._chat_key = max(chats, key=lambda key: len(chats[key]))
            if type_of((chat := chats[self._chat_key])[0]) == CUT:
                self.uncut_messages = sum(type_of(doc) != CUT for doc in chat)
            for number, doc in enumerate(chat, -len(chat)):
                if (message := as_sent(doc)) and f'"{TYPE}"' not in (text := to_json(message)):
                    self._add(number, text)

    def refer_to(self, texts: list[str]) -> str:
        """The JSON of a list: its items that had no number yet, and its ranges."""
        first, new, (earlier, its_ranges) = self._next, list[str](), self._longest
        done = len(earlier) if identical_prefix(earlier, texts) == len(earlier) else 0
        ranges = [each.copy() for each in its_ranges] if done else []
        for text in texts[done:]:
            # A chat can hold one text many times. To keep the ranges few, each copy has a number of its own.
            number = ranges[-1][1] if ranges and self._items.get(ranges[-1][1]) == text else self._numbers.get(text)
            if number is None or number >= first:
                self._add(number := first + len(new), text)
                new.append(text)
            if ranges and ranges[-1][1] == number:
                ranges[-1][1] += 1
            else:
                ranges.append([number, number + 1])
        self._next += len(new)
        if len(texts) > len(earlier):
            self._longest = texts, ranges
        state = "" if self._chat_key is None else f',"state":{to_json(self._chat_key)}'
        return f'{{"first":{first},"new":[{",".join(new)}],"ranges":{to_json(ranges)}{state}}}'

    def _add(self, number: int, text: str) -> None:
        self._items[number] = text
        self._numbers.setdefault(text, number)
