"""Keeps what models said out of the evidence, wherever it was copied to, and knows in which call a figure began."""

import dataclasses
from collections.abc import Iterable, Sequence
from functools import cached_property

from otel_agents._provenance.items import filled
from otel_agents._provenance.model_texts import MessagePart, MessageReader, NumberedCall, hides_words
from otel_agents._provenance.prose.figures import Figure
from otel_agents._provenance.prose.passages import Claim, EvidenceItem, Passage, matches
from otel_agents._provenance.prose.repetition import EarlierTexts
from otel_agents._provenance.prose.text import spaced

# With this many words of its own, a passage is more than a frame around what it repeats.
_OWN_WORDS = 20


class Reply:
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
        ended = (Reply(call, self) for call in calls if call.record.end_time)
        self.replies = sorted(ended, key=lambda reply: reply.time)
        #: The passages that words were taken out of, as they were, and whether each has much besides.
        self.repeats: dict[Passage, bool] = {}

    def passages_of(self, part: MessagePart) -> list[Passage]:
        if id(part) not in self._passages:
            self._passages[id(part)] = filled(EvidenceItem(part.role), part.leaves).passages
        return self._passages[id(part)]

    def began(self, claim: Claim, topics: frozenset[str]) -> Reply | None:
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
        said, asked = EarlierTexts[Reply | None](), EarlierTexts[Reply | None]()
        unreadable = False
        # A reply sorts before what was made from it in the same instant.
        texts: list[Reply | EvidenceItem] = [*self.replies, *items]
        for each in sorted(texts, key=lambda each: each.time):
            if isinstance(each, Reply):
                unreadable |= any(hides_words(leaf) for part in each.parts for leaf in part.leaves)
                for part in each.parts:
                    for passage in self.passages_of(part):
                        said.add(passage, each)
                        if part.is_arguments:
                            asked.add(passage, each)
                continue
            if each.repeats != "nothing":
                if unreadable and each.repeats == "anything" and each.counts:
                    each.may_be_generated, each.cure = True, "a model's reply before it is not in the trace"
                each.passages[:] = [self._without(passage, said, asked) for passage in each.passages]
            if doubtful_too and each.may_be_generated and not each.is_audited:
                for passage in each.passages:
                    said.add(passage, None)

    def _without(
        self, passage: Passage, said: EarlierTexts[Reply | None], asked: EarlierTexts[Reply | None]
    ) -> Passage:
        text, sentences = passage.text, said.sentences_in(passage.text)
        if passage.item.repeats == "anything":
            spans = [(start, end) for start, end, _ in sentences]
            spans += ((each.start, each.end) for each in passage.figures if any(said.like(each)))
            spans += [(0, len(text))] if said.has_flag(passage) else []
        else:
            # A tool's answer loses only what a model made up: it may well give again what a model was shown.
            spans = [(start, end) for start, end, reply in sentences if _made_up_words(reply, text[start:end])]
            spans += ((each.start, each.end) for each in passage.figures if _made_up(asked.like(each)))
        if not spans:
            return passage
        rest = list(text)
        for start, end in spans:
            rest[start:end] = " " * (end - start)
        kept = dataclasses.replace(passage, text="".join(rest))
        self.repeats[passage] = len(kept.words.split()) >= _OWN_WORDS
        return kept


def _made_up(figures: Iterable[tuple[Reply | None, Figure]]) -> bool:
    return any(reply and not (reply.unseen or reply.was_shown(figure)) for reply, figure in figures)


def _made_up_words(reply: Reply | None, sentence: str) -> bool:
    words = spaced(sentence)
    return reply is not None and not (reply.unseen or any(words in each.words for each in reply.prompt))
