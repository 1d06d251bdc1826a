"""What a run's text may rest on: its sources, its observations and its input."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from otel_agents import _semconv as semconv
from otel_agents._model.calls import FetchedSource, Retrieval
from otel_agents._model.log import History, RunLog
from otel_agents._model.notes import ModelCall, Observation, Source, ToolCall
from otel_agents._model.run import Run
from otel_agents._model.steps import NodeRun, Step
from otel_agents._provenance.citations import paragraphs
from otel_agents._provenance.figures import find_figures
from otel_agents._provenance.leaves import PARTLY_REDACTED, Leaf, leaves, replies, role_of, unpacked
from otel_agents._provenance.outside_edits import between_agents, between_invocations
from otel_agents._provenance.passages import Material, Passage
from otel_agents._provenance.reach import visible_steps
from otel_agents._state.document import Doc, is_object
from otel_agents._state.patch import to_pointer
from otel_agents._state.secrets import MASK
from otel_agents._state.unknown import UnknownValue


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
        self._add_tool_messages(run)
        self.has_sources = bool(self.materials)
        given = (("input", history.input), ("command", log.command), ("context", log.context))
        for name, doc in given:
            self._add_given(name, doc, text, hearsay=log.nested and name == "input")
        self._add_leaves(
            "the state, as the pipeline's code left it, at ", between_agents(run, text), text, hearsay=True
        )
        try:
            for found, is_sure in between_invocations(log, history):
                self._add_leaves("the edit of the state at ", found, text, hearsay=not is_sure)
        except UnknownValue as error:
            self.losses.append(str(error))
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
        kept = (note for kind in (Source, Observation) for _, note in (node._kept or {}).get(kind, ()))
        # A checkpoint does not say whether a tool's answer was an agent's words.
        for note in (*node._notes, *(note for note in kept if not getattr(note, "by_tool", False))):
            if isinstance(note, Observation):
                self._add(Material(note.name, is_numbered=False), note._doc, note.name)
            elif isinstance(note, Source):
                if not note.id or MASK in note.id:
                    self.losses.append("the name of a source was withheld")
                rejected = None if note.rejected is None else f"{note.node} rejected: {note.rejected}"
                material = Material(note.id, rejected=rejected, is_numbered=not isinstance(note, FetchedSource))
                if isinstance(note, FetchedSource) and isinstance(call := calls.get(note.time), ToolCall):
                    material.asked = [each for leaf in leaves(call._arguments) for each in find_figures(leaf.text)]
                    material.is_hearsay = _ran_an_agent(node, call)
                self._add(material, note._doc)
        for log in node._all_subgraphs:
            self._read_log(log, log.steps)

    def _add_tool_messages(self, run: Run) -> None:
        """The errors of tools, and the answers of those that were called unseen, are only in the conversation."""
        log = run._log
        for doc in (log.recorded(key, run._state_step) for key in log.timeline.all_keys() if not log.problems):
            for message in doc if type(doc) is list else ():
                if is_object(message) and role_of(message) == "tool":
                    # An error may quote the arguments.
                    name, failed = message.get("name"), message.get("status") == "error"
                    if failed or not self._saw_calls:
                        material = Material(name if type(name) is str else "tool", is_numbered=False, is_hearsay=failed)
                        self._add(material, message.get("content"))

    def _add(self, material: Material, doc: Doc, label: str = "") -> None:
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

    def _add_given(self, name: str, doc: Doc, audited: str, *, hearsay: bool) -> None:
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

    def _add_opening(self, opening: Step, audited: str) -> None:
        try:
            state = {key: opening._states.doc(key, opening.number) for key in opening._states.keys(opening.number)}
        except UnknownValue as error:
            self.losses.append(str(error))
        else:
            self._add_given("the thread's earlier state at ", state, audited, hearsay=True)


def _ran_an_agent(node: NodeRun, call: ToolCall) -> bool:
    """Whether a graph or a model ran while the tool did, so that its answer may be their words."""
    times = [(log.start_time, log.end_time) for log in node._all_subgraphs]
    times += [(note.time, note.end_time) for note in node._notes if isinstance(note, ModelCall)]
    return any(call.time <= start <= end <= call.end_time for start, end in times)


def _paragraphs(material: Material, text: str, gap: str, label: str) -> Iterator[Passage]:
    parts = paragraphs(text)
    for number, part in enumerate(parts, 1):
        is_partial = bool(gap) and (MASK in part or (number == len(parts) and gap != PARTLY_REDACTED))
        yield Passage(material, number, part, label, is_partial=is_partial)
