"""Every span, attribute, event and metric name. Dashboards, alerts and stored traces depend on them."""

from typing import Final

SCOPE: Final = "otel_agents"
SCHEMA_VERSION: Final = 1
#: A reader opens each of them to rebuild a state.
MAX_RUNS_BETWEEN_STATES: Final = 50

# Span names are "{prefix} {subject}".
SPAN_RUN: Final = "invoke_workflow"
SPAN_NODE: Final = "node"
SPAN_REDUCE: Final = "reduce"
SPAN_INVARIANT: Final = "invariant"
SPAN_OVERFLOW: Final = "events"

KIND: Final = "otel_agents.kind"
KIND_RUN: Final = "run"
KIND_NODE: Final = "node"
KIND_REDUCER: Final = "reducer"
KIND_INVARIANT: Final = "invariant"
KIND_OVERFLOW: Final = "overflow"

OUTCOME: Final = "otel_agents.outcome"
OK: Final = "ok"
ERROR: Final = "error"
INTERRUPTED: Final = "interrupted"
CANCELLED: Final = "cancelled"
CACHED: Final = "cached"
RESTORED: Final = "restored"

# Run spans
OPERATION_NAME: Final = "gen_ai.operation.name"
WORKFLOW_NAME: Final = "gen_ai.workflow.name"
CONVERSATION_ID: Final = "gen_ai.conversation.id"
SCHEMA: Final = "otel_agents.schema"
TRAJECTORY: Final = "otel_agents.trajectory"
VIOLATED: Final = "otel_agents.violated"
VIOLATIONS: Final = "otel_agents.violations"
CAUGHT: Final = "otel_agents.caught"
CAUGHT_VERDICTS: Final = "otel_agents.caught.verdicts"
HELD_RULES: Final = "otel_agents.held"
HAZARDS: Final = "otel_agents.hazards"
HAS_HAZARDS: Final = "otel_agents.has_hazards"
#: "hazard:KIND:PLACE" for each hazard, and "error:TYPE:PLACE" or "violation:RULE:" for what raised out of it.
CAUSES: Final = "otel_agents.causes"
GRAPH_NODES: Final = "otel_agents.graph.nodes"
GRAPH_REDUCERS: Final = "otel_agents.graph.reducers"
GRAPH_DYNAMIC: Final = "otel_agents.graph.dynamic"
GRAPH_ENTRYPOINT: Final = "otel_agents.graph.entrypoint"
CHECKPOINT_START: Final = "otel_agents.checkpoint.start_id"
CHECKPOINT_END: Final = "otel_agents.checkpoint.end_id"
CHECKPOINT_PARENT: Final = "otel_agents.checkpoint.parent_id"
CHECKPOINT_START_ANSWERS: Final = "otel_agents.checkpoint.start_answers"
CHECKPOINT_END_ANSWERS: Final = "otel_agents.checkpoint.end_answers"
BASE_RUN: Final = "otel_agents.state.base_run"
CHECKPOINT_NS: Final = "otel_agents.checkpoint.ns"
RESUMED: Final = "otel_agents.resumed"
CALLER: Final = "otel_agents.caller.span_id"
DETACHED: Final = "otel_agents.detached"
UNCOMMITTED_STEP: Final = "otel_agents.uncommitted_step"
SPAN_COUNT: Final = "otel_agents.span_count"
EVENT_FIELDS: Final = "otel_agents.event_fields"
TEXT_LENGTH: Final = "otel_agents.text_length"
INCOMPLETE: Final = "otel_agents.incomplete"
CAPTURE: Final = "otel_agents.capture"
MESSAGE_TEXT: Final = "otel_agents.capture.message_text"
AGENT_NAME: Final = "gen_ai.agent.name"
RUN_NAME: Final = "otel_agents.run_name"
SERVER_ID: Final = "otel_agents.graph.server_id"
TAGS: Final = "otel_agents.tags"
USER_ID: Final = "user.id"
SESSION_ID: Final = "session.id"
#: A prefix: a dot and each key that the setting `metadata_keys` names follow it.
METADATA: Final = "otel_agents.metadata"
# What Langfuse, Phoenix and LangSmith display for a run or a node
DISPLAY_INPUT: Final = "input.value"
DISPLAY_OUTPUT: Final = "output.value"

