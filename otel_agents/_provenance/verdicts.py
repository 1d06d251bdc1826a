"""What `audit` answers with."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

SentenceVerdict: TypeAlias = Literal["supported", "unsupported", "contradicted", "miscited", "unchecked", "unknown"]

PROBLEMS = ("contradicted", "miscited", "unsupported")


@dataclass(frozen=True, slots=True)
class Sentence:
    """One sentence of an audited text. docs/provenance.md lists the verdicts."""

    text: str
    verdict: SentenceVerdict
    reason: str
    #: The passage that supports it, or else the one that it cites.
    source: str | None = None
    paragraph: int | None = None
    #: The figures, dates and quotations that the verdict is about, as written.
    claims: tuple[str, ...] = ()
    #: What was looked at: any of "citations", "figures", "dates", "quotations" and "meaning".
    checked: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Audit:
    """A text, sentence by sentence."""

    sentences: tuple[Sentence, ...]

    @property
    def problems(self) -> list[Sentence]:
        """The sentences that are unsupported, contradicted or miscited."""
        return [sentence for sentence in self.sentences if sentence.verdict in PROBLEMS]

    @property
    def verdict(self) -> Literal["unsupported", "unknown", "supported", "unchecked"]:
        """The first of these that holds for any sentence. Every problem counts as `unsupported`."""
        found = {sentence.verdict for sentence in self.sentences}
        if self.problems:
            return "unsupported"
        return "unknown" if "unknown" in found else "supported" if "supported" in found else "unchecked"

    def __iter__(self) -> Iterator[Sentence]:
        return iter(self.sentences)
