"""Works out what a node chose from what it did: its model's tool calls, a structured output, or its route."""

import json
import re
from collections.abc import Iterator
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.graph import GraphInfo
from otel_agents._record.notes import DecisionRecord, InferredDecision, ModelCallRecord, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, StepRecord
from otel_agents._values.document import MISSING, Frozen, is_message

ANSWER, END = "answer", "__end__"
# The usual names of a structured output's fields, the likeliest first.
_CHOICES = (
    *("choice", "decision", "next", "next_agent", "next_node", "next_step", "route", "goto", "destination", "action"),
    *("verdict", "signal", "intent", "category", "classification", "label", "grade", "binary_score", "agent"),
)
_REASONS = ("reason", "reasoning", "rationale", "explanation", "justification")
# A choice is sent even where message text is not. So it must look like a name, and not like prose or an address.
_LABEL = re.compile(r"[A-Za-z_][\w/-]{0,63}", re.ASCII)
_PREBUILT_MODEL_NODES = ("model", "agent", "generate_structured_response")
_MAX_PER_NODE = 64


def infer_decisions(step: StepRecord, graph: GraphInfo) -> None:
    """Adds them to the notes of each attempt that declared none. Call once the routes and hazards are known."""
    for node in step.attempts:
        if node.notes:
            infer_from_notes(node, step, graph)
        elif node.next != graph.plain_next.get(node.task.node):
            node.notes += _routes(node, step, graph)


def infer_from_notes(node: NodeRunRecord, step: StepRecord, graph: GraphInfo) -> None:
    """For one attempt. A @task needs this as it ends, since its span does not wait for the end of its step."""
    has_one = any(type(note) in (DecisionRecord, InferredDecision) for note in node.notes)
    if node.outcome != semconv.RESTORED and not has_one:
        node.notes += _of_node_with_notes(node, step, graph)[:_MAX_PER_NODE]


def _of_node_with_notes(node: NodeRunRecord, step: StepRecord, graph: GraphInfo) -> list[InferredDecision]:
    # A reply that broke off does not show what the model would have chosen.
    calls = [note for note in node.notes if isinstance(note, ModelCallRecord) and note.outcome == semconv.OK]
    routes = _routes(node, step, graph)
    if not calls:
        return routes
    replied = [call for call in calls if call.replies is not MISSING and call.replies and not call.wrapped]
    found = [(call, *each) for call in replied for each in _of_reply(call, node, graph)]
    chosen = [decision for _, decision, is_choice in found if is_choice]
    # Only a node's last answer counts, and outside an agent's loop its route says more.
    answers = [last for call, last, is_choice in found[-1:] if not (is_choice or _is_side_call(call, node, graph))]
    if chosen or (answers and _asks_for_tools(node.name, graph)):
        return chosen + answers
    return [answer for answer in answers if not routes or "attributes" in answer.values] + routes


def _is_side_call(call: ModelCallRecord, node: NodeRunRecord, graph: GraphInfo) -> bool:
    """Whether a tool or a middleware made it for its own ends, such as a summary, so that it is no agent's answer."""
    if graph.loop.prebuilt:
        return node.name not in _PREBUILT_MODEL_NODES
    tools = (note for note in node.notes if isinstance(note, ToolCallRecord))
    return node.name in graph.tools or any(tool.time <= call.time and call.end_time <= tool.end_time for tool in tools)


def _asks_for_tools(name: str, graph: GraphInfo) -> bool:
    return name in graph.loop.nodes or not graph.loop.tool_nodes.isdisjoint(graph.branches.get(name, ()))


def _routes(node: NodeRunRecord, step: StepRecord, graph: GraphInfo) -> list[InferredDecision]:
    name = node.task.node
    if graph.edges is None or node.outcome != semconv.OK or node.task.kind == semconv.TASK_CALL:
        return []
    if graph.loop.prebuilt and not _left_the_loop(node):
        return []
    plain, options = graph.edges.get(name, ()), graph.branches.get(name)
    chosen = [target for target in node.next if target not in plain]
    if not chosen:
        # Going nowhere new means the end only if the node cannot have picked a plain edge's target, or a wrong name.
        may_end = options is not None and (END in options or not options)
        is_unclear = any(target != END and (not options or target in options) for target in plain)
        is_wrong = any(each.kind == semconv.UNKNOWN_TARGET and name in each.nodes for each in step.hazards or ())
        chosen = [END] if may_end and not (is_unclear or is_wrong) else []
    # A handoff goes to the parent graph, whose options are not this node's.
    rejected = [option for option in options if option not in chosen] if options and not graph.loop.prebuilt else ()
    more: dict[str, Frozen] = {"rejected": rejected} if rejected else {}
    head = name, node.task.step, node.end_time, None
    return [InferredDecision(*head, {"choice": it, **more}, semconv.ORIGIN_ROUTE, agent=node.agent) for it in chosen]


def _left_the_loop(node: NodeRunRecord) -> bool:
    """Whether a tool or middleware picked the way. The loop's own edges only carry out what the model chose."""
    return "jump_to" in node.written_keys or any(isinstance(note, ToolCallRecord) and note.goto for note in node.notes)


