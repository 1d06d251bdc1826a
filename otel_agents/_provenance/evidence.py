"""What a run's text may rest on: its sources, its observations and its input."""

import itertools
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from otel_agents import _semconv as semconv
from otel_agents._provenance.leaves import PARTLY_REDACTED, Leaf, is_credential, leaves, replies, role_of, unpacked
from otel_agents._provenance.prose.citations import paragraphs
from otel_agents._provenance.prose.figures import find_figures
from otel_agents._provenance.prose.passages import EvidenceItem, Passage
from otel_agents._provenance.prose.schedules import Schedule
from otel_agents._provenance.prose.series import Listing, Series, find_listings, find_series
from otel_agents._record.graph import PIPELINE_CODE
from otel_agents._record.moment import RunAsOf
from otel_agents._record.notes import (
    FetchedSource,
    ModelCallRecord,
    ObservationRecord,
    RetrievalRecord,
    SourceRecord,
    ToolCallRecord,
)
from otel_agents._record.run import History, NodeRunRecord, RunRecord, StepRecord
from otel_agents._record.timeline import States
from otel_agents._values.document import Recorded, is_object
from otel_agents._values.patch import to_pointer
from otel_agents._values.secrets import MASK
from otel_agents._values.unknown import UnknownValue


class Evidence:
    def __init__(self, run: RunAsOf, text: str) -> None:
        record = run.record
        self.items: list[EvidenceItem] = []
        #: Why whole sources may be absent.
        self.losses: list[str] = []
        self.is_nested = record.nested
        self._seen: set[tuple[object, ...]] = set()
        self._saw_calls = False
        self._audited = text.strip()
        history = self._read_record(record, run.visible_steps())
        self._add_tool_messages(run)
        self.has_sources = bool(self.items)
        self._add_given("input", history.input, may_be_generated=record.nested)
        self._add_given("command", record.command)
        self._add_given("context", record.context)
        edits = _added_between_agents(run, self._audited)
        self._add_leaves("the state, as the pipeline's code left it, at ", edits, may_be_generated=True)
        try:
            for found, is_sure in _added_between_invocations(record, history):
                self._add_leaves("the edit of the state at ", found, may_be_generated=not is_sure)
        except UnknownValue as error:
            self.losses.append(str(error))
        opening = history.opening or (None if record.resumed else StepRecord(record.opening_step, record.timeline))
        if opening and (opening.number > 0 if record.resumed else record.checkpoint_start):
            try:
                earlier = _leaves_after(opening.states, opening.number)
                self._add_leaves("the thread's earlier state at ", earlier, may_be_generated=True)
            except UnknownValue as error:
                self.losses.append(str(error))
        if len({id(step.states) for step in history.steps}) > 1:
            self.losses.append("the answers that the thread was resumed with earlier are not at hand")
        if not (self.has_sources or any(each.figures or len(each.words.split()) > 8 for each in self.passages)):
            self.losses.append("the run registered no source")

    @cached_property
    def passages(self) -> list[Passage]:
        """Those that a text may rest on."""
        return [p for each in self.items if each.counts for p in each.passages]

    @cached_property
    def series(self) -> list[Series]:
        return find_series(self.passages)

    @cached_property
    def listings(self) -> list[Listing]:
        return find_listings(self.passages)

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.passages)

    @cached_property
    def gaps(self) -> list[str]:
        """Why the evidence may be incomplete, so that a claim which no passage supports may still be right."""
        return self.losses + [f"{each.id} {each.gap}" for each in self.items if each.gap and each.rejected is None]

    def named(self, name: str) -> list[EvidenceItem]:
        """By its whole id, or else by the end of its path, with or without the extension."""
        wanted = name.casefold().removeprefix("./")
        for pattern in (re.escape(wanted), rf"(?:.*[/\\])?{re.escape(wanted)}(?:\.\w+)?"):
            if found := [each for each in self.items if re.fullmatch(pattern, each.id.casefold())]:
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
        # Tool answers kept with a checkpoint are skipped: it does not say whether an agent wrote them.
        for note in (*node.notes, *(note for note in kept if not getattr(note, "by_tool", False))):
            if isinstance(note, ObservationRecord):
                self._add(EvidenceItem(note.name, is_numbered=False), note.value, note.name)
            elif isinstance(note, SourceRecord):
                if not note.id or MASK in note.id:
                    self.losses.append("the name of a source was withheld")
                rejected = None if note.rejected is None else f"{note.node} rejected: {note.rejected}"
                item = EvidenceItem(note.id, rejected=rejected, is_numbered=not isinstance(note, FetchedSource))
                if isinstance(note, FetchedSource) and isinstance(call := calls.get(note.time), ToolCallRecord):
                    item.asked = [each for leaf in leaves(call.arguments) for each in find_figures(leaf.text)]
                    item.may_be_generated = _ran_an_agent(node, call)
                self._add(item, note.value)
        for record in node.all_subgraphs:
            self._read_record(record, record.steps)

    def _add_tool_messages(self, run: RunAsOf) -> None:
        """The errors of tools, and the answers of those whose calls were not traced, are only in the conversation."""
        record = run.record
        for key in () if record.problems else record.timeline.all_keys():
            doc = record.recorded(key, run.state_step)
            for message in doc if type(doc) is list else ():
                if is_object(message) and role_of(message) == "tool":
                    # An error may quote the arguments.
                    name, failed = message.get("name"), message.get("status") == "error"
                    if failed or not self._saw_calls:
                        name = name if type(name) is str else "tool"
                        item = EvidenceItem(name, is_numbered=False, may_be_generated=failed)
                        self._add(item, message.get("content"))

    def _add(self, item: EvidenceItem, doc: Recorded, label: str = "") -> None:
        found = list(unpacked(leaves(doc)))
        identity = (item.id, item.rejected, item.may_be_generated, *found)
        if identity not in self._seen:
            self._seen.add(identity)
            self.items.append(item)
            for path, text, gap, is_data in found:
                item.gap = item.gap or gap
                if path or is_data:
                    name = " ".join(map(str, (label or item.id, *path)))
                    item.passages.append(Passage(item, None, text, name, is_data, bool(gap), (item, *path)))
                else:
                    item.passages += _numbered(item, text, gap, label)

    def _add_given(self, name: str, doc: Recorded, *, may_be_generated: bool = False) -> None:
        said = set(replies(doc))
        for leaf in leaves(doc):
            is_reply = any(leaf.path[:length] in said for length in range(len(leaf.path)))
            self._add_leaves(name, [leaf], may_be_generated=may_be_generated or is_reply)

    def _add_leaves(self, name: str, found: Iterable[Leaf], *, may_be_generated: bool) -> None:
        # A text that came with the input is no evidence for itself.
        for path, text, gap, is_data in unpacked(leaf for leaf in found if leaf.text.strip() != self._audited):
            item = EvidenceItem(name + to_pointer(path), gap=gap, may_be_generated=may_be_generated)
            label = " ".join(map(str, path))
            item.passages += (
                [Passage(item, None, text, label, True, path=(name, *path))]
                if is_data
                else _numbered(item, text, gap, label)
            )
            self.items.append(item)


