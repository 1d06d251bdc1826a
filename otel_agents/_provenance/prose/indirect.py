"""Looks for what a claim that no passage gives may still rest on: other words, another notation, or arithmetic."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from otel_agents._provenance.prose.arithmetic import hints_in
from otel_agents._provenance.prose.from_prose import Operands, from_prose
from otel_agents._provenance.prose.from_series import counted, from_series
from otel_agents._provenance.prose.passages import Claim, Passage, kind_of
from otel_agents._provenance.prose.restated import in_other_notation, in_other_terms, reworded_in
from otel_agents._provenance.prose.schedules import Schedule
from otel_agents._provenance.prose.sentences import Quotation
from otel_agents._provenance.prose.series import Listing, Series, find_listings, find_series
from otel_agents._provenance.prose.text import terms, topics

# Among more passages than this, only those that share a topic with a sentence count as near it.
_FEW = 6
_MAX_NEAR = 24


class Corpus:
    """Passages, with what is worked out from all of them together."""

    def __init__(self, passages: list[Passage]) -> None:
        self.passages = passages

    @cached_property
    def series(self) -> list[Series]:
        return find_series(self.passages)

    @cached_property
    def listings(self) -> list[Listing]:
        return find_listings(self.passages)

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.passages)


class Indirect(NamedTuple):
    reason: str
    passage: Passage | None
    #: Otherwise it neither confirms nor denies the claim.
    is_sure: bool = False
    is_computed: bool = False


class IndirectSearch:
    def __init__(self, prose: str, corpus: Corpus, given: Operands, used: Iterable[Passage]) -> None:
        """For one sentence. `used` are the passages that gave its other figures."""
        self._prose, self._corpus, self._given, self._used = prose, corpus, given, list(used)
        self._hints, self._topics, self._terms = hints_in(prose), topics(prose), terms(prose)

    def find(self, claim: Claim) -> Indirect | None:
        passages = self._corpus.passages
        if isinstance(claim, Quotation):
            passage = reworded_in(claim, passages)
            return Indirect(f"{claim.text} is close to {passage}, but not word for word", passage) if passage else None
        passage = in_other_notation(claim, self._prose, passages)
        if kind_of(claim) in ("number", "percentage") and not (claim.is_score or passage):
            derived = from_series(claim, self._hints, self._terms, self._corpus.series)
            if derived and derived.is_sure:
                result = derived.result
                reason = f"{claim.text} is {result}, from {result.passage}"
                return Indirect(reason, result.passage, is_sure=True, is_computed=True)
            worked = derived.result if derived else counted(claim, self._terms, self._corpus.listings)
            if not (worked or (passage := in_other_terms(claim, self._hints, self._near))):
                worked = from_prose(claim, self._hints, self._given, [each for each in self._near if not each.rows])
            if worked:
                where = f", from {worked.passage}" if worked.passage else ""
                reason = f"{claim.text} is in no source, but can be computed: {worked}{where}"
                return Indirect(reason, worked.passage, is_computed=True)
        return Indirect(f"{claim.text} may restate a figure of {passage}, or may not", passage) if passage else None

    @cached_property
    def _near(self) -> list[Passage]:
        """The passages that the sentence may rest on, the closest first."""
        passages = [each for each in self._corpus.passages if each.figures]
        if len(passages) > _FEW:
            passages = [each for each in passages if self._topics & each.topics]
        found = dict.fromkeys([*self._used, *passages])
        return sorted(found, key=lambda each: len(self._topics & each.topics), reverse=True)[:_MAX_NEAR]
