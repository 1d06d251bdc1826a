"""Keeps what models said out of the evidence, wherever it was copied to, and knows in which call a figure began."""

import dataclasses
from collections.abc import Iterable, Sequence
from functools import cached_property

from otel_agents._provenance.items import filled
from otel_agents._provenance.model_texts import MessagePart, MessageReader, NumberedCall, hides_words
from otel_agents._provenance.prose.figures import Figure
from otel_agents._provenance.prose.passages import Claim, EvidenceItem, Passage, is_common, matches
from otel_agents._provenance.prose.repetition import EarlierTexts
from otel_agents._provenance.prose.text import blank_spans, spaced

# With this many words of its own, a passage is more than a frame around what it repeats.
_OWN_WORDS = 20
_Spans = list[tuple[int, int]]


class ModelReply:
    def __init__(self, call: NumberedCall, words: "ModelWords") -> None:
        self.call, self.time, self._words = call, call.record.end_time, words
        self.parts = words.reader.reply(call.record)
        self._was_shown: dict[Claim, bool] = {}

    @cached_property
    def unseen(self) -> str:
        """Why the model may have been shown more than the trace has."""
        return self._words.reader.unseen(self.call.record)

    @cached_property
    def passages(self) -> list[Passage]:
        return [passage for part in self.parts for passage in self._words.passages_of(part)]

    @cached_property
    def prompt(self) -> list[Passage]:
        return [each for part in self._words.reader.prompt(self.call.record) for each in self._words.passages_of(part)]

    def was_shown(self, claim: Claim) -> bool:
        if claim not in self._was_shown:
            self._was_shown[claim] = any(kind != "partial" for _, kind in matches(claim, self.prompt))
        return self._was_shown[claim]


class ModelWords:
    def __init__(self, calls: Iterable[NumberedCall]) -> None:
        self.reader = MessageReader()
        self._passages: dict[int, list[Passage]] = {}
        ended = (ModelReply(call, self) for call in calls if call.record.end_time)
        self.replies = sorted(ended, key=lambda reply: reply.time)
        #: The passages that figures were taken out of, with those figures, but less the sentences that they copy.
        self.repeats: dict[Passage, None] = {}
        #: The items that have a figure of their own, or many words, and so are more than a frame around a reply.
        self.has_own_content: set[EvidenceItem] = set()

    def passages_of(self, part: MessagePart) -> list[Passage]:
        if id(part) not in self._passages:
            self._passages[id(part)] = filled(EvidenceItem(part.role), part.leaves).passages
        return self._passages[id(part)]

    def origin_of(self, claim: Claim, topics: frozenset[str]) -> ModelReply | None:
        """The first reply that has it though its prompt does not. `topics` are those of the claim's sentence."""
        for reply in self.replies:
            found = matches(claim, reply.passages)
            has_it = any(kind == "exact" or (kind == "loose" and topics & p.topics) for p, kind in found)
            if has_it and not reply.was_shown(claim):
                return reply
        return None

    def take_out_of(self, items: Sequence[EvidenceItem], *, doubtful_too: bool) -> None:
        """Blanks what items repeat of earlier replies, and with `doubtful_too` of what an agent may have written."""
        if not any(item.repeats != "nothing" for item in items) or not self.replies:
            return
        said, asked = EarlierTexts[ModelReply | None](), EarlierTexts[ModelReply | None]()
        saved, told = EarlierTexts[None](), EarlierTexts[None]()
        unreadable = False
        # A reply sorts before what was made from it in the same instant.
        texts: list[ModelReply | EvidenceItem] = [*self.replies, *items]
        for each in sorted(texts, key=lambda each: each.time):
            if isinstance(each, ModelReply):
                unreadable |= any(hides_words(leaf) for part in each.parts for leaf in part.leaves)
                for part in each.parts:
                    for passage in self.passages_of(part):
                        said.add(passage, each)
                        if part.is_arguments:
                            asked.add(passage, each)
                continue
            if each.repeats == "anything":
                if unreadable and each.counts:
                    each.may_be_generated, each.cure = True, "a model's reply before it is not in the trace"
                each.passages[:] = [self._without(it, *_said_before(it, said)) for it in each.passages]
            elif each.repeats == "arguments":
                each.passages[:] = [self._without(it, *_made_up_before(it, said, asked)) for it in each.passages]
                each.passages[:] = [_blanked(it, _saved_before(it, saved, told)) for it in each.passages]
            for passage in each.passages if doubtful_too and not each.is_audited else ():
                if each.may_be_generated:
                    said.add(passage, None)
                if each.is_saved:
                    saved.add(passage, None)
                elif each.is_told:
                    told.add(passage, None)

    def _without(self, passage: Passage, copied: _Spans, figures: _Spans) -> Passage:
        rest = _blanked(passage, copied)
        kept = _blanked(rest, figures)
        if figures:
            self.repeats[rest] = None
        has_figure = any(not each.doubtful for each in kept.figures)
        if has_figure or len(kept.words.split()) >= _OWN_WORDS:
            self.has_own_content.add(passage.item)
        return kept


def _said_before(passage: Passage, said: EarlierTexts[ModelReply | None]) -> tuple[_Spans, _Spans]:
    """Where it copies sentences, and where it has the same figures."""
    copied = [(start, end) for start, end, _ in said.sentences_in(passage.text)]
    copied += [(0, len(passage.text))] if said.has_flag(passage) else []
    return copied, [(each.start, each.end) for each in passage.figures if any(said.like(each))]


def _made_up_before(
    passage: Passage, said: EarlierTexts[ModelReply | None], asked: EarlierTexts[ModelReply | None]
) -> tuple[_Spans, _Spans]:
    """A tool's answer loses only what a model made up: it may well give again what a model was shown."""
    sentences = said.sentences_in(passage.text)
    copied = [(start, end) for start, end, reply in sentences if _made_up_words(reply, passage.text[start:end])]
    return copied, [(each.start, each.end) for each in passage.figures if _made_up(asked.like(each))]


def _saved_before(passage: Passage, saved: EarlierTexts[None], told: EarlierTexts[None]) -> _Spans:
    """The figures that a model may have saved in an earlier turn, and that no user or tool had told it."""
    found = (each for each in passage.figures if not is_common(each) and any(saved.like(each)))
    return [(each.start, each.end) for each in found if not any(told.like(each))]


def _blanked(passage: Passage, spans: _Spans) -> Passage:
    return dataclasses.replace(passage, text=blank_spans(passage.text, spans)) if spans else passage


def _made_up(figures: Iterable[tuple[ModelReply | None, Figure]]) -> bool:
    return any(reply and not (reply.unseen or reply.was_shown(figure)) for reply, figure in figures)


def _made_up_words(reply: ModelReply | None, sentence: str) -> bool:
    words = spaced(sentence)
    return reply is not None and not (reply.unseen or any(words in each.words for each in reply.prompt))
