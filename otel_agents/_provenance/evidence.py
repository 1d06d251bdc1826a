"""What a run's text may rest on: its sources, its observations, its input, and what is declared or implied."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from otel_agents import _semconv as semconv
from otel_agents._provenance import implicit
from otel_agents._provenance.attempts import PlacedAttempt, RunAttempts, whole_request
from otel_agents._provenance.declared import Declared
from otel_agents._provenance.items import filled, one_for_each
from otel_agents._provenance.judge import worth_showing
from otel_agents._provenance.leaves import Leaf, leaves, leaves_by_speaker, role_of, unpacked
from otel_agents._provenance.model_words import ModelWords
from otel_agents._provenance.prose.figures import find_figures
from otel_agents._provenance.prose.indirect import Corpus
from otel_agents._provenance.prose.passages import EvidenceItem, Passage
from otel_agents._provenance.state_edits import added_between_agents, added_between_invocations
from otel_agents._record.moment import RunAsOf
from otel_agents._record.notes import (
    FetchedSource,
    ModelCallRecord,
    NoteRecord,
    ObservationRecord,
    RetrievalRecord,
    SourceRecord,
    ToolCallRecord,
)
from otel_agents._record.run import History, NodeRunRecord, RunRecord, StepRecord
from otel_agents._values.document import Recorded, is_object
from otel_agents._values.secrets import MASK
from otel_agents._values.unknown import UnknownValue


class Evidence:
    def __init__(self, run: RunAsOf, text: str, declared: Declared) -> None:
        self.declared = declared
        self.items: list[EvidenceItem] = []
        #: Why whole sources may be absent.
        self.losses: list[str] = []
        self._seen: set[tuple[object, ...]] = set()
        self._read: set[NodeRunRecord] = set()
        self._saw_calls = False
        self._audited, self._words = text.strip(), implicit.AuditedWords(text)
        request = whole_request(run)
        attempts = RunAttempts(request or run)
        self.model_words = ModelWords(attempts.model_calls)
        #: Whether whatever no model said counts. Without a recorded model call, a node's code may be a model too.
        self.is_implicit = bool(
            request and attempts.is_whole and attempts.model_calls and not attempts.registers_sources
        )
        run = request if request and self.is_implicit else run
        self.is_nested = run.record.nested
        history = self._read_record(run.record, run.visible_steps())
        for each in attempts.all if self.is_implicit else ():
            self._read_node(each.node)
        self._add_tool_messages(run)
        self.has_sources = bool(self.items)
        self._add_from_outside(run, history, attempts.all)
        self._add_declared_writes(attempts.all)
        if not (self.is_implicit or self.has_sources or any(_says_something(each) for each in self.items)):
            self.losses.append("the run registered no source")
        if self.is_implicit or not (self.has_sources or attempts.registers_sources):
            self._add_writes(attempts.all)
        if self.is_implicit:
            self.items += implicit.from_prompts(attempts.model_calls, self.model_words, self._words)
        self.model_words.take_out_of(self.items, doubtful_too=self.is_implicit)

    @cached_property
    def sure(self) -> Corpus:
        """What a text may rest on."""
        return Corpus([p for each in self.items if each.counts for p in each.passages])

    @property
    def passages(self) -> list[Passage]:
        return self.sure.passages

    @cached_property
    def for_judge(self) -> set[Passage]:
        return worth_showing([p for each in self.items for p in each.passages])

    @cached_property
    def doubtful(self) -> Corpus:
        """What an agent may have written."""
        return Corpus([p for each in self.items if each.may_be_generated for p in each.passages])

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

    def _add_from_outside(self, run: RunAsOf, history: History, attempts: list[PlacedAttempt]) -> None:
        record = run.record
        self.items += self._given("input", history.input, may_be_generated=record.nested)
        self.items += _handed_back(self._given("command", record.command), record)
        self.items += self._given("context", record.context)
        edits = added_between_agents(run, self._audited)
        self.items += self._items_of("the state, as the pipeline's code left it, at ", edits, may_be_generated=True)
        opening = history.opening or (None if record.resumed else StepRecord(record.opening_step, record.timeline))
        try:
            for found, is_sure in added_between_invocations(record, history):
                edited = self._items_of("the edit of the state at ", found, may_be_generated=not is_sure)
                self.items += _handed_back(edited, record)
            if opening and (opening.number > 0 if record.resumed else record.checkpoint_start):
                earlier = implicit.from_earlier_turns(
                    record, opening, self.declared, attempts, is_implicit=self.is_implicit
                )
                self.items += (
                    item for item in earlier if self.is_implicit or [p.text for p in item.passages] != [self._audited]
                )
        except UnknownValue as error:
            self.losses.append(str(error))
        if len({id(step.states) for step in history.steps}) > 1:
            self.losses.append("the answers that the thread was resumed with earlier are not at hand")

    def _is_declared(self, attempt: PlacedAttempt, leaf: Leaf) -> bool:
        return self.declared.has_node(attempt.path) or self.declared.has_key(leaf.path)

    def _add_declared_writes(self, attempts: list[PlacedAttempt]) -> None:
        if self.declared.keys or self.declared.nodes:
            for attempt, item in implicit.from_writes(attempts, self._words, self._is_declared, with_replies=True):
                # A node that puts the text together adds only what no model said.
                holds_the_text = self._words.is_in(Leaf((), each.text) for each in item.passages)
                item.repeats = "anything" if holds_the_text else "nothing"
                item.may_be_generated = holds_the_text and not (
                    self.is_implicit and self.declared.has_node(attempt.path)
                )
                self.items.append(item)

    def _add_writes(self, attempts: list[PlacedAttempt]) -> None:
        for attempt, item in implicit.from_writes(attempts, self._words, lambda *place: not self._is_declared(*place)):
            item.may_be_generated, item.gap = item.is_audited or attempt.may_hide_a_model or not self.is_implicit, ""
            item.is_audited &= not (self.is_implicit and attempt.may_hide_a_model)
            item.repeats = "anything" if self.is_implicit else "nothing"
            item.cure = f"if {attempt.node.name} calls no model, declare it as evidence"
            if self.is_implicit or not item.is_audited:
                self.items.append(item)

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
        if node in self._read:
            return
        self._read.add(node)
        if node.notes_lost or node.outcome == semconv.CACHED:
            self.losses.append(f"what {node.name} read belongs to another invocation")
        calls = {note.end_time: note for note in node.notes if isinstance(note, ToolCallRecord | RetrievalRecord)}
        self._saw_calls |= any(isinstance(call, ToolCallRecord) for call in calls.values())
        kept = (note for kind in (SourceRecord, ObservationRecord) for _, note in (node.kept_notes or {}).get(kind, ()))
        # Tool answers kept with a checkpoint are skipped: it does not say whether an agent wrote them.
        for note in (*node.notes, *(note for note in kept if self._is_kept_source(note))):
            if isinstance(note, ObservationRecord):
                self._add(EvidenceItem(note.name, is_numbered=False), note.value, note.name)
            elif isinstance(note, SourceRecord):
                self._add_source(node, note, calls.get(note.time))
        for record in node.all_subgraphs:
            self._read_record(record, record.steps)

    def _add_source(self, node: NodeRunRecord, note: SourceRecord, call: NoteRecord | None) -> None:
        """`call` is the one that ended as the source was noted."""
        if not note.id or MASK in note.id:
            self.losses.append("the name of a source was withheld")
        rejected = None if note.rejected is None else f"{note.node} rejected: {note.rejected}"
        is_fetched = isinstance(note, FetchedSource)
        item = EvidenceItem(note.id, rejected=rejected, is_numbered=not is_fetched, time=note.time)
        if is_fetched and not self.declared.has_tool(note.id):
            item.repeats = "arguments"
        if is_fetched and isinstance(call, ToolCallRecord):
            item.asked = [each for leaf in leaves(call.arguments) for each in find_figures(leaf.text)]
            if not self.declared.has_tool(call.name):
                if _ran_an_agent(node, call):
                    item.may_be_generated = not self.is_implicit
                    item.repeats = "anything" if self.is_implicit else "nothing"
                item.may_be_generated |= node.unplaced_model_call
        self._add(item, note.value)

    def _is_kept_source(self, note: SourceRecord | ObservationRecord) -> bool:
        return not (isinstance(note, FetchedSource) and note.by_tool) or self.declared.has_tool(note.id)

    def _add_tool_messages(self, run: RunAsOf) -> None:
        """The errors of tools, and the answers of those whose calls were not traced, are only in the conversation."""
        record = run.record
        # Where whatever no model said counts, they are among the nodes' writes.
        for key in () if record.problems or self.is_implicit else record.timeline.all_keys():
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
        found = list(unpacked(leaves(doc, flags=True), flags=True))
        identity = (item.id, item.rejected, item.may_be_generated, item.repeats, *found)
        if identity not in self._seen:
            self._seen.add(identity)
            self.items.append(filled(item, found, label))

    def _given(self, name: str, doc: Recorded, *, may_be_generated: bool = False) -> Iterator[EvidenceItem]:
        for leaf, is_reply in leaves_by_speaker(doc):
            yield from self._items_of(name, [leaf], may_be_generated=may_be_generated or is_reply)

    def _items_of(self, name: str, found: Iterable[Leaf], *, may_be_generated: bool) -> Iterator[EvidenceItem]:
        # A text that came with the input is no evidence for itself.
        for leaf in (leaf for leaf in found if leaf.text.strip() != self._audited):
            is_doubtful = may_be_generated and not self.declared.has_key(leaf.path)
            yield from one_for_each(name, [leaf], may_be_generated=is_doubtful)


def _handed_back(items: Iterable[EvidenceItem], record: RunRecord) -> Iterator[EvidenceItem]:
    """Whoever edits a model's text or call hands the rest of it back, which vouches for nothing."""
    for item in items:
        item.repeats, item.time = "arguments", record.start_time
        yield item


def _says_something(item: EvidenceItem) -> bool:
    return item.counts and any(each.figures or len(each.words.split()) > 8 for each in item.passages)


def _ran_an_agent(node: NodeRunRecord, call: ToolCallRecord) -> bool:
    """Whether a graph or a model ran while the tool did, so that its answer may be their words."""
    times = [(record.start_time, record.end_time) for record in node.all_subgraphs]
    times += [(note.time, note.end_time) for note in node.notes if isinstance(note, ModelCallRecord)]
    return any(call.time <= start <= end <= call.end_time for start, end in times)
