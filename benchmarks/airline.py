"""Tries the rules in airline_rules.py on tau-bench's recorded conversations, as docs/trying-gates.md describes.

    python benchmarks/airline.py RUNS.json [--store FOLDER] [--stops]

RUNS.json is a list of conversations, each with its `task_id`, `trial`, `reward` and messages in `traj`.
It exits with 1 if a live verdict differs from the stored one.
"""

import argparse
import dataclasses
import json
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from overhead import table
from pydantic import Field

import otel_agents
from otel_agents._model.run import unwrap
from otel_agents._record.call_log import calls_made_in
from otel_agents._record.notes import ToolCallRecord
from otel_agents._record.run import RunRecord
from otel_agents.invariants import Invariant
from otel_agents.invariants._call_judge import judge_stored_calls
from otel_agents.invariants._loader import load_invariants

RULES = str(Path(__file__).with_name("airline_rules.py"))

Conversation = dict[str, Any]
#: By thread, the call's place among the thread's tool calls, and rule. The provider reuses its call ids.
Verdicts = dict[tuple[str, int, str], str]


class Recording(BaseChatModel):
    """Gives one conversation's replies and tool results, in their order."""

    replies: deque[AIMessage] = Field(default_factory=deque)
    results: deque[str] = Field(default_factory=deque)

    @property
    def _llm_type(self) -> str:
        return "recording"

    def bind_tools(self, tools: Any, **options: Any) -> "Recording":
        return self

    def _generate(self, *arguments: Any, **options: Any) -> ChatResult:
        # Some conversations end with a tool's result.
        reply = self.replies.popleft() if self.replies else AIMessage("The recording ends here.")
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def tool(self, name: str) -> StructuredTool:
        schema = {"type": "object", "properties": {}}
        return StructuredTool(name=name, description=name, args_schema=schema, func=lambda **_: self.results.popleft())


def calls_in(conversation: Conversation) -> list[dict[str, str]]:
    return [call["function"] for message in conversation["traj"] for call in message.get("tool_calls") or ()]


def play(threads: dict[str, Conversation], store: Path, rules: Sequence[Invariant]) -> None:
    """Each conversation is a thread, and each message of the customer's that was answered is a run."""
    otel_agents.instrument(store=store, invariants=rules, strict=True)
    model, saver = Recording(), InMemorySaver()
    names = sorted({call["name"] for each in threads.values() for call in calls_in(each)})
    agent = create_agent(model, [model.tool(name) for name in names], name="airline", checkpointer=saver)
    for thread, conversation in threads.items():
        chat = convert_to_messages(conversation["traj"])
        model.replies.extend(message for message in chat if isinstance(message, AIMessage))
        model.results.extend(message.text for message in chat if message.type == "tool")
        for message in chat:
            if message.type == "human" and model.replies:
                agent.invoke({"messages": [message]}, {"configurable": {"thread_id": thread}, "recursion_limit": 500})
        assert not model.replies and not model.results, f"{thread} did not play as it was recorded"
        saver.delete_thread(thread)
        otel_agents.flush()
    otel_agents.uninstrument()


def stored_threads(threads: dict[str, Conversation], store: Path) -> Iterator[tuple[str, list[RunRecord], list[Any]]]:
    """Each thread with its runs and its tool calls, oldest first."""
    for thread, conversation in threads.items():
        records = [unwrap(run).record for run in reversed(otel_agents.load_runs(source=store, thread=thread))]
        made = (placed.call for record in records for placed in calls_made_in(record))
        calls = [call for call in made if isinstance(call, ToolCallRecord)]
        assert [call.name for call in calls] == [call["name"] for call in calls_in(conversation)], thread
        yield thread, records, calls


def judged_later(threads: dict[str, Conversation], store: Path, *rule_sets: Sequence[Invariant]) -> list[Verdicts]:
    """What `otel-agents check` says of each call, for each set of rules."""
    found: list[Verdicts] = [{} for _ in rule_sets]
    for thread, records, calls in stored_threads(threads, store):
        places = {id(call): at for at, call in enumerate(calls)}
        for verdicts, rules in zip(found, rule_sets, strict=True):
            for each in (each for record in records for each in judge_stored_calls(record, rules)):
                verdicts[thread, places[id(each.call)], each.rule.name] = each.verdict.verdict
    return found


def judged_live(threads: dict[str, Conversation], store: Path) -> Verdicts:
    """The verdicts that were written on each call's span as it ran."""
    return {
        (thread, at, rule): verdict
        for thread, _, calls in stored_threads(threads, store)
        for at, call in enumerate(calls)
        for rule, verdict in call.verdicts
    }


def differences(one: Verdicts, other: Verdicts) -> list[tuple[str, int, str]]:
    return sorted(key for key in one.keys() | other.keys() if one.get(key) != other.get(key))


def row(name: str, verdicts: Verdicts, passed: set[str]) -> list[str]:
    calls = {kind: {key[:2] for key, verdict in verdicts.items() if verdict == kind} for kind in set(verdicts.values())}
    stopped = calls.get("violated", set())
    outcomes = Counter(thread in passed for thread in {thread for thread, _ in stopped})
    undecided = calls.get("unknown", set()) | calls.get("error", set())
    counts = len({key[:2] for key in verdicts}), len(stopped), outcomes[True], outcomes[False], len(undecided)
    return [name, *map(str, counts)]


def main(runs: Path, store: Path, live_store: Path, *, list_stops: bool) -> int:
    threads = {f"task-{each['task_id']}-trial-{each['trial']}": each for each in json.loads(runs.read_bytes())}
    passed = {thread for thread, each in threads.items() if each["reward"] == 1}
    rules = load_invariants([RULES])
    play(threads, store, [])
    stored, enforced = judged_later(threads, store, rules, [dataclasses.replace(each, enforce=True) for each in rules])
    calls = sum(len(calls_in(each)) for each in threads.values())
    print(f"{len(threads)} conversations, of which {len(passed)} passed, with {calls} tool calls.\n")
    rows = [row(rule.name, {key: it for key, it in stored.items() if key[2] == rule.name}, passed) for rule in rules]
    header = ["Rule", "Calls judged", "Calls stopped", "Passed conversations", "Failed conversations", "Undecided"]
    table(header, [*rows, row("any", stored, passed)])
    for (thread, at, rule), verdict in stored.items() if list_stops else ():
        if verdict != "held":
            call = calls_in(threads[thread])[at]
            print("passed" if thread in passed else "failed", thread, f"call {at}", rule, verdict, call["name"])
    print(f"With enforce=True, {len(differences(stored, enforced))} of the stored verdicts change.")
    play(threads, live_store, rules)
    live = judged_live(threads, live_store)
    unlike = differences(stored, live)
    print(f"Of {len(live)} live verdicts, {len(unlike)} differ from the stored ones.", *unlike, sep="\n")
    return 1 if unlike else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--store", type=Path, help="a new folder in which to keep the runs that had no rules")
    parser.add_argument("--stops", action="store_true", help="list each call that would have been stopped")
    given = parser.parse_args()
    if given.store and given.store.exists():
        parser.error(f"{given.store} exists already, and its runs would be counted too")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(given.runs, given.store or Path(scratch, "plain"), Path(scratch, "live"), list_stops=given.stops))
