"""The input and output that Langfuse, Phoenix and LangSmith display for a run or a node. Nothing of ours reads them.

They are short: a node's input is what the step before it wrote, and of a chat only the last message is given.
"""

from collections.abc import Mapping, Sequence

from otel_agents import _semconv as semconv
from otel_agents._record.graph import GraphInfo
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._spans.attributes import Attributes
from otel_agents._spans.event import Event
from otel_agents._values.document import ITEMS, MISSING, Encoded, Frozen, is_object, members
from otel_agents._values.encode import Encoder, to_json
from otel_agents._values.patch_writer import only_value
from otel_agents._values.privacy import Privacy

# In characters.
_LIMIT = 4096
# For an input that the span before shows as its output.
_REPEATED_LIMIT = 600
_MAX_KEYS = 64
_MAX_WRITERS = 8
_WHOLE_STATE = ("__root__", "__end__")


class Display:
    def __init__(self, record: RunRecord, graph: GraphInfo, privacy: Privacy) -> None:
        self._record, self._chats, self._privacy = record, graph.message_keys, privacy
        self._run_input = self._before = ""
        self._outputs: list[str] = []

    def opened(self) -> None:
        if self._record.input is not MISSING:
            self._run_input = self._before = self._of_value(self._record.input)

    def add_to_node(
        self, found: Attributes, node: NodeRunRecord, given: str | None, patch: str, events: Sequence[Event]
    ) -> None:
        """`given` is the JSON of the node's own input, if it has one. `patch` and `events` are those of its span.

        Where those hold a value's JSON already, it is used again, which spares most nodes a second encoding.
        """
        if text := given or self._before:
            limit = _LIMIT if given else _REPEATED_LIMIT
            found[semconv.DISPLAY_INPUT] = text if len(text) <= 2 * limit else text[:limit] + "…"
        keys, text = node.written_keys, ""
        for event in events:
            if event.name == semconv.EVENT_OUTPUT:
                found[semconv.DISPLAY_OUTPUT] = event.attributes[semconv.VALUE][:_LIMIT]
            elif event.name == semconv.EVENT_WRITE and len(node.write_values) == 1:
                text = event.attributes[semconv.VALUE]
        if not keys:
            return
        if patch and not node.write_values:
            text = only_value(patch, keys[0])
        if len(keys) == 1 and 0 < len(text) <= _LIMIT and keys[0].isidentifier() and keys[0] not in _WHOLE_STATE:
            text = f'{{"{keys[0]}":{text}}}'
        else:
            handed, step = dict(node.write_values), node.task.step
            text = self._of_keys({it: handed[it] if it in handed else self._record.recorded(it, step) for it in keys})
        found[semconv.DISPLAY_OUTPUT] = text
        self._outputs.append(text)

    def step_ended(self) -> None:
        outputs, self._outputs = self._outputs, []
        if len(outputs) == 1:
            self._before = outputs[0]
        else:
            share = _LIMIT // min(len(outputs) or 1, _MAX_WRITERS)
            kept = [text for text in outputs[:_MAX_WRITERS] if len(text) <= share]
            more = [f'"and {len(outputs) - len(kept)} more"'] if len(kept) < len(outputs) else []
            self._before = f"[{','.join(kept + more)}]" if outputs else ""

    def of_run(self) -> Attributes:
        """Its input or command, and the last value of each key that its nodes wrote."""
        record = self._record
        given = self._run_input or (record.command is not MISSING and self._of_value(record.command))
        keys = {key: None for step in record.steps for node in step.attempts for key in node.written_keys}
        written = {key: record.recorded(key, record.last_step) for key in keys}
        return {semconv.DISPLAY_INPUT: given, semconv.DISPLAY_OUTPUT: written and self._of_keys(written)}

    def _of_value(self, doc: Frozen) -> str:
        has_keys = is_object(doc) and (type(doc) is dict or ITEMS not in doc)
        named = members(doc) if has_keys else {_WHOLE_STATE[0]: doc}
        return self._of_keys({key: it for key, it in named.items() if self._privacy.scrub(key) == key})

    def _of_keys(self, values: Mapping[str, Frozen]) -> str:
        return self._privacy.encode_hiding_copies(self._encode, values)

    def _encode(self, values: Mapping[str, Frozen]) -> str:
        encoder, found = Encoder(self._privacy, _LIMIT, digests=False, share=True), dict[str, Encoded]()
        for key, doc in values.items():
            if doc is not MISSING and len(found) < _MAX_KEYS:
                cursor = encoder.key_cursor(key, doc, copy=True)
                if key not in self._privacy.state_keys or key in _WHOLE_STATE:  # so it may hold the state
                    cursor += self._privacy.untracked_in(doc)
                # Not where a path is redacted, since that may name a position in the list.
                shortened = key in self._chats and type(doc) is list and not self._privacy.for_key(key)
                found[key] = encoder.encode(doc[-1:] if shortened else doc, cursor)
                if key in _WHOLE_STATE:
                    return to_json(found[key])
        return to_json(found)