def _ran_an_agent(node: NodeRunRecord, call: ToolCallRecord) -> bool:
    """Whether a graph or a model ran while the tool did, so that its answer may be their words."""
    times = [(record.start_time, record.end_time) for record in node.all_subgraphs]
    times += [(note.time, note.end_time) for note in node.notes if isinstance(note, ModelCallRecord)]
    return any(call.time <= start <= end <= call.end_time for start, end in times)


def _numbered(item: EvidenceItem, text: str, gap: str, label: str) -> Iterator[Passage]:
    parts = paragraphs(text)
    for number, part in enumerate(parts, 1):
        is_partial = bool(gap) and (MASK in part or (number == len(parts) and gap != PARTLY_REDACTED))
        yield Passage(item, number, part, label, is_partial=is_partial)


def _added_between_agents(run: RunAsOf, audited: str) -> list[Leaf]:
    """What a pipeline's own code added, less what it merely took from an agent or put into the audited text."""
    steps, timeline = run.visible_steps(), run.record.timeline
    edits = {(merge.key, step.number) for step in steps for merge in step.merges if merge.reducer == PIPELINE_CODE}
    if not edits:
        return []
    nodes = [node for step in steps for node in step.attempts]
    outputs = [node.output for node in nodes] + [doc for node in nodes for _, doc in node.write_values]
    known = {leaf.text.strip() for doc in outputs for leaf in leaves(doc)}
    worked = {step.number for step in steps if step.attempts}
    added: list[Leaf] = []
    for key in itertools.filterfalse(is_credential, timeline.all_keys()):
        for number, ops in timeline.changes(key):
            found = (leaf for op in ops for leaf in leaves(op.value, (key, *op.path)))
            if (key, number) in edits:
                added += found
            elif number in worked:
                known.update(leaf.text.strip() for leaf in found)
    fresh = (leaf for leaf in added if leaf.gap or leaf.text.strip() not in known)
    return [leaf for leaf in fresh if leaf.gap or leaf.is_data or not _overlaps(leaf.text.strip(), audited)]


def _overlaps(text: str, audited: str) -> bool:
    return audited in text or (text in audited and " " in text)


def _added_between_invocations(record: RunRecord, history: History) -> Iterator[tuple[list[Leaf], bool]]:
    """What `update_state` added during each pause, and whether that is surely no node's unfinished work."""
    if record.nested or history.opening is None:
        return
    steps = [history.opening, *history.steps, StepRecord(record.opening_step + 1, record.timeline)]
    for last, following in itertools.pairwise(steps):
        # An update takes a step number, though it is no step of the run.
        if following.number > last.number + 1:
            old = set(_leaves_after(last.states, last.number))
            new = _leaves_after(following.states, following.number - 1)
            yield [leaf for leaf in new if leaf not in old], last.committed or last is history.opening


def _leaves_after(states: States, step: int) -> Iterator[Leaf]:
    return leaves({key: states.doc(key, step) for key in states.keys(step)})