def _of_reply(call: ModelCallRecord, node: NodeRunRecord, graph: GraphInfo) -> Iterator[tuple[InferredDecision, bool]]:
    """Each comes with whether the model picked something: a tool, or the value of a choice field."""
    origin = semconv.ORIGIN_MODEL

    def decided(choice: Any, rejected: list[Any], reason: str, arguments: Frozen = None) -> InferredDecision:
        given = {"rejected": rejected, "reason": reason, "attributes": arguments}
        values = {"choice": choice, **{name: value for name, value in given.items() if value}}
        return InferredDecision(node.name, node.step, call.end_time, None, values, origin, agent=node.agent)

    parts = call.replies[0].get("parts") or ()
    said = "".join(str(part.get("content")) for part in parts if part.get("type") == "text")
    words = said or "".join(str(part.get("content")) for part in parts if part.get("type") == "reasoning")
    asked = [part for part in parts if part.get("type") in ("tool_call", "function_call")]
    offered = _offered(call, node, graph, evident=bool(asked))
    rejected = [name for name in offered if all(name != part.get("name") for part in asked)]
    named = [(part["name"], part.get("arguments")) for part in asked if part.get("name")]
    outputs = named if asked else [(ANSWER, None)]
    for name, arguments in outputs:
        decision = decided(name, rejected, words, arguments)
        fields = (arguments if _is_output(name, call, node, graph) else None) if asked else _json_object(said, call)
        if type(fields) is dict:
            if not asked:
                decision = decided(name, rejected, "", fields)
            _read_fields(decision, fields, _schema(name, call))
        yield decision, bool(decision.choice_field or (asked and fields is None))


def _offered(call: ModelCallRecord, node: NodeRunRecord, graph: GraphInfo, *, evident: bool) -> list[str]:
    """A model can hold its tools where we do not see them. If it calls one, those that it can reach were on offer."""
    if call.tools is not MISSING:
        return [tool["name"] for tool in call.tools]
    ways = graph.tools if graph.loop.prebuilt else graph.branches.get(node.name, ())
    return sorted({tool for name in ways for tool in graph.tools.get(name, ())}) if evident else []


def _is_output(name: Any, call: ModelCallRecord, node: NodeRunRecord, graph: GraphInfo) -> bool:
    """Whether a tool call is only how the model hands over a structured output, so that no tool will run."""
    ran = any(isinstance(note, ToolCallRecord) and note.name == name for note in node.notes)
    if ran or any(name in tools for tools in graph.tools.values()):
        return False
    is_class = str(name)[:1].isupper() and call.tools is MISSING and not _asks_for_tools(node.name, graph)
    if is_class or _by_function_calling(call.output_format):
        return True
    # An agent answers the call of its output's schema by itself, in the same write.
    written = (doc for key, docs in node.write_values if key == "messages" and type(docs) is list for doc in docs)
    return "structured_response" in node.written_keys and any(
        is_message(doc) and doc.get("type") == "tool" and doc.get("name") == name for doc in written
    )


def _by_function_calling(output_format: Frozen) -> bool:
    """With any other method the output is the reply's text, and a tool call beside it is a real one."""
    options = output_format.get("kwargs") if type(output_format) is dict else None
    return type(options) is dict and not str(options.get("method")).startswith("json")


def _json_object(text: str, call: ModelCallRecord) -> Any:
    try:
        return json.loads(text) if call.output_format else None
    except (ValueError, RecursionError):
        return None


def _schema(name: Any, call: ModelCallRecord) -> dict[str, Any]:
    """The JSON Schema of each field of the output, if the request holds it."""
    doc = next((tool for tool in (() if call.tools is MISSING else call.tools) if tool["name"] == name), None)
    doc = doc or call.output_format
    while type(doc) is dict and "properties" not in doc:
        doc = next((doc[key] for key in ("json_schema", "schema", "function", "parameters") if key in doc), None)
    return doc["properties"] if type(doc) is dict and type(doc["properties"]) is dict else {}


def _read_fields(decision: InferredDecision, fields: dict[str, Any], schema: dict[str, Any]) -> None:
    options = {name: it["enum"] for name, it in schema.items() if type(it) is dict and type(it.get("enum")) is list}
    for name in (*_CHOICES, *(options if len(options) == 1 else ())):
        value = fields.get(name)
        is_label = type(value) is str and _LABEL.fullmatch(value)
        if is_label or type(value) is bool or (type(value) in (str, int) and value in options.get(name, ())):
            decision.choice_field, decision.values["choice"] = name, value
            decision.values.pop("rejected", None)
            if others := [option for option in options.get(name, ()) if option != value]:
                decision.values["rejected"] = others
            break
    if reason := next((fields[name] for name in _REASONS if type(fields.get(name)) is str), None):
        decision.values["reason"] = reason
    confidence = fields.get("confidence")
    if isinstance(confidence, int | float) and type(confidence) is not bool and 0 <= confidence <= 1:
        decision.confidence = float(confidence)