# Node spans
NODE: Final = "otel_agents.node"
STEP: Final = "otel_agents.step"
TASK_ID: Final = "otel_agents.task.id"
TASK_INDEX: Final = "otel_agents.task.index"
TASK_KIND: Final = "otel_agents.task.kind"
CALLS_LOST: Final = "otel_agents.task.calls_lost"
SHARED_KEYS: Final = "otel_agents.task.shared_keys"
UNPLACED_MODEL_CALL: Final = "otel_agents.task.unplaced_model_call"
NOTES_LOST: Final = "otel_agents.task.notes_lost"
TASK_SEND: Final = "send"
TASK_CALL: Final = "call"
TASK_HANDLER: Final = "error_handler"
ATTEMPT: Final = "otel_agents.attempt"
WRITES: Final = "otel_agents.writes"
NEXT: Final = "otel_agents.next"
DECISION_CHOICE: Final = "otel_agents.decision.choice"
DECISION_REASON: Final = "otel_agents.decision.reason"
DECISION_REJECTED: Final = "otel_agents.decision.rejected"
DECISION_CONFIDENCE: Final = "otel_agents.decision.confidence"
DECISION_ATTRIBUTES: Final = "otel_agents.decision.attributes"
DECISION_ORIGIN: Final = "otel_agents.decision.origin"
ORIGIN_DECLARED: Final = "declared"
ORIGIN_MODEL: Final = "model"
ORIGIN_ROUTE: Final = "route"
ERROR_TYPE: Final = "error.type"

# Reducer spans
KEY: Final = "otel_agents.key"
REDUCER: Final = "otel_agents.reducer"
WRITERS: Final = "otel_agents.writers"
WRITER_INDEXES: Final = "otel_agents.writer_indexes"
OVERWRITTEN: Final = "otel_agents.overwritten"
OVERWRITTEN_INDEXES: Final = "otel_agents.overwritten_indexes"

# Invariant spans
INVARIANT_NAME: Final = "otel_agents.invariant.name"
INVARIANT_VERDICT: Final = "otel_agents.invariant.verdict"
INVARIANT_SEVERITY: Final = "otel_agents.invariant.severity"
INVARIANT_MESSAGE: Final = "otel_agents.invariant.message"
INVARIANT_NODES: Final = "otel_agents.invariant.nodes"
INVARIANT_READS: Final = "otel_agents.invariant.reads"
INVARIANT_ENFORCED: Final = "otel_agents.invariant.enforced"
INVARIANT_ACTION: Final = "otel_agents.invariant.action"
INVARIANT_CALL: Final = "otel_agents.invariant.call"
INVARIANT_CALL_ID: Final = "otel_agents.invariant.call_id"
INVARIANT_WAIVER: Final = "otel_agents.invariant.waiver"
# What a gate did about a verdict
ACTION_RAISED: Final = "raised"
ACTION_DENIED: Final = "denied"
ACTION_ASKED: Final = "asked"
ACTION_APPROVED: Final = "approved"
ACTION_REJECTED: Final = "rejected"
ACTION_WAIVED: Final = "waived"
VERDICT_HELD: Final = "held"
VERDICT_VIOLATED: Final = "violated"
VERDICT_UNKNOWN: Final = "unknown"
VERDICT_ERROR: Final = "error"

