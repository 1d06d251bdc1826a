"""Follows a value through a run's steps, and adds a link for each thing that happens to it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._provenance.leaves import is_credential, leaves
from otel_agents._provenance.links import FROM_AN_EARLIER_RUN, Chain, Invention
from otel_agents._provenance.model_texts import numbered
from otel_agents._provenance.prose.citations import paragraphs
from otel_agents._provenance.results import IN_A_PROMPT, IN_A_REPLY, Action, Link
from otel_agents._provenance.search import SearchResult, StateSearch
from otel_agents._provenance.shared_writes import shared_in
from otel_agents._record.graph import OTHER_STATE, PIPELINE_CODE
from otel_agents._record.notes import (
    DecisionRecord,
    FetchedSource,
    ModelCallRecord,
    NoteRecord,
    ObservationRecord,
    RetrievalRecord,
    SourceRecord,
    ToolCallRecord,
)
from otel_agents._record.run import RUNNING, MergeRecord, NodeRunRecord, RunRecord, StepRecord
from otel_agents._record.timeline import States
from otel_agents._values.document import MISSING, Recorded
from otel_agents._values.message_text import TEXT_NAMES
from otel_agents._values.patch import to_pointer
from otel_agents._values.unknown import UnknownValue

# The last is the place of the text in a (role, text) pair.
_TEXT_MEMBERS = frozenset({*TEXT_NAMES, "messages", "args", 1})
_Activity = NoteRecord | RunRecord | NodeRunRecord
# The node that called a subgraph, and whether it had the value.
_Caller = tuple[NodeRunRecord, bool] | None


class ChainBuilder:
    """Adds the links of one run. Each subgraph gets a builder of its own."""

    def __init__(self, chain: Chain, record: RunRecord, via: tuple[str, ...] = (), caller: _Caller = None) -> None:
        self._chain = chain
        self._search = chain.search
        self._record = record
        self._via = via
        self._caller = caller
        self._callees: dict[NodeRunRecord | None, list[NodeRunRecord]] = {}
        self._agents: dict[str | None, str] = {}
        #: The nodes of the step before, and whether each had the value.
        self._previous: dict[NodeRunRecord, bool] = {}
        #: Whether any node may be handed the value: from the context, a resume's answer, or what an agent returned.
        self._available_to_all = False
        self._numbers: dict[int, int] = {}
        #: The nodes of this step that may have got the value from one another, through an object that they share.
        self._sharers: Collection[NodeRunRecord] = ()
        self.state = StateSearch(chain.search)

    def follow(self, steps: list[StepRecord], earlier: Sequence[RunRecord] = ()) -> None:
        """`earlier` are the invocations that it resumes."""
        record = self._record
        attempts = (node for each in (*earlier, record) for node in each.all_attempts())
        self._numbers = {id(call.record): call.number for call in numbered(attempts)}
        for problem in record.problems:
            self._gap(f"the run is incomplete: {problem}")
        for each in earlier:
            self._open(each.timeline, each.opening_step, each)
            for step in each.steps:
                if step.committed:
                    self._step(step)
        if record.resumed and not earlier:
            self._follow_history()
        self._open(record.timeline, record.opening_step, record)
        for step in steps:
            self._step(step)

    def _follow_history(self) -> None:
        try:
            history = self._record.history()
        except UnknownValue as error:
            self._gap(str(error))
            return
        if history.opening:
            first = RunRecord("", frozenset(), frozenset(), input=history.input, context=self._record.context)
            first.checkpoint_start = "earlier" if history.opening.number > 0 else None
            self._open(history.opening.states, history.opening.number, first)
        for step in history.steps:
            if step.states is not self.state.states:
                if step is not history.steps[0]:
                    self._gap("the answers that the thread was resumed with earlier are not at hand")
                self._open(step.states, step.number - 1, RunRecord("", frozenset(), frozenset()))
            self._step(step)

    def _open(self, states: States, step: int, record: RunRecord) -> None:
        is_first, caller = self.state.states is None, self._caller
        given = {name: self._scan(getattr(record, name), f"the {name}") for name in ("input", "command", "context")}
        is_given = any(found.hits for found in given.values())
        for key, before in self.state.open(states, step).items():
            after = self.state[key]
            if before.hits and not any(after):
                self._add("dropped", "input", step, None, before, detail="between two invocations")
            elif after.hits and not before.hits and not caller:
                inherited = is_first and (record.resumed or record.checkpoint_start) and not is_given
                if inherited:
                    self._gap(FROM_AN_EARLIER_RUN)
                self._add("inherited" if inherited else "given", "input", step, None, after)
        if caller and self.state.has_value and is_first and not caller[1]:
            node, where = caller[0], f"in the input of {self._record.graph}"
            self._add(self._handling(False), "node", node.step, node.name, detail=where, via=self._via[:-1], graph="")
        for name, found in given.items():
            if found.hits and not (name == "input" and self.state.has_value):
                self._add("given", "input", step, None, found, detail=f"in the {name}")
        self._available_to_all |= bool(given["command"].hits or given["context"].hits)
        self._note_state_gaps(self.state.keys)
        if record.entry:
            self._agents[record.entry.name] = record.entry.agent
            self._work(record.entry, self._available_to_all or self.state.has_value)

    def _step(self, step: StepRecord) -> None:
        if not self._via:
            self._chain.gaps_at_start.append(len(self._chain.gaps))
        attempts, self._callees = step.ordered_attempts(), defaultdict(list)
        for node in attempts:
            self._callees[node.caller if node.caller and node.caller.step == step.number else None].append(node)
        # A Send is put down to its sender in the step before, so earlier names stay.
        self._agents.update((node.name, node.agent) for node in attempts)
        self._sharers = () if self.state.has_value else shared_in(step, self._callees[None], self._search)
        has = {node: self._work(node, self._received(node)) for node in self._callees[None]}
        handed = {
            node: [(key, self._scan(doc, f"what {node.name} wrote", key)) for key, doc in node.write_values]
            for node in has
        }
        before = self.state.advance(step.number) if step.committed or step in self._record.steps[-1:] else {}
        for node, (had, read) in has.items():
            own = [self.state[key] for key in node.written_keys if key not in dict(handed[node]) and step.committed]
            written = [*(found for _, found in handed[node]), *own]
            for found in written:
                if found.hits:
                    found = self._as_in_state(found, before)
                    self._add_handling(node, had, found, "" if step.committed else "in a write that never became state")
            edited = len(has) == 1 and any(self.state[key].hits for key in before)
            passed_on = edited or any(map(any, written)) or not (read and node.completed and step.committed)
            if not (passed_on or (node.next and self._sends_follow(step))):
                self._add("omitted", "node", step.number, node.name)
        holders = {node: had for node, (had, _) in has.items()}
        merges = {merge.key: merge for merge in step.merges}
        for key in dict.fromkeys([*before, *merges]):
            old = before.get(key, self.state[key])
            if key not in merges:
                self._plain_change(step, key, old, holders)
            elif merges[key].writer_nodes == ():
                self._unwritten(step, merges[key], old)
            else:
                writes = [found for node in has for name, found in handed[node] if name == key]
                self._merge(step, merges[key], old, writes)
        self._note_state_gaps(before)
        self._available_to_all |= any(self._search.scan(leaves(n.output)).hits for n in has if not n.task.kind)
        self._previous = holders

    def _as_in_state(self, written: SearchResult, before: dict[str, SearchResult]) -> SearchResult:
        """The written hit at its path in the state, since an item gets another index when a reducer appends it."""
        path, text = next(iter(written.hits.items()))
        key = str(path[0])
        gained = _gained(before[key], self.state[key]).hits if key in before else {}
        return next((SearchResult({at: text}, {}) for at in (path, *gained) if gained.get(at) == text), written)

    def _sends_follow(self, step: StepRecord) -> bool:
        """Whether the next step is sent the value, which is a way to pass it on without writing it."""
        tasks = (task for each in self._record.steps if each.number == step.number + 1 for task in each.tasks)
        return any(any(self._search.scan(leaves(task.input))) for task in tasks)

    def _received(self, node: NodeRunRecord) -> bool:
        if node.task.input is MISSING:
            return self._available_to_all or self.state.has_value
        found = self._scan(node.task.input, f"the input of {node.name}")
        if found.hits:
            senders = [each for each in self._previous if node.name in each.next]
            had = self.state.has_value or self._available_to_all or any(map(self._previous.get, senders))
            names = sorted({each.name for each in senders}) or ["__start__"]
            if len(names) > 1 and not had:
                self._gap(f"any of {', '.join(names)} may have sent it to {node.name}")
            sender = names[0] if len(names) == 1 else None
            self._add(self._handling(had), "node", node.step - 1, sender, found, detail=f"in a Send to {node.name}")
        return self._available_to_all or bool(found.hits)

    def _work(self, node: NodeRunRecord, had: bool) -> tuple[bool, bool]:
        """Whether the node has the value by its end, and whether it read it from a source."""
        if node.notes_lost or node.writes_lost or node.outcome == semconv.CACHED:
            self._gap(f"what {node.name} read in step {node.step} belongs to another invocation")
        # `echoes`: the value was made up, and then passed to a tool or made inside it. The tool's answer is no source.
        read = echoes = False
        for item in self._activities(node):
            inventions = len(self._chain.inventions)
            if isinstance(item, SourceRecord | ObservationRecord):
                kept = self._source(
                    node, item, echo=echoes or (isinstance(item, FetchedSource) and self._chain.tools_were_told)
                )
                had, read = had or kept, read or kept
            elif isinstance(item, ToolCallRecord | RetrievalRecord):
                found = self._scan(item.arguments, f"the arguments of {item.name}")
                if self._add_handling(node, had, found, f"in the arguments of {item.name}"):
                    had, echoes = True, echoes or not had
                self._chain.tools_were_told |= bool(found.hits and self._chain.inventions)
            elif isinstance(item, ModelCallRecord) and not (item.wrapper or item.refused):
                had = self._model_call(node, item, had)
            elif isinstance(item, DecisionRecord):
                if (found := self._search.scan(leaves(list(item.values.values())))).hits:
                    self._add("mentioned", "node", node.step, node.name, found, detail="in a decision")
            elif isinstance(item, RunRecord):
                inner = ChainBuilder(self._chain, item, (*self._via, node.name), (node, had))
                inner.follow(item.steps)
                had |= inner.state.has_value
            elif isinstance(item, NodeRunRecord):
                found = self._scan(item.task.input, f"the input of {item.name}")
                had |= self._add_handling(node, had, found, f"in the input of {item.name}")
                had |= self._call(item, bool(found.hits))
            echoes |= len(self._chain.inventions) > inventions
        if (found := self._search.scan(leaves(list(node.interrupts)))).hits:
            self._add("mentioned", "node", node.step, node.name, found, detail="in an interrupt")
        if node.task.kind != semconv.TASK_CALL:
            self._add_handling(node, had, self._scan(node.output, f"what {node.name} returned"), "in what it returned")
        return had, read

    def _model_call(self, node: NodeRunRecord, call: ModelCallRecord, had: bool) -> bool:
        """Whether the node has the value after this call."""
        chain, reader, number = self._chain, self._chain.reader, self._numbers.get(id(call))
        shown, said = (self._search.scan_texts(parts) for parts in (reader.prompt(call), reader.reply(call)))
        if shown.hits and not had:
            # What a tool shows its own model, such as a page to summarise, is something that the tool fetched.
            tools = (each for each in node.notes if isinstance(each, ToolCallRecord) and each.number)
            if tool := next((each.name for each in tools if each.number == call.inside), None):
                self._add("read", "source", node.step, node.name, shown, path=tool, call=number)
            else:
                self._add(
                    self._handled_by(node, had), "node", node.step, node.name, shown, detail=IN_A_PROMPT, call=number
                )
        if said.hits and shown.hits:
            chain.repeated_at.append(call.time)
        elif said.hits and not (unseen := reader.unseen(call) or self._search.doubt_about(reader.prompt(call))):
            self._add("introduced", "node", node.step, node.name, said, detail=IN_A_REPLY, call=number)
            chain.inventions.append(Invention(chain.links[-1], call))
        elif said.hits and not had:
            self._gap(f"{_reply_of(call, number)} holds it, but {unseen}")
            self._add("wrote", "node", node.step, node.name, said, detail=IN_A_REPLY, call=number)
        return had or bool(said.hits and not shown.hits) or (bool(shown.hits) and node not in self._sharers)

    def _activities(self, node: NodeRunRecord) -> list[_Activity]:
        found: list[_Activity] = [*node.notes, *node.all_subgraphs, *self._callees.get(node, ())]
        return sorted(found, key=lambda item: item.time if isinstance(item, NoteRecord) else item.start_time)

    def _call(self, call: NodeRunRecord, had: bool) -> bool:
        had, read = self._work(call, had)
        found = self._scan(call.output, f"what {call.name} returned")
        if call.outcome == semconv.RESTORED and call.output is MISSING:
            self._gap(f"what {call.name} returned belongs to another invocation")
        elif found.hits:
            self._add_handling(call, had, found, "in what it returned")
        elif read and not found.gaps and call.outcome != RUNNING:
            self._add("omitted", "node", call.step, call.name)
        return bool(found.hits)

    def _source(self, node: NodeRunRecord, note: SourceRecord | ObservationRecord, *, echo: bool) -> bool:
        name, rejected = (note.id, note.rejected) if isinstance(note, SourceRecord) else (note.name, None)
        found = self._scan(note.value, f"the source {name}")
        if not found.hits:
            return False
        whole = next(leaves(note.value))
        parts = paragraphs(whole.text) if isinstance(note, SourceRecord) and not (whole.path or whole.is_data) else []
        number = next((n for n, part in enumerate(parts, 1) if self._search.find(part) is not None), None)
        found = self._search.scan(leaves(parts[number - 1])) if number else found
        action: Action = "carried" if echo else "read" if rejected is None else "rejected"
        self._add(action, "source", node.step, node.name, found, path=name, paragraph=number, detail=rejected or "")
        return rejected is None

    def _merge(self, step: StepRecord, merge: MergeRecord, old: SearchResult, writes: list[SearchResult]) -> None:
        new, number = self.state[merge.key], step.number
        writers = merge.writer_nodes or ()
        docs = tuple((node.name, doc) for node in writers for key, doc in node.write_values if key == merge.key)
        offered = next((found for found in writes if found.hits), None)
        facts: dict[str, Any] = {"detail": merge.reducer, "_writes": docs}
        if new.hits and offered:
            self._add("merged", "reducer", number, None, _gained(old, new), **facts)
        elif new.hits and not old.hits:
            if any(each.kind == semconv.IN_PLACE_MUTATION and each.key == merge.key for each in step.hazards or ()):
                self._gap(f"{merge.key} was also edited in place in step {number}")
            self._add("computed", "reducer", number, None, new, **facts)
        elif not new.hits and (gone := old if old.hits else offered):
            self._add("hidden" if new.gaps else "dropped", "reducer", number, None, gone, **facts)

    def _unwritten(self, step: StepRecord, merge: MergeRecord, old: SearchResult) -> None:
        """For a key that changed though no node wrote it."""
        new, by_code, number = self.state[merge.key], merge.reducer == PIPELINE_CODE, step.number
        kind, detail = ("input", "by the code between two agents") if by_code else ("node", "by no node's write")
        if old.hits and not new.hits:
            if merge.reducer == OTHER_STATE:
                self._add("hidden", "input", number, None, old, detail="by turning to another agent's state")
            else:
                self._add("hidden" if new.gaps else "dropped", kind, number, None, old, detail=detail)
        elif new.hits and not old.hits and merge.reducer != OTHER_STATE:
            if not by_code:
                self._gap(f"{merge.key} changed in step {number}, and any node that was running may have edited it")
            self._add("given" if by_code else "wrote", kind, number, None, new, detail=detail)

    def _plain_change(self, step: StepRecord, key: str, old: SearchResult, has: dict[NodeRunRecord, bool]) -> None:
        new = self.state[key]
        if bool(old.hits) == bool(new.hits):
            return
        writers = [node for node in has if key in node.written_keys and step.committed]
        # With no writer, it is an edit in place, which can be put down to a node only if that ran alone.
        actors = writers or [node for node in step.nodes if node in has and node.outcome != semconv.RESTORED]
        actor = actors[0] if len(actors) == 1 else None
        if old.hits:
            actor = actor and self._dropped_by(actor, key)
            self._add("hidden" if new.gaps else "dropped", "node", step.number, actor.name if actor else None, old)
        elif actor is None:
            self._gap(f"the record does not say which node of step {step.number} wrote {key}")
            self._add("wrote", "node", step.number, None, new)
        elif not writers:
            self._add_handling(actor, has[actor], new, "")

    def _dropped_by(self, node: NodeRunRecord, key: str) -> NodeRunRecord:
        """The one agent under this node that was handed the key with the value, and returned it without."""
        scan, suspects = self._search.scan, []
        for call in self._callees.get(node, ()):
            given = scan(leaves(call.task.input)).hits
            returned = [leaf for leaf in leaves(call.output) if leaf.path[:1] == (key,)]
            if any(path[:3] == ("args", 0, key) for path in given) and returned and not any(scan(returned)):
                suspects.append(call)
        return self._dropped_by(suspects[0], key) if len(suspects) == 1 else node

    def _handling(self, had: bool) -> Action:
        """The action of a node that put out the value. After a gap it may have been given it, so it only "wrote" it."""
        return "carried" if had else "wrote" if self._chain.gaps else "introduced"

    def _handled_by(self, node: NodeRunRecord, had: bool) -> Action:
        if not had and node in self._sharers:
            names = ", ".join(dict.fromkeys(each.name for each in self._sharers))
            self._gap(f"any of {names} may have put it into an object that they shared in step {node.step}")
        return self._handling(had)

    def _add_handling(self, node: NodeRunRecord, had: bool, found: SearchResult, where: str) -> bool:
        """Adds a link if the value was found, and says whether it was."""
        if found.hits:
            self._add(self._handled_by(node, had), "node", node.step, node.name, found, detail=where)
        return bool(found.hits)

    def _add(
        self, action: Action, kind: Any, step: int, node: str | None, found: SearchResult | None = None, **more: Any
    ) -> None:
        path, text = next(iter(found.hits.items())) if found and found.hits else ((), "")
        facts = {"path": to_pointer(path), "text": text, "graph": self._record.graph, "via": self._via, **more}
        chain, inside = self._chain, facts["via"] == self._via
        facts["agent"] = (self._agents.get(node) if inside else self._caller and self._caller[0].agent) or None
        chain.links.append(Link(action, kind, step, node, **facts))
        chain.places.append((len(chain.gaps_at_start) - 1, len(chain.gaps)))

    def _scan(self, doc: Recorded, what: str, key: str | None = None) -> SearchResult:
        found = self._search.scan(() if key and is_credential(key) else leaves(doc, (key,) if key else ()))
        self._note_gap(found, what)
        return found

    def _note_gap(self, found: SearchResult, what: str) -> None:
        """Only the first place that cannot be read is named."""
        for path, gap in islice(found.gaps.items(), 1):
            is_call = not path and what.startswith(("the arguments of", "the source"))
            is_text = is_call or not _TEXT_MEMBERS.isdisjoint(path[-2:])
            self._chain.met_withheld_text |= is_text and "redacted" in gap
            self._gap(f"{to_pointer(path)} in {what} {gap}" if path else f"{what} {gap}")

    def _note_state_gaps(self, keys: dict[str, SearchResult]) -> None:
        for key in ("", *keys):
            self._note_gap(self.state[key], "the state")

    def _gap(self, what: str) -> None:
        self._chain.gaps[what] = None


def _gained(old: SearchResult, new: SearchResult) -> SearchResult:
    return SearchResult({path: text for path, text in new.hits.items() if path not in old.hits} or new.hits, {})


def _reply_of(call: ModelCallRecord, number: int | None) -> str:
    return f"the reply of {f'model call {number}' if number else 'a model call'} of {call.agent or call.node}"
