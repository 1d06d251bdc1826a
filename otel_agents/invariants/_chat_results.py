"""Reads tool calls and their results from prompts, which also show the calls that a run has no record of."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile

from otel_agents import _semconv as semconv
from otel_agents._record.notes import ModelCallRecord, ToolCallRecord
from otel_agents._record.run import RunRecord
from otel_agents.invariants import _calls as calls
from otel_agents.invariants._calls import Doc


def answered(made: Iterable[ModelCallRecord]) -> Iterator[tuple[ModelCallRecord, Doc, Doc, ModelCallRecord]]:
    """Each model call, a tool call in its reply, the result, and the later call whose prompt ends with that result."""
    waiting: dict[object, tuple[ModelCallRecord, Doc]] = {}
    for call in made:
        for results in takewhile(bool, map(calls.results_in, reversed(calls.prompt_of(call)))):
            for result in results:
                if asked := waiting.pop(result["id"], None):
                    yield *asked, result, call
        waiting.update((part["id"], (call, part)) for part in calls.asked_by(call) if part.get("id"))


def failures_in_chat(record: RunRecord) -> Iterator[tuple[ToolCallRecord, int, int]]:
    """Each failed call of the run, and how often in a row it got that answer: in the whole chat, and in this run."""
    made = [call for step in record.steps for node in step.attempts for call in calls.own_calls(node)]
    tools = [call for call in made if isinstance(call, ToolCallRecord)]
    if all(call.outcome != semconv.ERROR for call in tools):
        return
    latest = {(call.name, call.id): call for call in tools}
    prompts = (calls.prompt_of(call) for call in reversed(made) if isinstance(call, ModelCallRecord))
    for (name, arguments), results in _results_by_call(next(filter(None, prompts), [])).items():
        call = latest.get((name, results[-1]["id"]))
        if call and call.outcome == semconv.ERROR and not call.refused and arguments is not None:
            errors = [calls.fingerprint(result.get("response")) for result in reversed(results)]
            times = next((at for at, error in enumerate(errors) if error is None or error != errors[0]), len(errors))
            yield call, times, sum((name, result["id"]) in latest for result in results[len(results) - times :])


def _results_by_call(prompt: list[Doc]) -> dict[tuple[str, int | None], list[Doc]]:
    """By tool and arguments. Copies of a call in one reply count once."""
    found: dict[tuple[str, int | None], list[Doc]] = defaultdict(list)
    asked: dict[object, tuple[str, int | None]] = {}
    for message in prompt:
        if message.get("role") == "assistant":
            parts = (part for part in calls.parts_of(message) if part.get("type") == "tool_call")
            ids = {(str(part.get("name")), calls.fingerprint(part.get("arguments"))): part.get("id") for part in parts}
            asked = {id: request for request, id in ids.items()}
        for result in calls.results_in(message):
            if request := asked.pop(result["id"], None):
                found[request].append(result)
    return found
