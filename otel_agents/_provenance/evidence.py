"""What a run's text may rest on: its sources, its observations and its input."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run, unwrap
from otel_agents._provenance.citations import paragraphs
from otel_agents._provenance.figures import find_figures
from otel_agents._provenance.leaves import PARTLY_REDACTED, Leaf, leaves, replies, role_of, unpacked
from otel_agents._provenance.outside_edits import between_agents, between_invocations
from otel_agents._provenance.passages import Material, Passage
from otel_agents._record.notes import (
    FetchedSource,
    ModelCallRecord,
    ObservationRecord,
    RetrievalRecord,
    SourceRecord,
    ToolCallRecord,
)
from otel_agents._record.run import History, NodeRunRecord, RunRecord, StepRecord
from otel_agents._values.document import Recorded, is_object
from otel_agents._values.patch import to_pointer
from otel_agents._values.secrets import MASK
from otel_agents._values.unknown import UnknownValue


class Evidence:
    def __init__(self, run: Run, text: str) -> None:
        self.materials: list[Material] = []
        #: Why whole sources may be absent.
        self.losses: list[str] = []
        self.is_nested = unwrap(run).record.nested
        self._seen: set[tuple[object, ...]] = set()
        self._saw_calls = False
        record = unwrap(run).record
        history = self._read_record(record, unwrap(run).visible_steps())
        self._add_tool_messages(run)
        self.has_sources = bool(self.materials)
        given = (("input", history.input), ("command", record.command), ("context", record.context))
        for name, doc in given:
            self._add_given(name, doc, text, hearsay=record.nested and name == "input")
        self._add_leaves(
            "the state, as the pipeline's code left it, at ", between_agents(run, text), text, hearsay=True
        )
        try:
            for found, is_sure in between_invocations(record, history):
                self._add_leaves("the edit of the state at ", found, text, hearsay=not is_sure)
        except UnknownValue as error:
            self.losses.append(str(error))
        opening = history.opening or (None if record.resumed else StepRecord(record.opening_step, record.timeline))
        if opening and (opening.number > 0 if record.resumed else record.checkpoint_start):
            self._add_opening(opening, text)
        if len({id(step.states) for step in history.steps}) > 1:
            self.losses.append("the answers that the thread was resumed with earlier are not at hand")
        if not (self.has_sources or any(each.figures or len(each.words.split()) > 8 for each in self.passages)):
            self.losses.append("the run registered no source")

    @cached_property
    def passages(self) -> list[Passage]:
        """Those that a text may rest on."""
        return [p for each in self.materials if each.rejected is None and not each.is_hearsay for p in each.passages]

    @cached_property
    def gaps(self) -> list[str]:
        """Why something that is in no passage may still have been given."""
        return [
            *self.losses,
            *(f"{each.id} {each.gap}" for each in self.materials if each.gap and each.rejected is None),
        ]

    def named(self, name: str) -> list[Material]:
        """By its whole id, or else by the end of its path, with or without the extension."""
        wanted = name.casefold().removeprefix("./")
        for pattern in (re.escape(wanted), rf"(?:.*[/\\])?{re.escape(wanted)}(?:\.\w+)?"):
            if found := [each for each in self.materials if re.fullmatch(pattern, each.id.casefold())]:
                return found
        return []

    def _read_record(self, record: RunRecord, steps: Iterable[StepRecord]) -> History:
        self.losses += (f"the run is incomplete: {problem}" for problem in record.problems)
        try:
            history = record.history()
        except UnknownValue as error:
            history = History()
            self.losses.append(str(error))
        for step in (*history.steps, *steps):
            for node in step.ordered_attempts():
                self._read_node(node)
        return history

    def _read_node(self, node: NodeRunRecord) -> None:
        if node.notes_lost or node.outcome == semconv.CACHED:
            self.losses.append(f"what {node.name} read belongs to another invocation")
        calls = {note.end_time: note for note in node.notes if isinstance(note, ToolCallRecord | RetrievalRecord)}
        self._saw_calls |= any(isinstance(call, ToolCallRecord) for call in calls.values())
        kept = (note for kind in (SourceRecord, ObservationRecord) for _, note in (node.kept_notes or {}).get(kind, ()))
        # A checkpoint does not say whether a tool's answer was an agent's words.
        for note in (*node.notes, *(note for note in kept if not getattr(note, "by_tool", False))):
            if isinstance(note, ObservationRecord):
                self._add(Material(note.name, is_numbered=False), note.value, note.name)
            elif isinstance(note, SourceRecord):
                if not note.id or MASK in note.id:
                    self.losses.append("the name of a source was withheld")
                rejected = None if note.rejected is None else f"{note.node} rejected: {note.rejected}"
                material = Material(note.id, rejected=rejected, is_numbered=not isinstance(note, FetchedSource))
                if isinstance(note, FetchedSource) and isinstance(call := calls.get(note.time), ToolCallRecord):
                    material.asked = [each for leaf in leaves(call.arguments) for each in find_figures(leaf.text)]
                    material.is_hearsay = _ran_an_agent(node, call)
                self._add(material, note.value)
        for record in node.all_subgraphs:
            self._read_record(record, record.steps)

    def _add_tool_messages(self, run: Run) -> None:
        """The errors of tools, and the answers of those that were called unseen, are only in the conversation."""
        record = unwrap(run).record
        for doc in (
            record.recorded(key, unwrap(run).state_step) for key in record.timeline.all_keys() if not record.problems
        ):
            for message in doc if type(doc) is list else ():
                if is_object(message) and role_of(message) == "tool":
                    # An error may quote the arguments.
                    name, failed = message.get("name"), message.get("status") == "error"
                    if failed or not self._saw_calls:
                        material = Material(name if type(name) is str else "tool", is_numbered=False, is_hearsay=failed)
                        self._add(material, message.get("content"))

    def _add(self, material: Material, doc: Recorded, label: str = "") -> None:
        found = list(unpacked(leaves(doc)))
        identity = (material.id, material.rejected, material.is_hearsay, *found)
        if identity not in self._seen:
            self._seen.add(identity)
            self.materials.append(material)
            for path, text, gap, is_data in found:
                material.gap = material.gap or gap
                if path or is_data:
                    name = " ".join(map(str, (label or material.id, *path)))
                    material.passages.append(Passage(material, None, text, name, is_data, bool(gap)))
                else:
                    material.passages += _paragraphs(material, text, gap, label)

    def _add_given(self, name: str, doc: Recorded, audited: str, *, hearsay: bool) -> None:
        said = set(replies(doc))
        for leaf in leaves(doc):
            is_reply = any(leaf.path[:length] in said for length in range(len(leaf.path)))
            self._add_leaves(name, [leaf], audited, hearsay=hearsay or is_reply)

    def _add_leaves(self, name: str, found: Iterable[Leaf], audited: str, *, hearsay: bool) -> None:
        # A text that came with the input is no evidence for itself.
        for path, text, gap, is_data in unpacked(leaf for leaf in found if leaf.text.strip() != audited.strip()):
            material = Material(name + to_pointer(path), gap=gap, is_hearsay=hearsay)
            label = " ".join(map(str, path))
            material.passages += [Passage(material, None, text, label, True)] if is_data else []
            material.passages += [] if is_data else _paragraphs(material, text, gap, label)
            self.materials.append(material)

    def _add_opening(self, opening: StepRecord, audited: str) -> None:
        try:
            state = {key: opening.states.doc(key, opening.number) for key in opening.states.keys(opening.number)}
        except UnknownValue as error:
            self.losses.append(str(error))
        else:
            self._add_given("the thread's earlier state at ", state, audited, hearsay=True)


def _ran_an_agent(node: NodeRunRecord, call: ToolCallRecord) -> bool:
    """Whether a graph or a model ran while the tool did, so that its answer may be their words."""
    times = [(record.start_time, record.end_time) for record in node.all_subgraphs]
    times += [(note.time, note.end_time) for note in node.notes if isinstance(note, ModelCallRecord)]
    return any(call.time <= start <= end <= call.end_time for start, end in times)


def _paragraphs(material: Material, text: str, gap: str, label: str) -> Iterator[Passage]:
    parts = paragraphs(text)
    for number, part in enumerate(parts, 1):
        is_partial = bool(gap) and (MASK in part or (number == len(parts) and gap != PARTLY_REDACTED))
        yield Passage(material, number, part, label, is_partial=is_partial)
