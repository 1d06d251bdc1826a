"""A conversation in a terminal, and as JSON."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.text import Text

from otel_agents import _semconv as semconv
from otel_agents._record.notes import ModelCallRecord
from otel_agents._record.usage import total
from otel_agents._values.document import MISSING
from otel_agents._values.render import words
from otel_agents._views.account import RunAccount
from otel_agents._views.messages import WHOLE, call_text
from otel_agents._views.run_json import summary_of_record
from otel_agents._views.terminal import Indented, Part, outcome_text, plain
from otel_agents._views.transcript import ANSWER, CALL, DENIED, FAILED, QUESTION, Turn, Utterance, notes_on
from otel_agents._views.wording import call_facts, clock, counted, iso_time, usage_facts, whereabouts

_RESULT, _TEXT = 500, 4000


def thread_parts(thread_id: str, turns: Sequence[Turn], *, full: bool) -> Iterator[Part]:
    facts = [counted(len(turns), "turn"), *usage_facts(total(turn.usage for turn in turns))]
    yield plain(f"thread {thread_id}", "bold") + plain(f"  {' · '.join(facts)}", "dim")
    for number, turn in enumerate(turns, 1):
        yield Text()
        for index, (run, said) in enumerate(turn.parts):
            yield _run_title(run, "resumed" if index else f"turn {number}")
            yield Indented([*transcript_parts(said, full=full), *_remarks(run)], 2)
    yield from (plain(note, "dim") for note in notes_on(part for turn in turns for part in turn.parts))


def _run_title(run: RunAccount, title: str) -> Text:
    record = run.record
    facts = " · ".join((record.title, clock(record.start_time), f"run {record.id}", *usage_facts(run.usage)))
    return Text.assemble(plain(title, "bold"), "  ", outcome_text(run.outcome), "  ", plain(facts, "dim"))


def _remarks(run: RunAccount) -> Iterator[Text]:
    record = run.record
    yield from (plain(f"✗ {name} violated", "bold red") for name in run.violations())
    yield from (plain(f"! {kind}", "yellow") for kind in dict.fromkeys(hazard.kind for hazard in record.hazards()))
    if where := whereabouts(record.progress, record.end_time, run.outcome):
        yield plain(where, "bold yellow")
    elif run.problems:
        yield plain(f"incomplete: {run.problems[0]}", "bold yellow")


def transcript_parts(said: Iterable[Utterance], *, full: bool) -> Iterator[Part]:
    """`full` adds the prompts, and cuts nothing."""
    for each in said:
        yield _heading(each, WHOLE if full else _RESULT)
        yield Indented(_body(each, full=full), 4)


def _heading(said: Utterance, limit: int) -> Text:
    if said.kind == CALL:
        line = plain(f"{said.who} calls ", "dim") + plain(call_text(said.name, said.arguments, limit), "cyan")
    else:
        style = "bold yellow" if said.kind in (QUESTION, ANSWER) else "bold"
        line = plain(said.who, style) + plain(said.verb and f" {said.verb}")
    if said.status:
        line += plain(f"  {said.status}", "bold red" if said.status in (FAILED, DENIED) else "yellow")
    facts = call_facts(said.call) if said.call else usage_facts(said.run.usage) if said.run else []
    return line + plain(f"  {' · '.join(facts)}" if facts else "", "dim")


def _body(said: Utterance, *, full: bool) -> Iterator[Part]:
    limit = WHOLE if full else _RESULT
    for message in said.prompt() if full else ():
        yield from _lines(f"prompt, {message.role}: {message.whole_text}", WHOLE, "dim")
    yield from _lines(said.reasoning and f"(thought: {said.reasoning})", limit, "dim")
    yield from _lines(said.text, WHOLE if full else _TEXT)
    yield from (plain(f"requested: {call_text(it.name, it.arguments, limit)}", "cyan") for it in said.requests)
    yield from transcript_parts(said.inner, full=full)
    yield from _lines(said.result and f"→ {said.result}", limit)
    yield from _lines(said.reason, limit, "red")


def _lines(text: str, limit: int, style: str = "") -> Iterator[Text]:
    cut = words(text, limit) + " (--full shows it all)" * (len(text) > limit)
    return (plain(line.expandtabs(4), style) for line in (cut.replace("\r\n", "\n").split("\n") if text else ()))


def thread_json(thread_id: str, turns: Sequence[Turn], *, full: bool) -> dict[str, Any]:
    listed = [{"runs": [transcript_json(run, said, full=full) for run, said in turn.parts]} for turn in turns]
    return {"thread_id": thread_id, "usage": total(turn.usage for turn in turns)._asdict(), "turns": listed}


def transcript_json(run: RunAccount, said: Iterable[Utterance], *, full: bool) -> dict[str, Any]:
    return {**summary_of_record(run), "transcript": [_utterance_json(each, full) for each in said]}


def _utterance_json(said: Utterance, full: bool) -> dict[str, Any]:
    found: dict[str, Any] = {"kind": said.kind, "who": said.who, "status": said.status or semconv.OK}
    optional: dict[str, Any] = {name: getattr(said, name) for name in ("name", "text", "reasoning", "result", "reason")}
    optional["requests"] = [{"name": it.name, "arguments": _given(it.arguments)} for it in said.requests]
    optional["prompt"] = [{"role": it.role, "text": it.whole_text} for it in said.prompt()] if full else None
    optional["start_time"] = said.call and iso_time(said.call.time)
    optional["inner"] = [_utterance_json(each, full) for each in said.inner]
    if said.kind == CALL:
        found["arguments"] = _given(said.arguments)
    if isinstance(said.call, ModelCallRecord):
        found.update({name: getattr(said.call, name) for name in ("input_tokens", "output_tokens", "cost")})
    return {**found, **{name: value for name, value in optional.items() if value}}


def _given(doc: Any) -> Any:
    return None if doc is MISSING else doc
