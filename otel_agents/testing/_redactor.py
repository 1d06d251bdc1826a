"""Keeps secrets, and what the app redacts, out of the files and reports that are made from a run."""

import dataclasses

from otel_agents._adapters.langgraph.describe import describe, is_untracked
from otel_agents._model.run import Run
from otel_agents._record.run import RunRecord
from otel_agents._semconv import WHOLE_STATE_KEYS
from otel_agents._spans.events import EventBuilder
from otel_agents._values.document import MISSING, Frozen, Recorded
from otel_agents._values.encode import Encoder
from otel_agents._values.privacy import CapturePolicy, Cursor, Privacy, parse_pattern
from otel_agents.testing._process import current_settings
from otel_agents.testing._recorded_run import records_of

_UNCUT = CapturePolicy(
    message_text=True, max_string_length=10**9, max_event_size=10**10, whole_state_keys=WHOLE_STATE_KEYS
)


def encoded(frozen: Frozen, cursor: Cursor = ()) -> Recorded:
    """Encodes a value for a case. It cuts nothing, but scrubs secrets, since a case ends up in a repository."""
    return Encoder(Privacy(_UNCUT)).encode(frozen, cursor)


class RunRedactor:
    """Hides secrets, and what the app keeps out of the trace: `redact` paths, private outputs and untracked keys."""

    def __init__(self, run: Run) -> None:
        patterns = tuple(map(parse_pattern, current_settings().redact))
        self._privacy = privacy = Privacy(dataclasses.replace(_UNCUT, patterns=patterns))
        records = [record for _, record in records_of(run)]
        graphs = [record.live_graph for record in records if record.live_graph is not None]
        private = {name for graph in graphs for name in describe(graph).private_outputs}
        nodes = (node for record in records for step in record.steps for node in step.attempts)
        privacy.private_keys.update(key for node in nodes if node.name in private for key in node.written_keys)
        for graph in graphs:
            privacy.state_keys.update(graph.channels)
            privacy.untracked_keys.update(key for key, channel in graph.channels.items() if is_untracked(channel))
        # Learn every hidden value first, so that a copy of one under another key is hidden too.
        for record in records:
            self.learn("", record.input)
            self.learn("", record.context)
            for key in record.timeline.all_keys():
                for step, ops in record.timeline.changes(key):
                    privacy.learn(record.recorded(key, step) if privacy.for_key(key) else None, privacy.for_key(key))
                    for op in ops:
                        self.learn(str(op.path[-1]) if op.path else key, op.value)

    def encode(self, doc: Recorded, name: str = "") -> Recorded:
        """Hides what must be hidden, and cuts nothing. `name` is the value's state key or observation."""
        encoder = Encoder(self._privacy)
        cursor = encoder.key_cursor(name, doc, copy=True) if name else self._privacy.for_copy()
        return encoder.encode(
            doc, cursor if name in self._privacy.state_keys else cursor + self._privacy.untracked_in(doc)
        )

    def may_show_calls(self, record: RunRecord, node: str) -> bool:
        """Not for a private node, or where the chat is redacted. A trace withholds the text of those calls too."""
        graph = record.live_graph
        return graph is None or EventBuilder(record, describe(graph), self._privacy).may_send_text(node)

    def text(self, text: str) -> str:
        return self._privacy.scrub(text)

    def learn(self, name: str, doc: Recorded) -> None:
        if doc is not MISSING:
            self._privacy.learn(doc, self._privacy.for_copy())
            self.encode(doc, name)
