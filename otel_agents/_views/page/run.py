"""The pages of one run, and of one thread. The templates walk the run's account, and this words what they show."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._provenance.leaves import leaves
from otel_agents._provenance.results import Provenance
from otel_agents._record.notes import AgentCall, Call, DecisionRecord, InferredDecision, NoteRecord, Verdict
from otel_agents._record.places import call_name, failure_place, under_way
from otel_agents._record.run import MergeRecord, NodeRunRecord, RunRecord
from otel_agents._record.usage import total
from otel_agents._values.document import MISSING, REDACTED, Recorded, type_of
from otel_agents._values.render import brief, words
from otel_agents._views import wording
from otel_agents._views.account import (
    WORST_FIRST,
    NodeAccount,
    RunAccount,
    StepAccount,
    VerdictAccount,
    failed_calls,
    retried_calls,
)
from otel_agents._views.messages import WHOLE, call_text
from otel_agents._views.page.states import state_changes
from otel_agents._views.page.templating import OFFLINE, Addresses, render
from otel_agents._views.page.texts import FigureLinks, PageTexts, Shortened
from otel_agents._views.transcriber import Transcriber
from otel_agents._views.transcript import REPLY, Turn, flattened, is_conversation, notes_on

_VALUE, _WORDS = 160, 800
_MAX_SHOWN = 8
_MAX_TRACED = 5


class Fact(NamedTuple):
    label: str
    text: Shortened
    #: "failed" or "refused", for such a call.
    mark: str = ""


class RunWording:
    """What the templates ask of one run."""

    def __init__(self, top: RunAccount, addresses: Addresses, texts: PageTexts) -> None:
        self.top, self.texts = top, texts
        self.figures = FigureLinks(top.record, addresses, texts)
        # Runs and nodes are numbered, so that other parts of the page can link to them.
        self.run_numbers = {member: number for number, member in enumerate(top.family())}
        self.node_numbers: dict[NodeRunRecord, int] = defaultdict(itertools.count().__next__)
        self.flags: dict[tuple[RunAccount, int], list[Verdict]] = defaultdict(list)
        self.verdicts = sorted(top.verdicts(), key=lambda each: WORST_FIRST.index(each.record.verdict))
        for verdict in (each for each in self.verdicts if each.is_finding):
            self.flags[verdict.run, verdict.record.step].append(verdict.record)
        self.flagged_rules = {each.invariant for flags in self.flags.values() for each in flags}

    def value(self, doc: Recorded, limit: int = _VALUE) -> Shortened:
        return self.texts.shortened(functools.partial(brief, doc), limit)

    def call(self, name: str, arguments: Recorded) -> Shortened:
        return self.texts.shortened(functools.partial(call_text, name, arguments), 2 * _VALUE)

    def written(self, node: NodeAccount, key: str) -> Shortened:
        return self.texts.shortened(functools.partial(node.write_text, key), _VALUE)

    def change(self, run: RunAccount, merge: MergeRecord) -> Shortened:
        return self.texts.shortened(functools.partial(run.change_text, merge.key, merge.step), _VALUE)

    def given(self, run: RunAccount) -> list[Fact]:
        return [Fact(name, self.value(doc, 400)) for name, doc in run.given("input", "command", "context")]

    def facts(self, node: NodeAccount) -> list[Fact]:
        """What it was given, reported and returned, apart from its decisions. What went wrong comes first."""
        facts = [Fact("got", self.value(node.argument))] if node.shows_argument else []
        notes = (note for note in node.notes() if not isinstance(note, DecisionRecord | InferredDecision))
        facts += (fact for note in notes for fact in self._of_note(note))
        facts.sort(key=lambda fact: (len(facts) > _MAX_SHOWN and not fact.mark, fact.label == "rejected"))
        return [*facts, *self._shortened_facts(lambda limit: wording.result_facts(node.record, limit, limit), 400)]

    def decisions(self, node: NodeAccount) -> Iterator[tuple[Shortened, Shortened, float | None, list[Fact]]]:
        """For each decision: the choice, the reason, the confidence and the further facts."""
        for note in node.notes():
            if isinstance(note, DecisionRecord | InferredDecision):
                reason = note.values.get("reason", "")
                is_withheld = isinstance(note, InferredDecision) and type_of(reason) == REDACTED
                said = self.texts.shortened("" if is_withheld else words(reason, WHOLE), _WORDS)
                yield self.texts.shortened(_choice(note), 400), said, note.confidence, self._of_note(note)[1:]

    def _of_note(self, note: NoteRecord) -> list[Fact]:
        is_refused = isinstance(note, AgentCall) and note.refused
        mark = "refused" if is_refused else "failed" if isinstance(note, Call) and note.outcome == semconv.ERROR else ""
        return [
            fact._replace(mark=mark)
            for fact in self._shortened_facts(functools.partial(wording.note_facts, note), _WORDS)
        ]

    def _shortened_facts(self, facts_within: Callable[[int], Iterator[tuple[str, str]]], limit: int) -> list[Fact]:
        within = functools.cache(lambda length: list(facts_within(length)))
        return [
            Fact(label, self.texts.shortened(functools.partial(lambda n, length: within(length)[n][1], number), limit))
            for number, (label, _) in enumerate(within(limit))
        ]

    def is_notable(self, step: StepAccount) -> bool:
        went_wrong = (not each.completed or failed_calls(each) for it in step.record.nodes for each in it.family())
        return bool(self.flags.get((step.run, step.record.number)) or step.record.hazards or any(went_wrong))

    def handled_failures(self, *, retried: bool) -> list[tuple[NodeRunRecord, str, str]]:
        """Failed calls that did not fail their node, and were made again or not: the node, name and reason of each."""
        found: list[tuple[NodeRunRecord, str, str]] = []
        for node in (it for run in self.top.family() for it in run.record.all_attempts() if it.outcome == semconv.OK):
            again = set(map(id, retried_calls(node)))
            calls = (call for call in failed_calls(node) if (id(call) in again) == retried)
            found += ((node, call_name(it), wording.error_text(it.error, WHOLE) if it.error else "") for it in calls)
        return found

    def introduced_figures(self, verdict: VerdictAccount) -> Iterator[tuple[Provenance, NodeRunRecord | None]]:
        """The figures in a violation's message that a node put in a text with no source, each with that attempt."""
        message = verdict.record.message if verdict.record.verdict == semconv.VERDICT_VIOLATED else ""
        figures = dict.fromkeys(message[start:end] for start, end in self.figures.spans(message))
        # Only figures in prose count. A number in a field of its own is taken to be computed.
        read = (leaf for _, _, doc in (verdict.reads() if figures else ()) for leaf in leaves(doc))
        prose = [leaf.text for leaf in read if not leaf.is_data]
        in_prose = (figure for figure in figures if any(figure in text for text in prose))
        for found in map(self.figures.answer, itertools.islice(in_prose, _MAX_TRACED)):
            if found and (origin := found.origin) and origin.action == "introduced":
                runs = (run for run in self.top.record.family() if run.graph == origin.graph)
                nodes = [
                    it for run in runs for it in run.all_attempts() if (it.name, it.step) == (origin.node, origin.step)
                ]
                nodes = [it for it in nodes if origin.agent in (None, it.agent) and it.completed]
                yield found, nodes[0] if len(nodes) == 1 else None


