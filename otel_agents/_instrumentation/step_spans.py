"""Ends the spans of a step, once it is known what each node changed."""

from collections.abc import Iterable, Mapping, Sequence

from otel_agents._instrumentation.attempt import Attempt
from otel_agents._instrumentation.barrier import Owner
from otel_agents._instrumentation.graph_info import GraphInfo
from otel_agents._model.notes import Hazard
from otel_agents._model.steps import NodeRun, Step, Task
from otel_agents._model.to_spans import RunSpans
from otel_agents._state.document import MISSING, Doc
from otel_agents._state.mirror import Change
from otel_agents._state.privacy import Cursor, Privacy
from otel_agents._state.secrets import is_secret_name


class StepSpans:
    def __init__(self, spans: RunSpans, graph: GraphInfo, privacy: Privacy) -> None:
        self._spans = spans
        self._graph = graph
        self._privacy = privacy
        self._inputs: dict[Task, str] = {}
        # Shared with subgraphs, which are handed the value under the same name whatever their own channel is.
        privacy.untracked_keys.update(graph.untracked_keys)
        privacy.state_keys.update(graph.keys)

    def encode_inputs(self, tasks: Iterable[Task], state: Mapping[str, Doc]) -> None:
        """Call before the state moves on, since an input refers to the keys that it shares with it."""
        for task in tasks:
            if task._input is not MISSING:
                private = task.node in self._graph.private_inputs
                hidden = ((),) if private else self._hidden_positions(task) if task._parameters else ()
                if hidden or self._privacy.is_selective:
                    self._privacy.learn(task._input, (*self._privacy.for_copy(), *filter(None, hidden)))
                self._inputs[task] = self._spans.events.argument(task._input, state, hidden)

    def _hidden_positions(self, task: Task) -> Cursor:
        """A call's positional arguments go by the names of its parameters."""
        named = enumerate(task._parameters)
        return tuple(
            ("args", str(i)) for i, name in named if is_secret_name(name) or () in self._privacy.for_copy(name)
        )

    def never_started(self, task: Task, time: int) -> None:
        self._spans.pending(task, self._inputs.pop(task, None), time)

    def learn(self, nodes: Iterable[NodeRun], changes: Iterable[Change]) -> None:
        """Find what is to be hidden before any copy of it is encoded."""
        privacy = self._privacy
        for node in nodes:
            if node.name in self._graph.private_outputs:
                privacy.private_keys.update(node._written)
            for key, doc in node._write_docs:
                privacy.learn(doc, privacy.for_copy(key))
            privacy.learn(node._output, privacy.for_copy())
        for key, ops, doc in changes:
            privacy.learn_changed(key, ops, doc)

    def end_node(self, attempt: Attempt, changes: Sequence[Change] = (), hazards: Sequence[Hazard] = ()) -> None:
        span, attempt.span, node = attempt.span, None, attempt.node
        if span is not None:
            try:
                calls = [call.export for call in attempt.calls] if attempt.calls else ()
                self._spans.describe_node(span, node, changes, hazards, self._inputs.pop(node.task, None), calls)
            finally:
                span.end(node.end_time)

    def end_step(
        self,
        step: Step,
        attempts: Iterable[Attempt],
        changes: Mapping[Owner, list[Change]],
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
