"""Finds `stuck_loop`: calls that repeat and bring nothing new, and runs that used up their steps."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.graph import GraphInfo
from otel_agents._record.notes import AgentCall, Hazard, ModelCallRecord, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord, StepRecord
from otel_agents._values.diff import differ
from otel_agents._values.document import Frozen
from otel_agents.invariants import _calls as calls
from otel_agents.invariants._calls import Doc

#: Twice is a second look or a retry.
_REPEATS = 3
_LONGEST_CYCLE = 24
_MAX_NAMES = 8
# What `create_react_agent` answers, in place of the model's reply, when its steps are about to run out.
_APOLOGY = "Sorry, need more steps to process this request."


class _Move(NamedTuple):
    """One thing that an agent did. Equal moves are repeats."""

    agent: str
    #: Empty for a model's answer.
    tool: str
    given: object
    got: object
    failed: bool = False


@dataclass
class _Stretch:
    """Moves that had been made before, with no new one among them."""

    repeats: Counter[_Move] = field(default_factory=Counter)
    steps: list[int] = field(default_factory=list)

    def add(self, move: _Move, step: int) -> None:
        self.repeats[move] += 1
        self.steps.append(step)


def stuck_loops(record: RunRecord, graph: GraphInfo, has_calls: bool) -> Iterator[Hazard]:
    """Call when the run is over: until then, a repeated call may be polling for a result that will come."""
    ending = _ran_out(record, has_calls)
    if has_calls and record.outcome != semconv.INTERRUPTED:
        for stretch, is_last in islice(_stuck_stretches(record, graph), _MAX_NAMES):
            yield _repetition(stretch, record, ending if is_last else "")
            ending = "" if is_last else ending
        yield from _failures_across_turns(record)
    if ending:
        yield _out_of_steps(record, ending)


def _failures_across_turns(record: RunRecord) -> Iterator[Hazard]:
    """A model that tries once in each turn, or once after each approval, repeats nothing within a run."""
    for call, times, in_this_run in _failures_in_chat(record):
        if times >= _REPEATS > in_this_run:
            agent = calls.agent_of(call)
            message = (
                f"{agent} called {call.name} {times} times in this chat with the same arguments and the same error. "
                "Have the error say what to do next, or limit the calls."
            )
            yield Hazard(semconv.STUCK_LOOP, call.name, (call.node,), record.last_step, "", (agent,), message)


def _failures_in_chat(record: RunRecord) -> Iterator[tuple[ToolCallRecord, int, int]]:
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


def _ran_out(record: RunRecord, has_calls: bool) -> str:
    """The words for how the run used up its steps. Empty if it did not."""
    if record.error and record.error.type.endswith("GraphRecursionError"):
        # If a node raised it, the steps were those of a graph inside that node.
        is_own = not any(node.error and node.error.type == record.error.type for node in record.steps[-1].nodes)
        return "the steps ran out" if is_own else ""
    for node in (node for step in record.steps[-3:] for node in step.attempts) if has_calls else ():
        asked = any(isinstance(call, ModelCallRecord) and calls.asked_by(call) for call in calls.own_calls(node))
        written = (message.get("content") for message in calls.written_messages(node))
        if asked and any(type(text) is str and text == _APOLOGY for text in written):
            return "the steps ran out and a stock apology became the answer"
    return ""


def _stuck_stretches(record: RunRecord, graph: GraphInfo) -> Iterator[tuple[_Stretch, bool]]:
    """Each with whether it lasted to the end of the run. That one comes first."""
    stretches, failures = [_Stretch()], dict[_Move, _Stretch]()
    seen: set[_Move] = set()
    latest: dict[tuple[object, ...], _Move] = {}
    for step, moves in _moves(record, graph):
        is_progress = not seen.issuperset(moves)
        if is_progress and stretches[-1].repeats:
            stretches.append(_Stretch())
        for move in moves:
            latest[move[:3]] = move
            if not is_progress:
                stretches[-1].add(move, step)
            # A call that fails in the same way is stuck whatever is done in between.
            if move.failed and move in seen:
                failures.setdefault(move, _Stretch()).add(move, step)
        seen.update(moves)
    for stretch in (*reversed(stretches), *failures.values()):
        often = [move for move, count in stretch.repeats.items() if count + 1 >= _REPEATS]
        was_waiting = any(move.tool and latest[move[:3]] != move for move in stretch.repeats)
        # One agent that gives one answer several times may be sampling or voting.
        if not was_waiting and (any(move.tool for move in often) or len({move.agent for move in often}) > 1):
            yield stretch, stretch is stretches[-1]


def _moves(record: RunRecord, graph: GraphInfo) -> Iterator[tuple[int, list[_Move]]]:
    """For each round, its step and its moves. Retries and parallel copies of a move count once."""
    rounds = [each for step in record.steps for each in _rounds(step)]
    made = [call for each in rounds for _, call in each]
    ran = {call.name for call in made if isinstance(call, ToolCallRecord)}
    asked = {part.get("name") for call in made if isinstance(call, ModelCallRecord) for part in calls.asked_by(call)}
    unrecorded = (
        _unrecorded_moves(record, graph, [pair for each in rounds for pair in each], ran) if asked - ran else {}
    )
    ran.update(move.tool for moves in unrecorded.values() for move in moves)

    def counts(call: AgentCall) -> bool:
        if id(call) in unrecorded:
            return True
        if isinstance(call, ToolCallRecord):  # a call that the app's own code makes in each round is no sign
            return (call.id is not None or call.name in asked) and call.outcome in (semconv.OK, semconv.ERROR)
        return calls.reply_of(call) is not None and not any(part.get("name") in ran for part in calls.asked_by(call))

    rounds = [kept for each in rounds if (kept := [(node, call) for node, call in each if counts(call)])]
    if len(rounds) < _REPEATS:
        return
    for each, following in zip(rounds, [*rounds[1:], rounds[-1]], strict=True):
        passed_on = all(isinstance(call, ToolCallRecord) and call.goto for _, call in following)
        runners = {node for node, _ in each if node.name in graph.tools}
        # A tool can change the state by returning a Command.
        changed = {node for node in runners if _changed_more_than_chat(node, graph)}
        moves: list[_Move] = []
        for node, call in each:
            if isinstance(call, ToolCallRecord):
                moves.append(_tool_move(call, passed_on, node in changed))
            else:
                moves += unrecorded.get(id(call)) or [_answer(call)]
        yield each[0][0].step, list(dict.fromkeys(moves))


def _unrecorded_moves(
    record: RunRecord, graph: GraphInfo, made: list[tuple[NodeRunRecord, AgentCall]], ran: set[str]
) -> dict[int, list[_Move]]:
    """By the id of the model call: its tool calls that a plain function answered, or that were turned down."""
    steps = {id(call): node.step for node, call in made}
    nodes = (node for step in record.steps for node in step.nodes)
    changes = sorted({node.step for node in nodes if _changed_more_than_chat(node, graph)})
    moves: dict[int, list[_Move]] = {}
    for asker, part, result, reader in _answered(call for _, call in made if isinstance(call, ModelCallRecord)):
        if (name := calls.name_in(part.get("name"))) and name not in ran:
            changed_state = bisect_left(changes, steps[id(asker)]) < bisect_left(changes, steps[id(reader)])
            got = object() if changed_state else _comparable(result.get("response"))
            move = _Move(calls.agent_of(asker), name, _comparable(part.get("arguments")), got)
            moves.setdefault(id(asker), []).append(move)
    return moves


def _answered(made: Iterable[ModelCallRecord]) -> Iterator[tuple[ModelCallRecord, Doc, Doc, ModelCallRecord]]:
    """Each model call, a tool call in its reply, the result, and the later call whose prompt ends with that result."""
    waiting: dict[object, tuple[ModelCallRecord, Doc]] = {}
    for call in made:
        for results in takewhile(bool, map(calls.results_in, reversed(calls.prompt_of(call)))):
            for result in results:
                if asked := waiting.pop(result["id"], None):
                    yield *asked, result, call
        waiting.update((part["id"], (call, part)) for part in calls.asked_by(call) if part.get("id"))


def _rounds(step: StepRecord) -> Iterator[list[tuple[NodeRunRecord, AgentCall]]]:
    """A step's calls are one round, unless one node runs the whole loop. Then each longer prompt begins a round."""
    made = [(node, call) for node in step.attempts for call in calls.calls_under(node)]
    if len(made) > 1 and len(_nodes_of([step])) == 1 and not any(node.subgraphs for node in step.attempts):
        made.sort(key=lambda each: each[1].time)
        start = longest = 0
        for index, (_, call) in enumerate(made):
            if isinstance(call, ModelCallRecord) and len(calls.prompt_of(call)) > longest:
                yield made[start:index]
                start, longest = index, len(calls.prompt_of(call))
        made = made[start:]
    yield made


