"""The five agents: plain functions from state to state. They are simulated, unless given a chat model."""

import random
import re
from dataclasses import dataclass
from importlib import resources
from typing import Any, TypedDict

import otel_agents
from otel_agents import traceable

KEEP = 5
OLDEST = 2024
_DIRECTIONS = {"growth": "ridership.md", "value for money": "costs.md"}
_OPENINGS = ("", "", "Notably, ", "Meanwhile, ", "In all, ")


class Excerpt(TypedDict):
    file: str
    paragraph: int
    text: str


class Article(TypedDict, total=False):
    topic: str
    research: list[Excerpt]
    direction: str
    draft: str
    feedback: list[str]


@dataclass(frozen=True)
class Setup:
    seed: int = 0
    #: A LangChain chat model, which then plans and writes.
    model: Any = None
    interests: tuple[str, ...] = ("ridership", "stations", "members", "safety", "cost", "trips")
    #: How many characters of research the writer may be given.
    limit: int = 700
    invents: bool = False
    distorts: bool = False

    def rng(self, agent: str) -> random.Random:
        return random.Random(f"{self.seed}/{agent}")


@traceable
def researcher(state: Article, setup: Setup) -> Article:
    files = sorted(resources.files(__package__).joinpath("notes").iterdir(), key=lambda file: file.name)
    notes = {file.name: file.read_text(encoding="utf-8") for file in files}
    found = {name: text for name, text in notes.items() if state["topic"] in text.lower()}
    years = {name: int(re.findall(r"\((\d{4})\)", text)[0]) for name, text in found.items()}
    scores = {name: sum(text.lower().count(word) for word in setup.interests) for name, text in found.items()}
    kept = sorted((name for name in found if years[name] >= OLDEST), key=lambda name: -scores[name])[:KEEP]
    for name, text in found.items():
        why_not = f"it dates from {years[name]}" if years[name] < OLDEST else "it says too little on the subject"
        otel_agents.source(name, text, rejected=None if name in kept else why_not)
    otel_agents.decision(
        f"kept the {len(kept)} most relevant recent notes of {len(found)}",
        choice=kept,
        confidence=round(setup.rng("researcher").uniform(0.75, 0.9), 2),
    )
    research = [
        Excerpt(file=name, paragraph=number, text=text.strip())
        for name in kept
        for number, text in enumerate(found[name].split("\n\n"), 1)
    ]
    return {**state, "research": research}


@traceable
def budgeting(state: Article, setup: Setup) -> Article:
    """Drops the headings, and then the later and longer paragraphs, until the rest fits."""
    kept = [each for each in state["research"] if each["paragraph"] > 1]
    for each in sorted(kept, key=lambda each: (-each["paragraph"], -len(each["text"]))):
        if sum(len(other["text"]) for other in kept) > setup.limit:
            kept.remove(each)
    otel_agents.decision(
        f"{len(kept)} of {len(state['research'])} paragraphs fit the limit", choice="longest details go"
    )
    return {**state, "research": kept}


@traceable
def planner(state: Article, setup: Setup) -> None:
    """Edits the state in place and returns nothing, which is traced too."""
    rng = setup.rng("planner")
    choice, other = rng.sample(list(_DIRECTIONS), 2)
    if setup.model:
        answer = setup.model.invoke(f"{_notes(state)}\n\nWhich angle suits these notes, {choice} or {other}? Name it.")
        choice, other = (other, choice) if other in answer.text.lower() else (choice, other)
    otel_agents.decision(
        "it makes the stronger opening",
        choice=choice,
        rejected={other: "one article has room for one angle"},
        confidence=round(rng.uniform(0.6, 0.85), 2),
    )
    state["direction"] = choice


@traceable
def writer(state: Article, setup: Setup) -> Article:
    if setup.model:
        draft = setup.model.invoke(
            f"{_notes(state)}\n\nWrite one paragraph on {state['direction']} from these notes alone. End each "
            "sentence with its citation, exactly as it is given above."
        ).text
    else:
        rng, lead = setup.rng("writer"), _DIRECTIONS[state["direction"]]
        ordered = sorted(state["research"], key=lambda each: each["file"] != lead)
        draft = " ".join(_cited(each, rng.choice(_OPENINGS) if index else "") for index, each in enumerate(ordered))
    if setup.distorts:
        draft = draft.replace("48,200", "84,200")
    if setup.invents:
        draft += " Riders have saved 3,700 tonnes of carbon dioxide."
    return {**state, "draft": draft}


@traceable
def reviewer(state: Article) -> Article:
    problems = otel_agents.audit(otel_agents.current_run(), state["draft"]).problems
    otel_agents.decision("audited the draft against the sources", choice="revise" if problems else "publish")
    return {**state, "feedback": [f'"{each.text}" is {each.verdict}: {each.reason}' for each in problems]}


@otel_agents.pipeline("writer", agents=[researcher, budgeting, planner, writer, reviewer])
def write_article(state: Article, setup: Setup) -> Article:
    state = budgeting(researcher(state, setup), setup)
    planner(state, setup)
    return reviewer(writer(state, setup))


def _cited(excerpt: Excerpt, opening: str = "") -> str:
    text = excerpt["text"].removesuffix(".")
    text = opening + text[0].lower() + text[1:] if opening else text
    return f"{text} (source: {excerpt['file']}, paragraph {excerpt['paragraph']})."


def _notes(state: Article) -> str:
    return "\n".join(map(_cited, state["research"]))
