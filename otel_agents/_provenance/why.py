"""`why`: where a value first appeared, who carried it and who dropped it."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from otel_agents._model.notes import ModelCall, copies
from otel_agents._model.run import Run, unwrap
from otel_agents._provenance.chain import ChainBuilder
from otel_agents._provenance.links import FROM_AN_EARLIER_RUN, Chain, Invention
from otel_agents._provenance.results import IN_A_PROMPT, IN_A_REPLY, Link, Provenance
from otel_agents._provenance.search import ValueSearch
from otel_agents._provenance.wording import handler, summarise
from otel_agents._record.moment import RunAsOf
from otel_agents._record.run import RunRecord
from otel_agents._values.patch import to_pointer
from otel_agents._values.unknown import UnknownValue, doubt, doubts_set_aside

# Of several appearances in one step, the one with the lowest rank is the origin.
_RANKS = {"given": 0, "inherited": 0, "read": 1, "introduced": 2, "wrote": 2, "rejected": 3, "computed": 4}
_MAX_TURNS = 200
_LOSSES = ("dropped", "omitted", "hidden")
HOW_TO_RECORD_TEXT = (
    "Message text was not recorded: run the app with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY."
)
_HOW_TO_CUT_LESS = "To record more, raise OTEL_AGENTS_MAX_STRING_LENGTH or OTEL_AGENTS_MAX_EVENT_SIZE."


def why(run: Run, value: object) -> Provenance:
    """Follow a number, a date or a phrase through a run, live or stored."""
    in_this_turn = _in_one_turn(run, value)
    found = _with_earlier_turns(in_this_turn, unwrap(run).record, value)
    if found.verdict == "unknown":
        doubt((found.gaps or in_this_turn.gaps)[0])
    return found


def inventors(run: Run, values: Iterable[str]) -> tuple[str, ...]:
    """The nodes or agents that certainly brought any of these values in from nothing. It raises no doubt."""
    found = []
    for value in values:
        with doubts_set_aside(), contextlib.suppress(ValueError):
            origin = why(run, value).origin
            if origin and origin.action == "introduced" and origin.node:
                found.append(origin.agent if origin.call and origin.agent else origin.node)
    return tuple(dict.fromkeys(found))


def _with_earlier_turns(found: Provenance, record: RunRecord, value: object) -> Provenance:
    latest = found
    for _ in range(_MAX_TURNS):
        is_inherited = not latest.origin and any(link.action == "inherited" for link in latest.chain)
        if not (is_inherited and (previous := _previous_turn(record))):
            break
        record = previous
        with doubts_set_aside():
            latest = _in_one_turn(Run(record), value)
    if found.origin or latest is found:
        return found
    if not latest.origin:
        if not latest.chain:
            return found
        # The earlier turn cannot name an origin either, but it has the first sighting, and the reason.
        summary = f"{latest.summary} That was in an earlier turn, the run {record.id}."
        gaps = tuple(dict.fromkeys((*latest.gaps, *found.gaps)))
        return replace(found, chain=(*latest.chain, *found.chain), gaps=gaps, summary=summary)
    # It was in the state when this turn began, so no gap in this turn can hide its origin.
    joined = replace(
        latest,
        verdict="traced" if found.paths or found.lost else "unknown",
        lost=found.lost,
        chain=(*latest.chain, *found.chain),
        paths=found.paths,
        gaps=tuple(gap for gap in found.gaps if gap != FROM_AN_EARLIER_RUN),
    )
    return replace(joined, summary=f"{summarise(joined)} It began in an earlier turn, the run {record.id}.")


def _previous_turn(record: RunRecord) -> RunRecord | None:
    with doubts_set_aside(), contextlib.suppress(UnknownValue):
        return record.load_previous_turn() if record.load_previous_turn else None
    return None


def _in_one_turn(run: Run, value: object) -> Provenance:
    chain, as_of = Chain(ValueSearch(value)), unwrap(run)
    earlier = as_of.record.load_resumed() if as_of.record.load_resumed else []
    builder = ChainBuilder(chain, as_of.record)
    builder.follow(as_of.visible_steps(), earlier)
    held = builder.state.keys.values()
    paths = tuple(to_pointer(path) for _, found in sorted(builder.state.keys.items()) for path in found.hits)
    invention, lost = _invention(chain), None
    origin = invention.link if invention else _origin(chain)
    fate_is_unknown = not paths and (bool(as_of.record.problems) or any(found.gaps for found in held))
    if not (paths or fate_is_unknown):
        lost = _loss(chain)
        # Who dropped it, or whether a kept source held it too, may be among what cannot be read.
        if lost and ((lost.kind == "node" and not lost.node) or (lost.action != "dropped" and chain.gaps)):
            chain.gaps.setdefault(f"the record does not say which node of step {lost.step} dropped it")
            lost, fate_is_unknown = None, True
    is_unknown = (fate_is_unknown or not origin or bool(as_of.record.problems)) and bool(chain.gaps)
    gaps, basis = tuple(chain.gaps), _basis(as_of, chain.search, origin, earlier)
    verdict: Literal["traced", "absent", "unknown"] = "unknown" if is_unknown else "traced" if origin else "absent"
    result = Provenance(chain.search.text, verdict, origin, lost, tuple(chain.links), paths, gaps, "", basis)
    result = replace(result, route=_route(chain, origin) if origin and paths else ())
    if invention:
        nearest = chain.search.nearest(chain.reader.prompt(invention.call), invention.link.text)
        result = replace(result, call=copies(ModelCall, [invention.call])[0], nearest=nearest)
    needs_text = is_unknown and as_of.record.lacks_message_text and chain.met_withheld_text
    was_cut = is_unknown and not origin and any(gap.endswith(" was cut") for gap in gaps)
    cure = HOW_TO_RECORD_TEXT if needs_text else _HOW_TO_CUT_LESS if was_cut else ""
    return replace(result, summary=f"{summarise(result)} {cure}".rstrip())


def _invention(chain: Chain) -> Invention | None:
    """The first call that made the value up, unless a model had by then been shown it and passed it on."""
    first = min(chain.inventions, key=lambda each: each.call.end_time, default=None)
    return None if first is None or any(time < first.call.end_time for time in chain.repeated_at) else first


def _route(chain: Chain, origin: Link) -> tuple[str, ...]:
    after = itertools.dropwhile(lambda link: link is not origin, chain.links)
    # A node of the same step whose own code put the value into a prompt did not get it from the origin.
    own = (link for link in chain.links if link.action == "introduced" and link.detail == IN_A_PROMPT)
    beside = {_task(link) for link in own if link.step == origin.step} - {_task(origin)}
    carried = (link for link in after if link.action == "carried" and link.node and _task(link) not in beside)
    names = map(handler, (origin, *carried))
    return tuple(name for name, _ in itertools.groupby(names))


def _task(link: Link) -> tuple[object, ...]:
    return link.node, link.step, link.via


def _basis(as_of: RunAsOf, search: ValueSearch, origin: Link | None, earlier: Sequence[RunRecord]) -> Link | None:
    """The origin of a figure that the node which introduced the value may have rounded or converted."""
    if not (origin and origin.action == "introduced" and search.amount):
        return None
    chain = Chain(ValueSearch(search.text, roughly=True))
    ChainBuilder(chain, as_of.record).follow(as_of.visible_steps(), earlier)
    same = (link for link in chain.links if _task(link) == _task(origin))
    handled = next((link for link in same if link.kind == "node"), None)
    if handled and origin.detail == IN_A_REPLY and handled.detail == IN_A_PROMPT:
        return _origin(chain)
    return _origin(chain) if handled and handled.action == "carried" else None


def _origin(chain: Chain) -> Link | None:
    """The first appearance, or None if an earlier one may lie in what cannot be read."""
    placed = list(zip(chain.links, chain.places, strict=True))
    firsts = [(link, place) for link, place in placed if link.action in _RANKS] or placed
    if not firsts:
        return None
    # Nodes of one step have no order, so the kind of appearance decides among them.
    first, (step, _) = firsts[0]
    same_step = [(link, place) for link, place in firsts if place[0] == step and link.step == first.step]
    link, (_, gaps) = min(same_step, key=lambda pair: _RANKS.get(pair[0].action, 9) if pair[0].via == first.via else 10)
    if link.action == "read" or (link.action == "given" and step == 0):
        gaps = chain.gaps_at_start[step]
    elif link.action == "rejected":
        gaps = [*chain.gaps_at_start, len(chain.gaps)][step + 1]
    return None if gaps or link.action == "inherited" else link


def _loss(chain: Chain) -> Link | None:
    for actions in (_LOSSES, ("rejected",)):
        if found := [link for link in chain.links if link.action in actions]:
            return None if found[-1].action == "hidden" else found[-1]
    return None