def _tool_move(call: ToolCallRecord, passed_on: bool, changed_state: bool) -> _Move:
    agent = calls.agent_of(call)
    if call.goto:
        # A newly worded request is no progress if the next agent only passes it on.
        return _Move(agent, call.name, None if passed_on else _comparable(call.arguments), call.goto)
    if call.outcome == semconv.ERROR:
        return _Move(agent, call.name, _comparable(call.arguments), call.error, failed=True)
    return _Move(agent, call.name, _comparable(call.arguments), object() if changed_state else _comparable(call.result))


def _answer(call: ModelCallRecord) -> _Move:
    prompt = calls.prompt_of(call)
    request = next((message for message in reversed(prompt) if message.get("role") == "user"), None)
    given = _comparable([calls.parts_of(prompt[0]), calls.parts_of(request)]) if prompt else object()
    return _Move(calls.agent_of(call), "", given, calls.content_of(calls.reply_of(call) or []) or object())


def _comparable(doc: Frozen) -> object:
    """A value that cannot be compared is taken to be new."""
    return calls.fingerprint(doc) or (doc if type(doc) is str else object())


def _changed_more_than_chat(node: NodeRunRecord, graph: GraphInfo) -> bool:
    states = node.task.states
    for key in set(node.written_keys) - graph.message_keys:
        after = states.doc(key, node.step)
        is_chat = type(after) is list and calls.messages_in(after[-1:])
        if not is_chat and differ(states.doc(key, node.step - 1), after):
            return True
    return False


