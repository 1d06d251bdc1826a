"""What a run's text may rest on: its sources, its observations and its input."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from otel_agents import _semconv as semconv
from otel_agents._model.calls import FetchedSource, Retrieval
from otel_agents._model.log import History, RunLog
from otel_agents._model.notes import Observation, Source, ToolCall
from otel_agents._model.run import Run
from otel_agents._model.steps import NodeRun, Step
from otel_agents._provenance.citations import Marks, paragraphs
from otel_agents._provenance.figures import Figure, find_figures
from otel_agents._provenance.leaves import PARTLY_REDACTED, leaves, role_of
from otel_agents._provenance.reach import visible_steps
from otel_agents._provenance.sentences import split_sentences
from otel_agents._provenance.text import spaced, topics
from otel_agents._state.document import Doc, is_object
from otel_agents._state.patch import to_pointer
from otel_agents._state.secrets import MASK
from otel_agents._state.unknown import UnknownValue


@dataclass(eq=False)
class Passage:
    material: "Material"
    #: None for a part of a structured value.
    paragraph: int | None
    text: str
    #: What the place is called, in a structured value.
    label: str = ""
    is_data: bool = False
    #: Whether some of it was withheld.
    is_partial: bool = False

    @cached_property
    def figures(self) -> list[Figure]:
        return find_figures(Marks().split(self.text)[0])

    @cached_property
    def words(self) -> str:
        return spaced(self.text)

    @cached_property
    def sentences(self) -> frozenset[str]:
        return frozenset(spaced(span.prose) for span in split_sentences(self.text, Marks()))

    @cached_property
    def topics(self) -> frozenset[str]:
        return topics(f"{self.label} {self.text}")

    def __str__(self) -> str:
        return self.material.id + (f", paragraph {self.paragraph}" if self.paragraph else "")


@dataclass(eq=False)
class Material:
    id: str
    passages: list[Passage] = field(default_factory=list)
    #: Why it was set aside, and by whom.
    rejected: str | None = None
    #: How some of it was withheld, if it was.
    gap: str = ""
    #: Whether it may be an agent's own words: a thread's earlier state, or what a subgraph was given.
    is_hearsay: bool = False
    #: Whether its paragraphs are those of the file that it names, as those of a retrieved chunk need not be.
    is_numbered: bool = True
    #: The figures that the tool was called with. Finding them in its answer shows nothing.
    asked: list[Figure] = field(default_factory=list)


class Evidence:
    def __init__(self, run: Run, text: str) -> None:
        self.materials: list[Material] = []
        #: Why whole sources may be absent.
        self.losses: list[str] = []
        self.is_nested = run._log.nested
        self._seen: set[tuple[object, ...]] = set()
        self._saw_calls = False
        log = run._log
        history = self._read_log(log, visible_steps(run))
        if not self._saw_calls:
            self._add_tool_messages(run)
        self.has_sources = bool(self.materials)
        given = (("input", history.input), ("command", log.command), ("context", log.context))
        for name, doc in given:
            self._add_given(name, doc, text, hearsay=log.nested and name == "input")
        opening = history.opening or (None if log.resumed else Step(log.opening_step, log.timeline))
        if opening and (opening.number > 0 if log.resumed else log.checkpoint_start):
            self._add_opening(opening, text)
        if len({id(step._states) for step in history.steps}) > 1:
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

    def _read_log(self, log: RunLog, steps: Iterable[Step]) -> History:
        self.losses += (f"the run is incomplete: {problem}" for problem in log.problems)
        try:
            history = log.history()
        except UnknownValue as error:
            history = History()
            self.losses.append(str(error))
        for step in (*history.steps, *steps):
            for node in step._in_order():
                self._read_node(node)
        return history

    def _read_node(self, node: NodeRun) -> None:
        if node._notes_lost or node.outcome == semconv.CACHED:
            self.losses.append(f"what {node.name} read belongs to another invocation")
        calls = {note.end_time: note for note in node._notes if isinstance(note, ToolCall | Retrieval)}
        self._saw_calls |= any(isinstance(call, ToolCall) for call in calls.values())
        for note in node._notes:
            if isinstance(note, Observation):
                self._add(Material(note.name, is_numbered=False), note._doc, note.name)
            elif isinstance(note, Source):
                if not note.id or MASK in note.id:
                    self.losses.append("the name of a source was withheld")
                rejected = None if note.rejected is None else f"{note.node} rejected: {note.rejected}"
                material = Material(note.id, rejected=rejected, is_numbered=not isinstance(note, FetchedSource))
                if isinstance(note, FetchedSource) and isinstance(call := calls.get(note.time), ToolCall):
                    material.asked = [each for leaf in leaves(call._arguments) for each in find_figures(leaf.text)]
                self._add(material, note._doc)
        for log in node._all_subgraphs:
            self._read_log(log, log.steps)

    def _add_tool_messages(self, run: Run) -> None:
        """Where tools were called unseen, their answers are known only from the conversation."""
        log = run._log
        for doc in (log.recorded(key, run._state_step) for key in log.timeline.all_keys() if not log.problems):
            for message in doc if type(doc) is list else ():
                if is_object(message) and role_of(message) == "tool":
                    name = message.get("name")
                    self._add(
                        Material(name if type(name) is str else "tool", is_numbered=False), message.get("content")
                    )

    def _add(self, material: Material, doc: Doc, label: str = "") -> None:
        found = list(leaves(doc))
        identity = (material.id, material.rejected, *found)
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

    def _add_given(self, name: str, doc: Doc, audited: str, *, hearsay: bool) -> None:
        for path, text, gap, is_data in leaves(doc):
            # A text that came with the input is no evidence for itself.
            if text.strip() != audited.strip():
                material = Material(name + to_pointer(path), gap=gap, is_hearsay=hearsay)
                label = " ".join(map(str, path))
                material.passages += [Passage(material, None, text, label, True)] if is_data else []
                material.passages += [] if is_data else _paragraphs(material, text, gap, label)
                self.materials.append(material)

    def _add_opening(self, opening: Step, audited: str) -> None:
        try:
            state = {key: opening._states.doc(key, opening.number) for key in opening._states.keys(opening.number)}
        except UnknownValue as error:
            self.losses.append(str(error))
        else:
            self._add_given("the thread's earlier state at ", state, audited, hearsay=True)


def _paragraphs(material: Material, text: str, gap: str, label: str) -> Iterator[Passage]:
    parts = paragraphs(text)
    for number, part in enumerate(parts, 1):
        is_partial = bool(gap) and (MASK in part or (number == len(parts) and gap != PARTLY_REDACTED))
        yield Passage(material, number, part, label, is_partial=is_partial)