# Model, tool and retriever spans, by the GenAI conventions
KIND_MODEL: Final = "model"
KIND_TOOL: Final = "tool"
KIND_RETRIEVAL: Final = "retrieval"
KIND_EMBEDDINGS: Final = "embeddings"
KIND_STORE: Final = "store"
SPAN_EMBEDDINGS: Final = "embeddings"
SPAN_STORE: Final = "store"
SPAN_CHAT: Final = "chat"
SPAN_TOOL: Final = "execute_tool"
SPAN_RETRIEVAL: Final = "retrieval"
PROVIDER_NAME: Final = "gen_ai.provider.name"
REQUEST_MODEL: Final = "gen_ai.request.model"
REQUEST_TEMPERATURE: Final = "gen_ai.request.temperature"
REQUEST_MAX_TOKENS: Final = "gen_ai.request.max_tokens"
RESPONSE_MODEL: Final = "gen_ai.response.model"
SERVER_ADDRESS: Final = "server.address"
RESPONSE_ID: Final = "gen_ai.response.id"
FINISH_REASONS: Final = "gen_ai.response.finish_reasons"
INPUT_MESSAGES: Final = "gen_ai.input.messages"
OUTPUT_MESSAGES: Final = "gen_ai.output.messages"
TOOL_DEFINITIONS: Final = "gen_ai.tool.definitions"
TIME_TO_FIRST_CHUNK: Final = "gen_ai.response.time_to_first_chunk"
# In the local store, these replace long input messages and tool definitions, so that a run holds each item once.
SHARED_MESSAGES: Final = "otel_agents.shared.messages"
SHARED_TOOLS: Final = "otel_agents.shared.tools"
INPUT_TOKENS: Final = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS: Final = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS: Final = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS: Final = "gen_ai.usage.cache_write.input_tokens"
REASONING_TOKENS: Final = "gen_ai.usage.reasoning.output_tokens"
TOOL_NAME: Final = "gen_ai.tool.name"
TOOL_CALL_ID: Final = "gen_ai.tool.call.id"
TOOL_ARGUMENTS: Final = "gen_ai.tool.call.arguments"
TOOL_RESULT: Final = "gen_ai.tool.call.result"
CALL_REFUSED: Final = "otel_agents.call.refused"
#: "rule=verdict" for each rule that judged the call.
CALL_VERDICTS: Final = "otel_agents.call.verdicts"
CALL_HANDED_ON: Final = "otel_agents.call.handed_on"
CALL_CACHED: Final = "otel_agents.call.cached"
CALL_WRAPPER: Final = "otel_agents.call.wrapper"
CALL_ARGUMENTS: Final = "otel_agents.call.arguments"
CALL_RESULT: Final = "otel_agents.call.result"
#: JSON: what a playback needs of the request and the answer, beyond what the other attributes hold.
CALL_DETAILS: Final = "otel_agents.call.details"
#: On a call that holds other calls or runs, its number in its node. On those, that number.
CALL_NUMBER: Final = "otel_agents.call.number"
CALL_INSIDE: Final = "otel_agents.call.inside"
STORE_OPERATION: Final = "otel_agents.store.operation"
EMBEDDING_DIMENSIONS: Final = "gen_ai.embeddings.dimension.count"
DATA_SOURCE_ID: Final = "gen_ai.data_source.id"
RETRIEVAL_DOCUMENTS: Final = "gen_ai.retrieval.documents"
RETRIEVAL_QUERY: Final = "gen_ai.retrieval.query.text"
# Totals on node and run spans. They have names of our own, so that summing the calls counts nothing twice.
TOTAL_INPUT_TOKENS: Final = "otel_agents.usage.input_tokens"
TOTAL_OUTPUT_TOKENS: Final = "otel_agents.usage.output_tokens"
#: US dollars, on model, node and run spans. Absent if a price is not known.
COST: Final = "otel_agents.usage.cost"

# The span of an `update_state`
KIND_UPDATE: Final = "update"
SPAN_UPDATE: Final = "update_state"
AS_NODE: Final = "otel_agents.update.as_node"

# The span of a run that is still going
KIND_PROGRESS: Final = "progress"
SPAN_PROGRESS: Final = "progress"
PROGRESS_PLACE: Final = "otel_agents.progress.place"
#: Nanoseconds since the epoch: when anything last began or ended at that place.
PROGRESS_SINCE: Final = "otel_agents.progress.since"
#: Seconds within which the next such span follows, if the run goes on.
PROGRESS_INTERVAL: Final = "otel_agents.progress.interval"
PROGRESS_PROCESS: Final = "otel_agents.progress.process"
PROGRESS_STUCK: Final = "otel_agents.progress.stuck"

