"""Carries a thread's tool calls from each turn to the next, for the rules that have `within="thread"`.

As an invocation stops, its evidence lists all the calls so far, so the next turn needs one read. If that list is
missing, the calls come from the messages in the thread's checkpoints.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import BaseMessage

from otel_agents._adapters.langgraph import checkpoint_chain
from otel_agents._adapters.langgraph.checkpoint_chain import (
    Reading,
    ThreadScan,
    aread,
    namespace_of,
    read,
    source_of,
)
from otel_agents._adapters.langgraph.evidence import body_of, entries_among
from otel_agents._adapters.langgraph.evidence_format import Json, StepWriter, read_tool_call
from otel_agents._adapters.langgraph.loop import EngineLoop
from otel_agents._record.earlier_turns import EarlierTurns
from otel_agents._record.moment import RunAsOf
from otel_agents._record.notes import ToolCallRecord
from otel_agents._record.run import RunRecord
from otel_agents._record.turns import NO_CHAT, calls_from_messages, earlier_turns, with_calls, with_input, with_turn
from otel_agents._values.freeze import freeze
from otel_agents._values.unknown import UnknownValue


class ThreadCalls:
    def __init__(self, loop: EngineLoop, record: RunRecord) -> None:
        """Call once the loop is entered."""
        self._record, self._saver = record, loop.checkpointer
        self._config = loop.loaded_config
        self._resumed_with = _last_list(loop.pending_writes) if record.resumed else None
        self._input_id = loop.checkpoint_id
        #: The entry that each kept call was read from, by the call's identity. Its values are encoded already.
        self._entries: dict[int, tuple[ToolCallRecord, Json]] = {}

    def read(self) -> None:
        try:
            self._found(read(self._saver, self._reading()))
        except Exception as error:
            self._record.known_turns = EarlierTurns(gap=checkpoint_chain.why_unreadable(error))

    async def aread(self) -> None:
        try:
            self._found(await aread(self._saver, self._reading()))
        except Exception as error:
            self._record.known_turns = EarlierTurns(gap=checkpoint_chain.why_unreadable(error))

    def listed(self, writer: StepWriter) -> Json | None:
        """What to keep as the invocation stops. `own` is None if this turn's calls are not all known."""
        turns = earlier_turns(self._record)
        if turns.gap not in (None, NO_CHAT):
            return None

        def entry(call: ToolCallRecord) -> Json:
            return self._entries[id(call)][1] if id(call) in self._entries else writer.tool_call(call)

        try:
            own = [entry(call) for _, call in RunAsOf(self._record).calls(ToolCallRecord)]
        except UnknownValue:
            own = None
        earlier = {"calls": list(map(entry, turns.calls)), "unsure": list(map(entry, turns.unsure))}
        return {**earlier, "own": own, "by_messages": turns.by_messages, "no_chat": turns.gap == NO_CHAT}

    def _found(self, turns: EarlierTurns) -> None:
        record = self._record
        record.load_turns = (lambda: turns) if self._resumed_with else lambda: with_input(turns, record)

    def _reading(self) -> Reading[EarlierTurns]:
        if self._resumed_with:
            return self._turns_in(self._opened(self._resumed_with), with_own=False)
        if self._record.checkpoint_start is None:
            return EarlierTurns()
        config = self._config
        if self._record.resumed:
            first = (yield from checkpoint_chain.chain_to(config, whole=True))[0].saved
            self._input_id, config = first.checkpoint["id"], first.parent_config
        while config and (
            saved := (yield {"configurable": {**self._config["configurable"], **config["configurable"]}})
        ):
            if (kept := _last_list(saved.pending_writes)) and (body := self._opened(kept))["own"] is not None:
                return self._turns_in(body, with_own=True)
            if source_of(saved) != "update" or not saved.parent_config:
                break
            config = saved.parent_config
        return (yield from self._from_messages()) if config else EarlierTurns()

    def _from_messages(self) -> Reading[EarlierTurns]:
        # Each with where it first stood, since a checkpointer may list checkpoints in any order.
        messages: dict[object, tuple[tuple[str, int], Any]] = {}
        newest_id, newest_list = "", Json()

        def visit(saved: Any) -> None:
            nonlocal newest_id, newest_list
            if saved.checkpoint["id"] < self._input_id:
                for index, message in enumerate(_messages_at(saved)):
                    key, place = _identity(message), (saved.checkpoint["id"], index)
                    if key not in messages or place < messages[key][0]:
                        messages[key] = place, message
                kept = None if namespace_of(saved) else _last_list(saved.pending_writes)
                if kept and saved.checkpoint["id"] > newest_id:
                    newest_id, newest_list = saved.checkpoint["id"], kept

        yield ThreadScan(self._config["configurable"]["thread_id"], visit)
        turns = self._turns_in(self._opened(newest_list), with_own=True) if newest_list else EarlierTurns()
        turns = dataclasses.replace(turns, by_messages=True, gap=turns.gap if messages else NO_CHAT)
        in_order = sorted((found for key, found in messages.items() if key), key=lambda found: found[0])
        return with_calls(turns, calls_from_messages(freeze([message for _, message in in_order])))

    def _opened(self, kept: Json) -> Json:
        return body_of(kept, self._saver.serde)

    def _turns_in(self, body: Json, *, with_own: bool) -> EarlierTurns:
        def calls(name: str) -> Iterator[ToolCallRecord]:
            for entry in body[name] or ():
                call = read_tool_call(entry)
                self._entries[id(call)] = call, entry
                yield call

        gap = NO_CHAT if body["no_chat"] else None
        turns = EarlierTurns(tuple(calls("calls")), tuple(calls("unsure")), body["by_messages"], gap=gap)
        return with_turn(turns, calls("own")) if with_own else turns


def _last_list(pending_writes: Any) -> Json | None:
    entries = entries_among(pending_writes)
    found: Json | None = entries[-1].get("thread") if entries else None
    return found


def _messages_at(saved: Any) -> Iterator[Any]:
    """Those in its state, and those that tasks wrote, which is all that a `DeltaChannel` leaves."""
    for value in (*saved.checkpoint["channel_values"].values(), *(write[2] for write in saved.pending_writes or ())):
        for item in value if isinstance(value, list | tuple) else (value,):
            if isinstance(item, BaseMessage) or (type(item) is dict and "role" in item):
                yield item


def _identity(message: Any) -> object:
    """What the copies of a message in several checkpoints share. None if it has nothing to do with tools."""
    get = (message if type(message) is dict else vars(message)).get
    if calls := get("tool_calls"):
        return get("id"), *(str(call.get("id")) for call in calls)
    return get("tool_call_id") and (get("id"), get("tool_call_id"), get("name"), get("status"))
