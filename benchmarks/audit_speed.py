"""Whether `audit` stays linear in the size of the sources.

    python benchmarks/audit_speed.py

A usual report has 40 sentences, half of them with a figure that is in no source, and rests on 20 sources of about
2,500 characters. A figure is the median CPU time of three audits, as a multiple of the usual report's.
"""

import gc
import itertools
import json
import random
import resource
import statistics
import time
from collections.abc import Callable

from langchain_core.language_models import GenericFakeChatModel
from opentelemetry.sdk.trace import TracerProvider
from overhead import table

import otel_agents

SENTENCES, SOURCES, ROUNDS = 40, 20, 3
MOST_BYTES, MOST_SECONDS = 4 * 2**30, 900
THINGS = ("revenue", "exports", "wages", "rents", "orders", "refunds", "stock", "freight")
PLACES = ("Lisbon", "Osaka", "Denver", "Lagos", "Quito", "Perth")


def fact(dice: random.Random) -> str:
    amount = dice.randrange(10_000, 999_999)
    return f"In {dice.choice(PLACES)}, {dice.choice(THINGS)} came to ${amount:,} in {dice.randrange(2000, 2025)}."


def prose(dice: random.Random) -> str:
    return "\n\n".join(" ".join(fact(dice) for _ in range(5)) for _ in range(11))


def tables(dice: random.Random) -> str:
    rows = [["", *range(2019, 2025)]]
    rows += [[" ".join(name), *dice.sample(range(999, 9999), 6)] for name in itertools.product(PLACES, THINGS)]
    return "\n".join(" | ".join(map(str, row)) for row in rows)


def records(dice: random.Random) -> str:
    found = itertools.product(PLACES, THINGS)
    return json.dumps([{"city": place, thing: dice.randrange(9999), "open": True} for place, thing in found])


def run_on(texts: list[str], *, registers: bool) -> otel_agents.Run:
    @otel_agents.traceable
    def read(state: dict[str, str], number: int) -> dict[str, str]:
        if registers:
            otel_agents.source(f"{number}.txt", texts[number])
            return state
        return {"notes": GenericFakeChatModel(messages=iter([texts[number][:200]])).invoke(texts[number]).text}

    with otel_agents.pipeline("report") as report:
        state: dict[str, str] = {}
        for number in range(len(texts)):
            state = read(state, number)
    return report.run


def seconds(make: Callable[[random.Random], str], registers: bool, sources: int, sentences: int) -> float:
    dice = random.Random(0)
    texts = [make(dice) for _ in range(sources)]
    # Prose is quoted, and of tables and records only a line is.
    true = [text.partition(". ")[0].splitlines()[-1][:60] + "." for text in dice.choices(texts, k=sentences // 2)]
    report, run = "\n\n".join(f"{each} {fact(dice)}" for each in true), run_on(texts, registers=registers)
    taken = []
    for _ in range(ROUNDS):
        gc.collect()  # or the last round's readings would still be at hand
        start = time.process_time()
        if not otel_agents.audit(run, report).problems:
            raise SystemExit("no invented figure was found, so the search for one was not timed")
        taken.append(time.process_time() - start)
    return statistics.median(taken)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    otel_agents.instrument(tracer_provider=TracerProvider())
    shapes = {"prose": (prose, True), "tables": (tables, True), "JSON": (records, True), "prompts": (prose, False)}
    rows = []
    for name, shape in shapes.items():
        usual = seconds(*shape, SOURCES, SENTENCES)
        larger = seconds(*shape, 10 * SOURCES, SENTENCES), seconds(*shape, SOURCES, 10 * SENTENCES)
        rows.append([name, f"{usual:.2f} s", *(f"{each / usual:.1f}x" for each in larger)])
    table(["Sources", "Usual", "10x the sources", "10x the text"], rows)


if __name__ == "__main__":
    main()