# Events
EVENT_DIFF: Final = "otel_agents.state.diff"
#: In the place of a run's opening diff. With that name, an earlier release would take it for the whole state.
EVENT_CHANGES: Final = "otel_agents.state.changes"
EVENT_WRITE: Final = "otel_agents.state.write"
EVENT_DEFAULTS: Final = "otel_agents.state.defaults"
EVENT_INPUT: Final = "otel_agents.input"
EVENT_OUTPUT: Final = "otel_agents.output"
EVENT_CONTEXT: Final = "otel_agents.context"
EVENT_COMMAND: Final = "otel_agents.command"
EVENT_ENTRY: Final = "otel_agents.entry"
EVENT_PENDING: Final = "otel_agents.pending"
EVENT_INTERRUPT: Final = "otel_agents.interrupt"
EVENT_DECISION: Final = "otel_agents.decision"
EVENT_INFERRED_DECISION: Final = "otel_agents.inferred_decision"
EVENT_TOOL_CHOICE: Final = "otel_agents.tool_choice"
EVENT_OBSERVATION: Final = "otel_agents.observation"
EVENT_SOURCE: Final = "otel_agents.source"
EVENT_HAZARD: Final = "otel_agents.hazard"
EVENT_CALL: Final = "otel_agents.call"
EVENT_FAULT: Final = "otel_agents.fault"
EVENT_OPEN_SPAN: Final = "otel_agents.open_span"
EVENT_EXCEPTION: Final = "exception"

# Event attributes
AGENT_AND_TOOL: Final = "otel_agents.agent_and_tool"
PATCH: Final = "otel_agents.patch"
VALUE: Final = "otel_agents.value"
NODES: Final = "otel_agents.nodes"
END_TIME: Final = "otel_agents.end_time"
SPAN_ID: Final = "otel_agents.span_id"
OBSERVATION_NAME: Final = "otel_agents.observation.name"
OBSERVATION_AS_OF: Final = "otel_agents.observation.as_of"
SOURCE_ID: Final = "otel_agents.source.id"
SOURCE_REJECTED: Final = "otel_agents.source.rejected"
FAULT_KIND: Final = "otel_agents.fault.kind"
FAULT_DETAIL: Final = "otel_agents.fault.detail"
EXCEPTION_TYPE: Final = "exception.type"
EXCEPTION_MESSAGE: Final = "exception.message"
EXCEPTION_STACKTRACE: Final = "exception.stacktrace"

HAZARD_KIND: Final = "otel_agents.hazard.kind"
HAZARD_PATH: Final = "otel_agents.hazard.path"
HAZARD_MESSAGE: Final = "otel_agents.hazard.message"
HAZARD_VARIANT: Final = "otel_agents.hazard.variant"
AGENTS: Final = "otel_agents.agents"
LOST_UPDATE: Final = "lost_update"
WRITE_CONFLICT: Final = "write_conflict"
DROPPED_WRITE: Final = "dropped_write"
IN_PLACE_MUTATION: Final = "in_place_mutation"
DUPLICATED_ITEMS: Final = "duplicated_items"
REPEATED_JOIN: Final = "repeated_join"
STARVED_JOIN: Final = "starved_join"
INCONSISTENT_VIEW: Final = "inconsistent_view"
#: What a bare `no_hazards()` looks for. It may be someone's gate, so this list never grows.
BASIC_HAZARD_KINDS: Final = (
    LOST_UPDATE,
    WRITE_CONFLICT,
    DROPPED_WRITE,
    IN_PLACE_MUTATION,
    DUPLICATED_ITEMS,
    REPEATED_JOIN,
    STARVED_JOIN,
    INCONSISTENT_VIEW,
)
BROKEN_HISTORY: Final = "broken_history"
LOST_HANDOFF: Final = "lost_handoff"
REPLACED_MESSAGE: Final = "replaced_message"
STUCK_LOOP: Final = "stuck_loop"
REPEATED_CALL: Final = "repeated_call"
UNKNOWN_TARGET: Final = "unknown_target"
DOUBLE_ROUTE: Final = "double_route"
LOST_INTERRUPT: Final = "lost_interrupt"
HIDDEN_FAILURE: Final = "hidden_failure"
THREAD_RACE: Final = "thread_race"
SHARED_MUTATION: Final = "shared_mutation"
HAZARD_KINDS: Final = (
    *BASIC_HAZARD_KINDS,
    BROKEN_HISTORY,
    LOST_HANDOFF,
    REPLACED_MESSAGE,
    STUCK_LOOP,
    REPEATED_CALL,
    UNKNOWN_TARGET,
    DOUBLE_ROUTE,
    LOST_INTERRUPT,
    HIDDEN_FAILURE,
    THREAD_RACE,
    SHARED_MUTATION,
)

