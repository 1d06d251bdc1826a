"""Checks one sentence against the evidence, and asks a judge about its meaning if there is one."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

from otel_agents._provenance.evidence import Evidence
from otel_agents._provenance.judge import Judge, evidence_text
from otel_agents._provenance.leaves import PARTLY_REDACTED
from otel_agents._provenance.model_words import ModelReply
from otel_agents._provenance.prose.citations import Citation
from otel_agents._provenance.prose.figures import Figure, find_figures
from otel_agents._provenance.prose.from_prose import Operands, small_counts
from otel_agents._provenance.prose.indirect import Corpus, IndirectSearch
from otel_agents._provenance.prose.passages import Claim, Passage, is_common, kind_of, matches
from otel_agents._provenance.prose.sentences import ProseSentence, Quotation, find_quotations
from otel_agents._provenance.prose.text import has_han, spaced, topics
from otel_agents._provenance.results import PROBLEMS, Sentence, SentenceVerdict
from otel_agents._provenance.wording import listed

_WORST_FIRST = (*PROBLEMS, "unknown", "unchecked", "supported")
# The most evidence that a judge is shown at once, in characters.
_JUDGE_BUDGET = 24_000
# How many passages the judge is asked about one by one, to find the one that supports a sentence.
_MAX_TRIES = 3
# The fewest words that count as copied from a source. A shorter sentence may be there by chance.
_SHORTEST_COPY = 4
_NOT_FOUND = ("unsupported", "contradicted")
_NO_OBJECTION = ("supported", "unchecked")


class CheckResult(NamedTuple):
    verdict: SentenceVerdict
    reason: str
    passage: Passage | None = None
    claim: Claim | None = None


class SentenceChecker:
    def __init__(
        self, sentence: ProseSentence, evidence: Evidence, judge: Judge | None, operands: list[Figure]
    ) -> None:
        """`operands` are the figures of earlier sentences that later ones may be computed from. It adds its own."""
        self._operands = operands
        self._sentence = sentence
        self._evidence = evidence
        self._judge = judge
        self._topics = topics(sentence.prose)
        self._cited: list[Passage] = []
        self._cited_gap = ""
        figures = find_figures(sentence.prose)
        found: list[Claim] = [*figures, *find_quotations(sentence.prose)]
        self._claims = [claim for claim in found if not claim.doubtful]
        self._judgements: dict[Claim, str] = dict(evidence.declared.judgements_in(sentence.prose, figures))
        self._counts = small_counts(figures)
        self._skipped = [each.text for each in figures if each.doubtful and not each.is_article]

    def check(self) -> Sentence:
        sentence, claims = self._sentence, self._claims
        results = [problem for citation in sentence.citations for problem in self._resolve(citation)]
        checked = ["citations"] if sentence.citations else []
        if not results:
            results = self._check_claims() or [self._check_wording()]
            checked += map(_checked_as, claims)
            if self._judge and not sentence.is_heading and all(result.verdict in _NO_OBJECTION for result in results):
                results = self._check_meaning(self._judge, results)
                checked += ["meaning"] if results[0].verdict != "unknown" else []
        verdict = min((result.verdict for result in results), key=_WORST_FIRST.index)
        kinds = PROBLEMS if verdict in PROBLEMS else (verdict,)
        deciding = [result for result in results if result.verdict in kinds]
        reasons = [result.reason for result in deciding]
        if self._skipped and verdict in _NO_OBJECTION and "meaning" not in checked:
            reasons.append(f"not taken for a figure, and so not checked: {listed(self._skipped)}")
        passages = Counter(result.passage for result in deciding if result.passage)
        passage = max(passages, key=passages.__getitem__, default=None)
        cited = next(((each.source, next(iter(each.paragraphs), None)) for each in sentence.citations), (None, None))
        return Sentence(
            sentence.text,
            verdict,
            "; ".join(dict.fromkeys(reasons)),
            passage.item.id if passage else cited[0],
            passage.paragraph if passage else cited[1],
            claims=tuple(dict.fromkeys(result.claim.text for result in deciding if result.claim)),
            checked=tuple(dict.fromkeys(checked)),
        )

    def _resolve(self, citation: Citation) -> Iterator[CheckResult]:
        """Adds to the cited passages, and yields what is wrong with the citation."""
        evidence, name = self._evidence, citation.source
        # What follows a comma may be a page or a section.
        named = evidence.named(name) or evidence.named(name.replace("，", ",").partition(",")[0])
        kept = [each for each in named if each.rejected is None]
        if not kept:
            unnamed = [f"{each.id} {each.gap}" for each in evidence.items if each.gap and not each.is_numbered]
            doubts = [*evidence.losses, *unnamed]
            doubts += ["the calling graph's sources are not at hand"] if evidence.is_nested else []
            doubts += [] if evidence.has_sources else ["the run registered no source"]
            if doubts:
                yield CheckResult("unknown", f"it cites {name}, and {doubts[0]}")
            elif named:
                yield CheckResult("miscited", f"it cites {name}, which {named[0].rejected}")
            elif holders := [p for p in evidence.passages if spaced(name) in p.words]:
                # A tool's answer may hold many documents, and a source may name its own.
                self._cited += (p for item in dict.fromkeys(p.item for p in holders) for p in item.passages)
            else:
                yield CheckResult("miscited", f"it cites {name}, which is no source of this run")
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
                yield CheckResult("unknown", f"it cites paragraph {number} of {name}, and {evidence.gaps[0]}")
            else:
                yield CheckResult("miscited", f"it cites paragraph {number} of {name}, which has only {len(passages)}")

    def _check_claims(self) -> list[CheckResult]:
        marks = self._sentence.citations
        # A mark covers what comes before it. One that leads the sentence covers what follows.
        leads = bool(marks) and all(claim.start > marks[0].start for claim in self._claims)
        results = []
        for claim in self._claims:
            is_cited = marks and (leads or claim.start < marks[-1].start)
            result = self._check_cited(claim) if is_cited else self._check_uncited(claim)
            results.append(result._replace(claim=claim))
        if any(result.verdict not in _NO_OBJECTION for result in results):
            results = self._check_indirectly(results)
        self._operands += _supported(results)
        return self._check_days(results)

    def _check_indirectly(self, results: list[CheckResult]) -> list[CheckResult]:
        given = Operands(_supported(results), self._operands, self._counts)
        prose, evidence = self._sentence.prose, self._evidence
        used = [each.passage for each in results if each.passage and each.passage not in evidence.model_words.repeats]
        sure = IndirectSearch(prose, Corpus(self._cited) if self._cited else evidence.sure, given, used)
        doubtful = IndirectSearch(prose, evidence.doubtful, given, ())
        checked = []
        for result in results:
            claim = result.claim
            if claim in self._judgements and claim and result.verdict not in _NO_OBJECTION:
                result = CheckResult(
                    "unchecked", f"{claim.text} is a judgement: {self._judgements[claim]}", None, claim
                )
            # Where a gap is the only doubt, arithmetic settles it too.
            elif claim and (result.verdict in _NOT_FOUND or (result.verdict == "unknown" and evidence.is_implicit)):
                if found := sure.find(claim):
                    verdict: SentenceVerdict = "supported" if found.is_sure else "unchecked"
                    result = CheckResult(verdict, found.reason, found.passage, claim)
                    if found.is_computed and isinstance(claim, Figure) and not found.is_sure:
                        self._operands.append(claim)
                elif result.verdict == "unsupported" and evidence.is_implicit and (found := doubtful.find(claim)):
                    reason = f"{claim.text} cannot be checked: it may come from {found.passage or 'an earlier text'}"
                    result = CheckResult("unknown", f"{reason}, which an agent may have written", None, claim)
            checked.append(result)
        return checked

    def _check_days(self, results: list[CheckResult]) -> list[CheckResult]:
        times = [each for each in self._claims if isinstance(each, Figure) and each.minutes]
        if not times or self._evidence.gaps:
            return results
        for time, day, given, passage in self._evidence.sure.schedule.clashes(self._sentence.prose, times):
            reason = f"for {day}, {passage} gives {listed(each.text for each in given) or 'closed'}, not {time.text}"
            clash = CheckResult("contradicted", reason, passage, time)
            results = [clash if each.claim is time and each.verdict == "supported" else each for each in results]
        return results

    def _check_cited(self, claim: Claim) -> CheckResult:
        if found := self._find(claim, sorted(self._cited, key=self._overlap, reverse=True), cited=True):
            return found
        if isinstance(claim, Figure) and claim.is_year:
            for passage in self._cited:
                if claim.values[0] in passage.item.years:
                    return CheckResult("supported", f"{claim.text} is in {passage.item.id}", passage)
        if self._cited_gap or not self._cited:
            return CheckResult("unknown", f"{claim.text} cannot be checked: {self._cited_gap or 'its source is empty'}")
        uncited = self._check_uncited(claim)
        # A date that the user asked about needs no citation.
        asked = _checked_as(claim) == "dates" and str(uncited.passage).startswith("input/")
        if (uncited.verdict == "supported" and asked) or (uncited.verdict == "unchecked" and not uncited.passage):
            return uncited
        elsewhere = f", and {uncited.reason}" if uncited.verdict == "supported" else ""
        for passage in self._cited:
            if others := self._contradicting(claim, passage):
                return CheckResult("contradicted", f"{passage} gives {listed(others)}, not {claim}{elsewhere}", passage)
        if uncited.verdict == "unsupported":
            return uncited
        return CheckResult("miscited", f"{claim.text} is not in {listed(map(str, self._cited))}{elsewhere}")

    def _contradicting(self, claim: Claim, passage: Passage) -> list[str]:
        """The passage's figures of the claim's kind, less those that the sentence gives too."""
        if isinstance(claim, Quotation):
            return []
        claimed = [each for each in self._claims if isinstance(each, Figure)]
        alike = (seen for seen in passage.figures if kind_of(seen) == kind_of(claim) and not seen.is_article)
        return [str(seen) for seen in alike if not any(each.is_same_as(seen) for each in claimed)]

    def _check_uncited(self, claim: Claim) -> CheckResult:
        evidence = self._evidence
        if found := self._find(claim, self._closest_first, cited=False):
            return found
        if isinstance(claim, Quotation) and not evidence.gaps and self._scripts == {not has_han(claim.text)}:
            return CheckResult("unchecked", f"{claim.text} is in another language than the sources")
        return self._check_absent(claim)

    def _check_absent(self, claim: Claim) -> CheckResult:
        """For a claim that is in nothing which counts."""
        evidence = self._evidence
        origin = evidence.model_words.origin_of(claim, self._topics)
        if origin and origin.unseen and not evidence.is_implicit:
            origin = None
        # What came after the reply in which it began may only have repeated it.
        earlier = (p for p in evidence.doubtful.passages if not (origin and p.item.time >= origin.time))
        if passage := next((p for p, _ in matches(claim, earlier)), None):
            reason = f"{claim.text} cannot be checked: it is only in {passage}, which an agent may have written"
            return CheckResult("unknown", reason + (f"; {passage.item.cure}" if passage.item.cure else ""))
        if origin and origin.unseen:
            return CheckResult("unknown", f"{claim.text} cannot be checked: {origin.call} gave it, and {origin.unseen}")
        if result := self._check_repeated(claim, origin):
            return result
        if evidence.gaps and not (origin and evidence.is_implicit):
            return CheckResult("unknown", f"{claim.text} cannot be checked: {evidence.gaps[0]}")
        for passage, kind in matches(claim, (p for each in evidence.items if each.rejected for p in each.passages)):
            if kind == "exact" or self._overlap(passage):
                return CheckResult("unsupported", f"{claim.text} is only in {passage}, which {passage.item.rejected}")
        return CheckResult(
            "unsupported", f"{claim.text} is in no source" + (f": it began in {origin.call}" if origin else "")
        )

    def _check_repeated(self, claim: Claim, origin: ModelReply | None) -> CheckResult | None:
        """For a claim that a model gave first, and that code or a tool then gave too, perhaps of its own accord."""
        words = self._evidence.model_words
        for passage, _ in matches(claim, (each for each in words.repeats if each.item.counts)):
            item, reason = passage.item, f"{claim.text} is in {passage}, which may only repeat a model"
            is_answer, has_more = item.repeats == "arguments", item in words.has_own_content
            # Much besides the figure, or no reply that made it up, suggests that the item has it from elsewhere.
            may_be_own = has_more or not origin
            is_date = isinstance(claim, Figure) and kind_of(claim) == "date"
            if (may_be_own and (is_answer or is_date)) or (is_answer and is_common(claim)):
                return CheckResult("unchecked", reason, passage)
            if not origin:
                return CheckResult("unknown", reason, passage)
            if item.is_prompt:
                may_be_fetched = has_more and is_common(claim)
            else:
                may_be_fetched = has_more or (is_common(claim) and item.branch != origin.call.branch)
            if may_be_fetched or item.is_beside(origin.call.branch):
                return CheckResult("unknown", f"{reason}: {origin.call} gave it first", passage)
        return None

    def _find(self, claim: Claim, passages: Sequence[Passage], *, cited: bool) -> CheckResult | None:
        """`passages` come closest first. The first exact match wins, and else the first loose one that counts."""
        best = weak = None
        for passage, kind in matches(claim, passages):
            if kind == "exact":
                best = passage
                break
            if kind == "loose" and (cited or self._overlap(passage)):
                best = best or passage
            weak = weak or passage
        if best:
            wanted = set(map(abs, claim.values)) if isinstance(claim, Figure) and not claim.is_year else None
            is_rounded = wanted and all(wanted.isdisjoint(map(abs, seen.values)) for seen in best.figures)
            verb = "agrees with a figure in" if is_rounded else "is in"
            return CheckResult("supported", f"{claim.text} {verb} {best}", best)
        return CheckResult("unchecked", f"{claim.text} may be what {weak} gives, or may not", weak) if weak else None

    @cached_property
    def _scripts(self) -> set[bool]:
        return {has_han(passage.text) for passage in self._cited or self._evidence.passages if passage.paragraph}

    @cached_property
    def _closest_first(self) -> list[Passage]:
        return sorted(self._evidence.passages, key=self._overlap, reverse=True)

    def _overlap(self, passage: Passage) -> int:
        return len(self._topics & passage.topics)

    def _check_wording(self) -> CheckResult:
        words = spaced(self._sentence.prose)
        if len(words.split()) >= _SHORTEST_COPY:
            for passage in self._cited or self._evidence.passages:
                if words in passage.sentences:
                    return CheckResult("supported", f"it is word for word in {passage}", passage)
        return CheckResult("unchecked", "it has no figure, date or quotation")

    def _check_meaning(self, judge: Judge, results: list[CheckResult]) -> list[CheckResult]:
        found = [result.passage for result in results if result.passage]
        rest = [] if self._cited else self._closest_first
        passages = [
            passage for passage in dict.fromkeys([*found, *self._cited, *rest]) if passage in self._evidence.for_judge
        ]
        sizes = list(accumulate(len(passage.text) for passage in passages))
        shown = passages[: max(1, bisect_right(sizes, _JUDGE_BUDGET))]
        try:
            answer = self._ask(judge, shown)
            if answer and not (found or self._cited):
                found = list(islice((p for p in shown[:_MAX_TRIES] if len(shown) == 1 or self._ask(judge, [p])), 1))
        except Exception as error:
            return [CheckResult("unknown", f"the judge failed: {type(error).__name__}: {error}")]
        if answer is None:
            return results
        if answer:
            agreed = CheckResult("supported", "the judge agrees", next(iter(found or self._cited), None))
            return [*(result for result in results if result.verdict == "supported"), agreed]
        gap = self._cited_gap if self._cited else next(iter(self._evidence.gaps), "")
        if gap or len(shown) < len(passages):
            reason = gap or "the evidence is too long to show it all"
            return [CheckResult("unknown", f"the judge found no support, but {reason}")]
        where = self._cited[0] if self._cited else "any source"
        return [CheckResult("unsupported", f"the judge found no support in {where}")]

    def _ask(self, judge: Judge, passages: Sequence[Passage]) -> bool | None:
        answer = judge(" ".join(self._sentence.prose.split()), evidence_text(passages))
        if not (answer is None or isinstance(answer, bool)):
            raise TypeError(f"it returned a {type(answer).__name__}, and not True, False or None")
        return answer


def _checked_as(claim: Claim) -> str:
    """Its name in `Sentence.checked`."""
    return "quotations" if isinstance(claim, Quotation) else "dates" if claim.days or claim.is_year else "figures"


def _supported(results: list[CheckResult]) -> list[Figure]:
    return [each.claim for each in results if each.verdict == "supported" and isinstance(each.claim, Figure)]
