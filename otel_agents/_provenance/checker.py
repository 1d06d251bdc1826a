"""Checks one sentence against the evidence."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from otel_agents._provenance.arithmetic import hints_in, is_computed
from otel_agents._provenance.citations import Citation
from otel_agents._provenance.evidence import Evidence
from otel_agents._provenance.figures import Figure, find_figures
from otel_agents._provenance.judges import Judge
from otel_agents._provenance.leaves import PARTLY_REDACTED
from otel_agents._provenance.matching import Claim, Match, matches, rivals
from otel_agents._provenance.passages import Passage
from otel_agents._provenance.readings import other_readings
from otel_agents._provenance.sentences import Quotation, Span, find_quotations
from otel_agents._provenance.text import has_han, spaced, topics
from otel_agents._provenance.undecided import in_other_notation, in_other_terms
from otel_agents._provenance.verdicts import PROBLEMS, Sentence, SentenceVerdict
from otel_agents._provenance.wording import listed

_WORST_FIRST = (*PROBLEMS, "unknown", "unchecked", "supported")
# The most evidence that a judge is shown at once, in characters.
_JUDGE_BUDGET = 24_000
_MAX_TRIES = 3
_SHORTEST_COPY = 4
_DOUBTABLE = ("unsupported", "contradicted")
_FEW = 6
_MAX_NEAR = 24


class Outcome(NamedTuple):
    verdict: SentenceVerdict
    reason: str
    passage: Passage | None = None
    claim: Claim | None = None


class Checker:
    def __init__(self, span: Span, evidence: Evidence, judge: Judge | None) -> None:
        self._span = span
        self._evidence = evidence
        self._judge = judge
        self._topics = topics(span.prose)
        self._cited: list[Passage] = []
        self._cited_gap = ""
        self._hints = hints_in(span.prose)
        self._readings = list(other_readings(span.prose))
        found: list[Claim] = [*find_figures(span.prose), *find_quotations(span.prose)]
        self._claims = [claim for claim in found if not claim.doubtful]
        self._skipped = [
            each.text for each in found if each.doubtful and isinstance(each, Figure) and not each.is_article
        ]

    def check(self) -> Sentence:
        span, claims = self._span, self._claims
        outcomes = [fault for citation in span.citations for fault in self._resolve(citation)]
        checked = ["citations"] if span.citations else []
        if not outcomes:
            outcomes = self._check_claims() or [self._check_wording()]
            checked += map(_kind_of, claims)
            if self._judge and not span.is_heading and all(o.verdict in ("supported", "unchecked") for o in outcomes):
                outcomes = self._check_meaning(self._judge, outcomes)
                checked += ["meaning"] if outcomes[0].verdict != "unknown" else []
        verdict = min((outcome.verdict for outcome in outcomes), key=_WORST_FIRST.index)
        kinds = PROBLEMS if verdict in PROBLEMS else (verdict,)
        telling = [outcome for outcome in outcomes if outcome.verdict in kinds]
        if self._skipped and verdict in ("supported", "unchecked") and "meaning" not in checked:
            telling.append(Outcome(verdict, f"not taken for a figure, and so not checked: {listed(self._skipped)}"))
        passages = Counter(outcome.passage for outcome in telling if outcome.passage)
        passage = max(passages, key=passages.__getitem__, default=None)
        cited = next(((each.source, next(iter(each.paragraphs), None)) for each in span.citations), (None, None))
        return Sentence(
            span.text,
            verdict,
            "; ".join(dict.fromkeys(outcome.reason for outcome in telling)),
            passage.material.id if passage else cited[0],
            passage.paragraph if passage else cited[1],
            claims=tuple(dict.fromkeys(outcome.claim.text for outcome in telling if outcome.claim)),
            checked=tuple(dict.fromkeys(checked)),
        )

    def _resolve(self, citation: Citation) -> Iterator[Outcome]:
        """Adds to the cited passages, and yields what is wrong with the citation."""
        evidence, name = self._evidence, citation.source
        # What follows a comma may be a page or a section.
        named = evidence.named(name) or evidence.named(name.replace("，", ",").partition(",")[0])
        kept = [each for each in named if each.rejected is None]
        if not kept:
            unnamed = [f"{each.id} {each.gap}" for each in evidence.materials if each.gap and not each.is_numbered]
            doubts = [*evidence.losses, *unnamed]
            doubts += ["the calling graph's sources are not at hand"] if evidence.is_nested else []
            doubts += [] if evidence.has_sources else ["the run registered no source"]
            if doubts:
                yield Outcome("unknown", f"it cites {name}, and {doubts[0]}")
            elif named:
                yield Outcome("miscited", f"it cites {name}, which {named[0].rejected}")
            elif holders := [p for p in evidence.passages if spaced(name) in p.words]:
                # A tool's answer may hold many documents, and a source may name its own.
                self._cited += (p for material in dict.fromkeys(p.material for p in holders) for p in material.passages)
            else:
                yield Outcome("miscited", f"it cites {name}, which is no source of this run")
            return
        passages = [passage for each in kept for passage in each.passages]
        gap = next((each.gap for each in kept if each.gap), "")
        if not (citation.paragraphs and len(kept) == 1 and kept[0].is_numbered and all(p.paragraph for p in passages)):
            self._cited += passages
            self._cited_gap = self._cited_gap or (gap and f"{name} {gap}")
            return
        for number in citation.paragraphs:
            if 0 < number <= len(passages):
                self._cited.append(passages[number - 1])
                self._cited_gap = self._cited_gap or (f"{name} {gap}" if passages[number - 1].is_partial else "")
            elif gap not in ("", PARTLY_REDACTED) or evidence.losses:
                yield Outcome("unknown", f"it cites paragraph {number} of {name}, and {evidence.gaps[0]}")
            else:
                yield Outcome("miscited", f"it cites paragraph {number} of {name}, which has only {len(passages)}")

    def _check_claims(self) -> list[Outcome]:
        marks = self._span.citations
        # A mark covers what comes before it. One that leads the sentence covers what follows.
        leads = bool(marks) and all(claim.start > marks[0].start for claim in self._claims)
        outcomes = [
            self._check_cited(claim) if marks and (leads or claim.start < marks[-1].start) else self._check_free(claim)
            for claim in self._claims
        ]
        given = [each.claim for each in outcomes if each.verdict == "supported" and isinstance(each.claim, Figure)]
        if not any(outcome.verdict in _DOUBTABLE for outcome in outcomes):
            return outcomes
        near = self._near(outcome.passage for outcome in outcomes if outcome.passage)
        return [self._unless_undecided(outcome, given, near) for outcome in outcomes]

    def _unless_undecided(self, outcome: Outcome, given: list[Figure], near: list[Passage]) -> Outcome:
        claim = outcome.claim
        if outcome.verdict not in _DOUBTABLE or not isinstance(claim, Figure):
            return outcome
        passage = in_other_notation(claim, self._readings, self._cited or self._evidence.passages)
        if passage := passage or in_other_terms(claim, near):
            return Outcome("unchecked", f"{claim.text} may restate a figure of {passage}, or may not", passage, claim)
        if is_computed(claim, self._hints, given, near):
            return Outcome(
                "unchecked", f"{claim.text} is in no source, but can be computed from figures that are", None, claim
            )
        return outcome

    def _check_cited(self, claim: Claim) -> Outcome:
        if found := self._find(claim, sorted(self._cited, key=self._overlap, reverse=True), cited=True):
            return found
        if isinstance(claim, Figure) and claim.is_year:
            dated = next((passage for passage in self._cited if claim.values[0] in passage.material.years), None)
            if dated:
                return Outcome("supported", f"{claim.text} is in {dated.material.id}", dated, claim)
        if self._cited_gap or not self._cited:
            return Outcome(
                "unknown", f"{claim.text} cannot be checked: {self._cited_gap or 'its source is empty'}", None, claim
            )
        free = self._check_free(claim)
        # A date that the user asked about needs no citation.
        asked = free.verdict == "supported" and _kind_of(claim) == "dates" and str(free.passage).startswith("input/")
        if asked or (free.verdict == "unchecked" and not free.passage):
            return free
        elsewhere = f", and {free.reason}" if free.verdict == "supported" else ""
        for passage in self._cited:
            others = [str(seen) for seen in rivals(claim, passage) if not self._is_claimed(seen)]
            if others:
                return Outcome(
                    "contradicted", f"{passage} gives {listed(others)}, not {claim}{elsewhere}", passage, claim
                )
        if free.verdict == "unsupported":
            return free._replace(passage=None)
        return Outcome("miscited", f"{claim.text} is not in {listed(map(str, self._cited))}{elsewhere}", None, claim)

    def _is_claimed(self, seen: Figure) -> bool:
        """Whether the sentence gives this figure too, so that it is no rival to another."""
        return any(isinstance(each, Figure) and each.is_same_as(seen) for each in self._claims)

    def _check_free(self, claim: Claim) -> Outcome:
        evidence = self._evidence
        if found := self._find(claim, self._ranked, cited=False):
            return found
        if isinstance(claim, Quotation) and not evidence.gaps and self._scripts == {not has_han(claim.text)}:
            return Outcome("unchecked", f"{claim.text} is in another language than the sources", None, claim)
        aside = [
            p for each in evidence.materials if each.rejected is not None or each.is_hearsay for p in each.passages
        ]
        found_aside = list(matches(claim, aside))
        seen = [passage for passage, kind in found_aside if kind == "exact" or self._overlap(passage)]
        doubted = (
            f"it is only in {p}, which an agent may have written" for p, _ in found_aside if p.material.is_hearsay
        )
        hearsay = next(doubted, None)
        if doubt := hearsay or next(iter(evidence.gaps), None):
            return Outcome("unknown", f"{claim.text} cannot be checked: {doubt}", None, claim)
        if seen:
            return Outcome(
                "unsupported", f"{claim.text} is only in {seen[0]}, which {seen[0].material.rejected}", None, claim
            )
        return Outcome("unsupported", f"{claim.text} is in no source", None, claim)

    def _find(self, claim: Claim, passages: Sequence[Passage], *, cited: bool) -> Outcome | None:
        """`passages` come closest first."""
        found: list[tuple[Passage, Match]] = []
        for each in matches(claim, passages):
            found.append(each)
            if each[1] == "exact":
                break
        firm = [(p, kind) for p, kind in found if kind == "exact" or (kind == "loose" and (cited or self._overlap(p)))]
        if firm:
            passage, _ = max(firm, key=lambda pair: (pair[1] == "exact", self._overlap(pair[0])))
            wanted = set(map(abs, claim.values)) if isinstance(claim, Figure) and not claim.is_year else None
            is_rounded = wanted and all(wanted.isdisjoint(map(abs, seen.values)) for seen in passage.figures)
            verb = "agrees with a figure in" if is_rounded else "is in"
            return Outcome("supported", f"{claim.text} {verb} {passage}", passage, claim)
        if found:
            return Outcome("unchecked", f"{claim.text} may be what {found[0][0]} gives, or may not", found[0][0], claim)
        return None

    @cached_property
    def _scripts(self) -> set[bool]:
        return {has_han(passage.text) for passage in self._cited or self._evidence.passages if passage.paragraph}

    @cached_property
    def _ranked(self) -> list[Passage]:
        return sorted(self._evidence.passages, key=self._overlap, reverse=True)

    def _near(self, used: Iterable[Passage]) -> list[Passage]:
        """The passages that the sentence may rest on, the closest first. `used` gave its other figures."""
        passages = [each for each in self._cited or self._ranked if each.figures]
        if not self._cited and len(passages) > _FEW:
            passages = [each for each in passages if self._overlap(each)]
        return sorted(dict.fromkeys([*used, *passages]), key=self._overlap, reverse=True)[:_MAX_NEAR]

    def _overlap(self, passage: Passage) -> int:
        return len(self._topics & passage.topics)

    def _check_wording(self) -> Outcome:
        words = spaced(self._span.prose)
        if len(words.split()) >= _SHORTEST_COPY:
            for passage in self._cited or self._evidence.passages:
                if words in passage.sentences:
                    return Outcome("supported", f"it is word for word in {passage}", passage)
        return Outcome("unchecked", "it has no figure, date or quotation")

    def _check_meaning(self, judge: Judge, outcomes: list[Outcome]) -> list[Outcome]:
        found = [outcome.passage for outcome in outcomes if outcome.passage]
        rest = [] if self._cited else self._ranked
        passages = [passage for passage in dict.fromkeys([*found, *self._cited, *rest]) if passage.text]
        shown: list[Passage] = []
        size = 0
        for passage in passages:
            if (size := size + len(passage.text)) > _JUDGE_BUDGET and shown:
                break
            shown.append(passage)
        try:
            answer = self._ask(judge, shown)
            if answer and not (found or self._cited):
                found = [*next(([p] for p in shown[:_MAX_TRIES] if len(shown) == 1 or self._ask(judge, [p])), [])]
        except Exception as error:
            return [Outcome("unknown", f"the judge failed: {type(error).__name__}: {error}")]
        basis = next(iter(found or self._cited), None)
        if answer is None:
            return outcomes
        if answer:
            return [
                *(o for o in outcomes if o.verdict == "supported"),
                Outcome("supported", "the judge agrees", basis),
            ]
        gaps = [self._cited_gap] if self._cited else self._evidence.gaps[:1]
        gaps += ["the evidence is too long to show it all"] if len(shown) < len(passages) else []
        if any(gaps):
            return [Outcome("unknown", f"the judge found no support, but {next(filter(None, gaps))}")]
        return [
            Outcome("unsupported", f"the judge found no support in {self._cited[0] if self._cited else 'any source'}")
        ]

    def _ask(self, judge: Judge, passages: Sequence[Passage]) -> bool | None:
        evidence = "\n\n".join(f"[{f'{each} {each.label}'.strip()}] {each.text}" for each in passages)
        answer = judge(" ".join(self._span.prose.split()), evidence)
        if not (answer is None or isinstance(answer, bool)):
            raise TypeError(f"it returned a {type(answer).__name__}, and not True, False or None")
        return answer


def _kind_of(claim: Claim) -> str:
    return "quotations" if isinstance(claim, Quotation) else "dates" if claim.days or claim.is_year else "figures"
