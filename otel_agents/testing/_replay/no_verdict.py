"""Finds what keeps a run from saying anything about the app: a miss, a model that was down, or a missing key."""

import re
from collections.abc import Iterator
from dataclasses import replace

from otel_agents import _semconv as semconv
from otel_agents._record.notes import ModelCallRecord
from otel_agents._values.secrets import MASK, scrub
from otel_agents.testing._golden.case import Case
from otel_agents.testing._playback import places
from otel_agents.testing._playback.draft import described, unrepeated_write
from otel_agents.testing._playback.playback import Playback
from otel_agents.testing._playback.recording import RecordedCall
from otel_agents.testing._redactor import RunRedactor
from otel_agents.testing._replay.case_run import CaseRun, Problem, undecided_case

_KEY_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9_]*_API_(?:KEY|TOKEN)\b")
_NO_KEY = re.compile(r"(?i)(?:missing|no|find|set|provide|resolve)\b.{0,60}(?:api[_ ]key|credentials|authentication)")
_MAX_MISSES = 4
_IF_MEANT = "If the case tests what the app does without its model, set expect.may_fall_back"


def key_hint(error_text: str, *, offline: bool) -> str | None:
    """What to do, if the error is that of a client which was made without a key."""
    variable = _KEY_VARIABLE.search(error_text)
    if not (variable or (_NO_KEY.search(error_text) and re.search(r"(?i)openai|anthropic|google|gemini", error_text))):
        return None
    name = variable[0] if variable else "its key"
    if offline:
        return (
            f"a client wants a key as it is made. Nothing is sent offline, so any text will do: set {name} to `unused`"
        )
    return f"a client has no key. Set {name}, or answer its calls from a recording, with --offline"


def reviewed(case: Case, case_run: CaseRun) -> CaseRun:
    """The run, with a doubt in place of the problems that are not the app's."""
    playback, text = case_run.injector.playback, RunRedactor(case_run.run).text if case_run.run else scrub
    notes = [*case_run.notes, *(_notes(playback) if playback and playback.source.offline else ())]
    if (doubt := next(_doubts(case, case_run), None)) is None:
        calls = [] if playback or case.expect.may_fall_back else _model_calls(case_run)
        if errors := [call.error for call in calls if call.error]:
            notes.append(f"{len(errors)} of {len(calls)} model calls failed, the first with {errors[0].type}")
        return replace(case_run, notes=notes)
    doubt = replace(doubt, message=text(doubt.message), details=list(map(text, doubt.details)))
    before = playback.violated_before if playback else ()
    real = [problem for problem in case_run.problems if problem.kind == "invariant" and problem.name in before]
    return replace(case_run, problems=[*real, doubt], notes=notes, is_void=True)


def _doubts(case: Case, case_run: CaseRun) -> Iterator[Problem]:
    playback = case_run.injector.playback
    offline = playback is not None and playback.source.offline
    if playback and playback.misses:
        first, *others = sorted(playback.misses, key=lambda miss: miss.message)
        yield undecided_case(first.message, *first.details, *(f"also, {miss.message}" for miss in others[:_MAX_MISSES]))
    for crash in (problem for problem in case_run.problems if problem.kind == "crash"):
        was_recorded = playback and any(call.answer.error for call in playback.used_calls)
        if not was_recorded and (hint := key_hint(crash.message, offline=offline)):
            yield undecided_case(hint, crash.message, *crash.details)
    for failure in case_run.failures if playback and offline and playback.masked else ():
        if MASK in str([failure.message, failure.details]) or failure.message.startswith("TypeError"):
            cure = f"Put a made-up value in the place of {MASK} in that answer."
            yield undecided_case(f"it may have failed only on the {MASK} in a recorded answer", str(failure), cure)
    if playback and case_run.failures and (skipped := _skipped_writes(playback)):
        yield undecided_case(unrepeated_write(skipped[0]), *map(str, case_run.failures))
    if not case.expect.may_fall_back:
        yield from _model_never_asked(case_run, playback) if playback and offline else _model_down(case_run)


def _skipped_writes(playback: Playback) -> list[RecordedCall]:
    return [call for call in playback.used_calls if call.stores and not playback.source.lets_run(call)]


def _model_calls(case_run: CaseRun) -> list[ModelCallRecord]:
    notes = (note for record in case_run.injector.records for node in record.all_attempts() for note in node.notes[:])
    return [note for note in notes if isinstance(note, ModelCallRecord) and not (note.refused or note.wrapped)]


def _model_down(case_run: CaseRun) -> Iterator[Problem]:
    calls = _model_calls(case_run)
    # A stream that the app stopped reading has given a reply. One that a sibling's failure cut off says nothing.
    if any(call.outcome == semconv.OK or (call.error is None and type(call.replies) is list) for call in calls):
        return
    errors = [call.error for call in calls if call.error]
    if errors or (calls and (case_run.run is None or case_run.run.outcome == semconv.OK)):
        first = f"{errors[0].type}: {errors[0].message[:300]}" if errors else "none of them answered in time"
        made = "the only model call" if len(calls) == 1 else f"all {len(calls)} model calls"
        cures = [key_hint(first, offline=False) or "To run without the model, record the case, and pass --offline"]
        yield undecided_case(
            f"no model call succeeded: {made} failed", first, *(f"{cure}." for cure in (*cures, _IF_MEANT))
        )


def _model_never_asked(case_run: CaseRun, playback: Playback) -> Iterator[Problem]:
    """An app that cannot make its client may fall back without any call."""
    calls, injector = playback.source.index.calls, case_run.injector
    if case_run.run is None or case_run.run.outcome != semconv.OK or playback.asked_a_model:
        return
    ran = (task for task in injector.tasks.values() if task.ran_its_code)
    callers = {call.by for call in calls if call.kind == "model" and not call.answer.error}
    paths = {places.of_live_node(task.recorder, task.attempt).by for task in ran if task.attempt}
    if silent := sorted(paths & callers):
        hint = "If its client could not be made without a key, set that to any text."
        yield undecided_case(
            f"{silent[0]} called a model when it was recorded, and no node does now", hint, f"{_IF_MEANT}."
        )


def _notes(playback: Playback) -> Iterator[str]:
    for now, then in sorted(playback.other_models.items()):
        yield f"the answers are those of {then}, so they say nothing about {now}, which the app now calls"
    yield from map(unrepeated_write, _skipped_writes(playback)[:1])
    for call in playback.masked[:1]:
        yield f"the answer to {described(call)} has {MASK} in place of a secret or redacted value"