def _choice(note: DecisionRecord | InferredDecision) -> str:
    if isinstance(note, InferredDecision):
        return wording.chosen(note, WHOLE)
    choice = note.values.get("choice", "")
    return ", ".join(map(words, choice)) if type(choice) is list else words(choice, WHOLE)


def run_page(
    run: RunAccount,
    addresses: Addresses = OFFLINE,
    notes: Sequence[str] = (),
    related: Sequence[tuple[str, RunRecord]] = (),
) -> str:
    """`related` are other runs to link to, each with the words for how."""
    record, page = run.record, RunWording(run, addresses, PageTexts())
    said, state = Transcriber().read(run), run.state(record.last_step)
    # A report has room for only some figures, and those of the verdicts and the last replies matter most.
    replies = [each.text for each in flattened(said) if each.kind == REPLY]
    page.figures.prefer([*(each.record.message for each in page.verdicts[:20]), *replies[:-4:-1]])
    return render(
        "run.html",
        addresses,
        [*notes, *notes_on([(run, said)])],
        page=page,
        related=related,
        said=said if is_conversation(said) else [],
        place=under_way(record)[0] if record.progress else failure_place(record),
        last_state=[it for it in state.items() if it[1] is not MISSING] if type(state) is dict else [],
        states=[state_changes(member) for member in run.family()],
    )


def why_page(record: RunRecord, value: str, found: Provenance, addresses: Addresses, notes: Sequence[str]) -> str:
    return render("why.html", addresses, notes, record=record, value=value, found=found)


def thread_page(thread_id: str, turns: Sequence[Turn], addresses: Addresses, notes: Sequence[str]) -> str:
    texts = PageTexts()
    pages = {run: RunWording(run, addresses, texts) for turn in turns for run, _ in turn.parts}
    usage = total(turn.usage for turn in turns)
    notes = [*notes, *notes_on(part for turn in turns for part in turn.parts)]
    return render("thread.html", addresses, notes, thread_id=thread_id, turns=turns, pages=pages, usage=usage)
