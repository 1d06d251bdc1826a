"""A set of passages, with what is worked out from all of them together."""

from functools import cached_property

from otel_agents._provenance.prose.passages import Passage
from otel_agents._provenance.prose.schedules import Schedule
from otel_agents._provenance.prose.series import Listing, Series, find_listings, find_series


class Corpus:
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