def _repetition(stretch: _Stretch, record: RunRecord, ending: str) -> Hazard:
    moves, times = list(stretch.repeats), max(stretch.repeats.values()) + 1
    agents = tuple(dict.fromkeys(move.agent for move in moves))
    tools = list(dict.fromkeys(move.tool for move in moves if move.tool))
    # The step before the first repeat asked for it, unless the whole loop is within one step.
    first, last = stretch.steps[0], stretch.steps[-1]
    steps = [step for step in record.steps if first - (first < last) <= step.number <= last]
    nodes = tuple(dict.fromkeys(node.name for node in _nodes_of(steps)))
    until = f", until {ending}" if ending else ""
    if len(agents) > 1:
        message = (
            f"The work went round {_arrows(agents)} {times} times with nothing new{until}. "
            "Say in the prompts who finishes the job, or limit the rounds."
        )
    else:
        got = "error" if all(move.failed for move in moves) else "result"
        # Middleware adds nodes such as "Limit.before_model", which would bury the cycle.
        lap = [name for name in nodes if not name.endswith((".before_model", ".after_model"))] or [*nodes]
        start = lap.index("model") if "model" in lap else 0
        cycle = f", going round {_arrows(lap[start:] + lap[:start])}" if first < last else ""
        message = (
            f"{agents[0]} called {' and '.join(tools[:_MAX_NAMES])} {times} times with the same arguments and the "
            f"same {got}{cycle}{until}. Have the {got} say what to do next, or limit the calls."
        )
    return Hazard(semconv.STUCK_LOOP, min(tools or agents), nodes, record.last_step, "", agents, message)


def _out_of_steps(record: RunRecord, ending: str) -> Hazard:
    lap, who = _last_lap(record.steps[-2 * _LONGEST_CYCLE :]), calls.runner_of(record)
    attempts = _nodes_of(lap or record.steps[-1:])
    nodes = tuple(dict.fromkeys(node.name for node in attempts))
    agents = tuple(dict.fromkeys(map(calls.agent_of, attempts)))
    if lap:
        made = (call for node in attempts for call in calls.own_calls(node) if isinstance(call, ToolCallRecord))
        tools = " and ".join(list(dict.fromkeys(call.name for call in made))[:_MAX_NAMES])
        message = (
            f"{who} went round {_arrows(list(map(_label, lap)))}{f', calling {tools},' if tools else ''} until "
            f"{ending}. Give the cycle a way out, or raise recursion_limit if it was making progress."
        )
    else:
        message = f"{who} had got as far as {_label(record.steps[-1])} when {ending}. Raise recursion_limit."
    return Hazard(semconv.STUCK_LOOP, min(nodes, default=record.title), nodes, record.last_step, "", agents, message)


def _last_lap(steps: list[StepRecord]) -> list[StepRecord]:
    """The shortest lap that ran twice at the end, or else the steps since the last one's nodes ran before."""
    labels, sizes = list(map(_label, steps)), range(1, len(steps))
    twice = (size for size in sizes if labels[-size:] == labels[-2 * size : -size])
    size = next(twice, 0) or next((size for size in sizes if labels[-1 - size] == labels[-1]), 0)
    lap = steps[len(steps) - size :]
    # It is told from the same node, wherever the limit fell.
    first = min(range(size), key=lambda index: _label(lap[index]), default=0)
    return lap[first:] + lap[:first]


def _nodes_of(steps: list[StepRecord]) -> list[NodeRunRecord]:
    return [node for step in steps for node in step.nodes if node.task.kind != semconv.TASK_CALL]


def _label(step: StepRecord) -> str:
    return " + ".join(sorted({node.name for node in _nodes_of([step])}))


def _arrows(names: Sequence[str]) -> str:
    return " → ".join([*names[:_MAX_NAMES], *["…"] * (len(names) > _MAX_NAMES), names[0]])
