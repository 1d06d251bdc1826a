"""Gives a test run the tool calls of its thread's earlier turns, for the rules that have `within="thread"`."""

import contextlib
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from otel_agents._adapters.langgraph.thread_calls import ThreadCalls
from otel_agents._adapters.patches import Patch
from otel_agents._record.earlier_turns import EarlierTurns
from otel_agents._record.run import RunRecord
from otel_agents.testing._patching import set_to

#: The id of the test's fresh thread, and what stands for its past.
_given: ContextVar[tuple[str, EarlierTurns] | None] = ContextVar("otel_agents_earlier_turns", default=None)


def following(turns: EarlierTurns | None, thread_id: str) -> contextlib.AbstractContextManager[None]:
    return set_to(_given, None if turns is None else (thread_id, turns))


def _with_given_turns(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def start(self: ThreadCalls, loop: Any, record: RunRecord) -> None:
        original(self, loop, record)
        # Set as the invocation starts, since a gate on its first node is judged before any task is seen.
        if (given := _given.get()) and record.thread_id == given[0]:
            record.known_turns = given[1]

    return start


EARLIER_TURNS_PATCH = Patch(ThreadCalls, "__init__", _with_given_turns, None)