# Metric labels, beside the span attributes that metrics reuse
GRAPH: Final = "otel_agents.graph"
ERROR_SOURCE: Final = "otel_agents.error.source"
TOKEN_MODALITY: Final = "gen_ai.token.modality"

# Counters
METRIC_RUNS: Final = "otel_agents.runs"
METRIC_EVALUATIONS: Final = "otel_agents.invariant.evaluations"
METRIC_VIOLATIONS: Final = "otel_agents.invariant.violations"
METRIC_HAZARDS: Final = "otel_agents.hazards"
METRIC_INTERNAL_ERRORS: Final = "otel_agents.internal_errors"
METRIC_INPUT_TOKENS: Final = "gen_ai.client.inference.usage.input_tokens"
METRIC_OUTPUT_TOKENS: Final = "gen_ai.client.inference.usage.output_tokens"
METRIC_CACHE_READ_TOKENS: Final = "gen_ai.client.inference.usage.cache_read.input_tokens"
METRIC_CACHE_WRITE_TOKENS: Final = "gen_ai.client.inference.usage.cache_write.input_tokens"
METRIC_REASONING_TOKENS: Final = "gen_ai.client.inference.usage.reasoning.output_tokens"
METRIC_COST: Final = "otel_agents.usage.cost"
METRIC_UNPRICED_CALLS: Final = "otel_agents.usage.unpriced_calls"
# A count that goes up and down
METRIC_STUCK_RUNS: Final = "otel_agents.stuck_runs"
# Histograms: seconds, and a unitless 0 to 1
METRIC_NODE_DURATION: Final = "otel_agents.node.duration"
METRIC_MODEL_DURATION: Final = "gen_ai.client.inference.duration"
METRIC_TOOL_DURATION: Final = "gen_ai.execute_tool.duration"
METRIC_CONFIDENCE: Final = "otel_agents.decision.confidence"

_OF_MODEL: Final = (GRAPH, NODE, REQUEST_MODEL, AGENT_NAME, OPERATION_NAME, PROVIDER_NAME, RESPONSE_MODEL)
METRIC_LABELS: Final = {
    METRIC_RUNS: (GRAPH, OUTCOME),
    METRIC_EVALUATIONS: (GRAPH, INVARIANT_NAME, INVARIANT_VERDICT, INVARIANT_ACTION),
    METRIC_VIOLATIONS: (GRAPH, INVARIANT_NAME, INVARIANT_SEVERITY, INVARIANT_ACTION),
    METRIC_HAZARDS: (GRAPH, HAZARD_KIND),
    METRIC_STUCK_RUNS: (GRAPH, PROGRESS_PLACE),
    METRIC_INTERNAL_ERRORS: (ERROR_SOURCE,),
    METRIC_INPUT_TOKENS: (*_OF_MODEL, TOKEN_MODALITY),
    METRIC_OUTPUT_TOKENS: (*_OF_MODEL, TOKEN_MODALITY),
    METRIC_CACHE_READ_TOKENS: (*_OF_MODEL, TOKEN_MODALITY),
    METRIC_CACHE_WRITE_TOKENS: (*_OF_MODEL, TOKEN_MODALITY),
    METRIC_REASONING_TOKENS: (*_OF_MODEL, TOKEN_MODALITY),
    METRIC_COST: _OF_MODEL,
    METRIC_UNPRICED_CALLS: _OF_MODEL,
    METRIC_MODEL_DURATION: (*_OF_MODEL, ERROR_TYPE),
    METRIC_TOOL_DURATION: (GRAPH, NODE, AGENT_NAME, TOOL_NAME, ERROR_TYPE),
    METRIC_NODE_DURATION: (GRAPH, NODE),
    METRIC_CONFIDENCE: (GRAPH, NODE),
}

# State keys under which LangGraph keeps an entrypoint's result, or a state that is not a dict
WHOLE_STATE_KEYS: Final = frozenset({"__end__", "__previous__", "__root__"})
