"""Articles, each with one figure to account for."""

import dataclasses
from typing import Any

from otel_agents._examples.writer.agents import Article, Setup, write_article
from otel_agents.invariants import Invariant, grounded, must_run


@dataclasses.dataclass(frozen=True)
class ArticleScenario:
    summary: str
    #: What the demo asks `why` about, and the key that it audits.
    figure: str
    setup: Setup = dataclasses.field(default_factory=Setup)
    key: str = "draft"
    invariants: tuple[Invariant, ...] = (grounded("draft", after="writer"), must_run("reviewer"))

    def play(self, seed: int = 0, model: Any = None) -> Article:
        return write_article({"topic": "bike"}, dataclasses.replace(self.setup, seed=seed, model=model))


SCENARIOS = {
    "sound": ArticleScenario("every figure leads back to a file and a paragraph", "48,200"),
    "invented": ArticleScenario("the article has a figure that nobody can place", "3,700", Setup(invents=True)),
    "dropped": ArticleScenario("the article omits the cost of the batteries", "$2.4 million", Setup(limit=560)),
    "missed": ArticleScenario(
        "the article omits the same cost, for another reason",
        "$2.4 million",
        Setup(interests=("ridership", "stations", "members", "safety", "trips")),
    ),
    "distorted": ArticleScenario("a figure has a real citation, and is still wrong", "84,200", Setup(distorts=True)),
}
DEFAULT_SCENARIOS = tuple(SCENARIOS)
