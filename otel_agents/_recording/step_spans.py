"""Ends the spans of a step, once it is known what each node changed."""

from collections.abc import Iterable, Mapping, Sequence

from otel_agents._record.notes import Hazard
from otel_agents._record.run import NodeRunRecord, StepRecord, TaskRecord
from otel_agents._recording.attempt import Attempt
from otel_agents._recording.graph_info import GraphInfo
from otel_agents._recording.step_effects import Owner
from otel_agents._spans.writer import RunSpans
from otel_agents._values.document import MISSING, Doc
from otel_agents._values.patch_writer import KeyChange
from otel_agents._values.privacy import Cursor, Privacy
from otel_agents._values.secrets import is_secret_name


class StepSpans:
    def __init__(self, spans: RunSpans, graph: GraphInfo, privacy: Privacy) -> None:
        self._spans = spans
        self._graph = graph
        self._privacy = privacy
        self._inputs: dict[TaskRecord, str] = {}
        # Shared with subgraphs, which are handed the value under the same name whatever their own channel is.
        privacy.untracked_keys.update(graph.untracked_keys)
        privacy.state_keys.update(graph.keys)

    def encode_inputs(self, tasks: Iterable[TaskRecord], state: Mapping[str, Doc]) -> None:
        """Call before the state moves on, since an input refers to the keys that it shares with it."""
        for task in tasks:
            if task.input is not MISSING:
                private = task.node in self._graph.private_inputs
                hidden = ((),) if private else self._hidden_positions(task) if task.parameters else ()
                if hidden or self._privacy.is_selective:
                    self._privacy.learn(task.input, (*self._privacy.for_copy(), *filter(None, hidden)))
                self._inputs[task] = self._spans.events.argument(task.input, state, hidden)

    def _hidden_positions(self, task: TaskRecord) -> Cursor:
        """A call's positional arguments go by the names of its parameters."""
        named = enumerate(task.parameters)
        return tuple(
            ("args", str(i)) for i, name in named if is_secret_name(name) or () in self._privacy.for_copy(name)
        )

    def never_started(self, task: TaskRecord, time: int) -> None:
        self._spans.pending(task, self._inputs.pop(task, None), time)

    def learn(self, nodes: Iterable[NodeRunRecord], changes: Iterable[KeyChange]) -> None:
        """Find what is to be hidden before any copy of it is encoded."""
        privacy = self._privacy
        for node in nodes:
            if node.name in self._graph.private_outputs:
                privacy.private_keys.update(node.written_keys)
            for key, doc in node.write_values:
                privacy.learn(doc, privacy.for_copy(key))
            privacy.learn(node.output, privacy.for_copy())
        for key, ops, doc in changes:
            privacy.learn_changed(key, ops, doc)

    def end_node(self, attempt: Attempt, changes: Sequence[KeyChange] = (), hazards: Sequence[Hazard] = ()) -> None:
        span, attempt.span, node = attempt.span, None, attempt.node
        if span is not None:
            try:
                calls = [call.export for call in attempt.calls] if attempt.calls else ()
                self._spans.describe_node(span, node, changes, hazards, self._inputs.pop(node.task, None), calls)
            finally:
                span.end(node.end_time)

    def end_step(
        self,
        step: StepRecord,
        attempts: Iterable[Attempt],
        changes: Mapping[Owner, list[KeyChange]],
        hazards: Iterable[tuple[Owner, Hazard]],
        times: tuple[int, int],
    ) -> None:
        if self._privacy.is_selective or self._graph.private_outputs:
            self.learn(step.attempts, [change for owned in changes.values() for change in owned])
        seen: dict[Owner, list[Hazard]] = {}
        for owner, hazard in hazards:
            seen.setdefault(owner, []).append(hazard)
        for attempt in attempts:
            self.end_node(attempt, changes.get(attempt.node, ()), seen.get(attempt.node, ()))
        for merge in step.merges:
            self._spans.merge(merge, changes[merge][0] if merge in changes else None, seen.get(merge, ()), *times)
        for hazard in seen.get(None, ()):
            self._spans.run_hazard(hazard, times[1])
