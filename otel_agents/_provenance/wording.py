"""A value's way through a run, in words."""

import itertools
from collections.abc import Iterable

from otel_agents._provenance.results import IN_A_PROMPT, IN_A_REPLY, Link, Provenance, recorded_writes
from otel_agents._values.render import first_few

_MAX_NAMED = 4
_MAX_ROUTE = 8


def listed(names: Iterable[str]) -> str:
    return first_few(list(dict.fromkeys(names)), _MAX_NAMED)


def actor(link: Link) -> str:
    if link.kind == "reducer":
        return f"the reducer {link.detail}"
    if link.kind == "input":
        return "the caller" if link.detail.startswith(("by ", "between ")) else "the input"
    return "/".join((*link.via, link.node or "some node"))


def handler(link: Link) -> str:
    """Who had the value, in the terms of agents and tools."""
    return link.path if link.kind == "source" else actor(link) if not link.agent else link.agent


def place(link: Link) -> str:
    if link.call and link.kind == "node":
        return f"in the {'reply' if link.detail == IN_A_REPLY else 'prompt'} of model call {link.call}"
    if link.kind == "source":
        return link.path + (f", paragraph {link.paragraph}" if link.paragraph else "")
    if link.kind == "reducer" or not link.detail:
        return link.path
    return link.detail if link.detail.startswith("in ") else f"{link.path}, {link.detail}"


def summarise(found: Provenance) -> str:
    value, origin, basis, lost, chain = found.value, found.origin, found.basis, found.lost, found.chain
    # Gaps that leave nothing open are not worth a mention.
    gaps = found.gaps if found.verdict == "unknown" else ()
    if not chain and gaps:
        return f"{value} is not in what can be read of this run: {listed(gaps)}."
    if not chain:
        return f"{value} appears nowhere in this run."
    if origin is None:
        first = chain[0]
        seen = f"step {first.step}"
        if first.detail == IN_A_REPLY and first.call:
            seen = f"the reply of model call {first.call} of {_author(first)} ({actor(first)}, {seen})"
        return f"Where {value} came from is not known: {listed(gaps)}. It is first seen in {seen}."
    is_unseen = origin.action == "introduced" and not (basis or found.call or origin.detail == IN_A_PROMPT)
    sentences = [f"{value} {_beginning(origin)}{', and is in nothing that the trace shows it was given' * is_unseen}."]
    if found.nearest:
        sentences.append(f"The nearest figure in that prompt is {found.nearest}.")
    before = itertools.takewhile(lambda link: link is not origin, chain)
    if found.call and (known := next((link for link in before if link.action in ("given", "read")), None)):
        sentences.append(f"The run also had it at {place(known)}, which that call was not shown.")
    if basis:
        sentences.append(f"It may be rounded or converted from a figure that {_beginning(basis)}.")
    made = [link for link in chain if link.action == "introduced" and link.detail != IN_A_PROMPT]
    if others := [link for link in made if _author(link) != _author(origin) and (link.call or not found.call)]:
        sentences.append(f"It was also written by {listed(map(_author, others))}, from nothing in the trace.")
    if gaps:
        sentences.append(f"What became of it is not known: {listed(gaps)}.")
    elif found.paths:
        if len(found.route) > 1:
            route = found.route if len(found.route) <= _MAX_ROUTE else (*found.route[:4], "…", *found.route[-3:])
            sentences.append(f"Its way was {' → '.join(route)}.")
        sentences.append(f"The state holds it at {listed(found.paths)}.")
    elif lost and lost.action == "omitted":
        sentences.append(f"{actor(lost)} left it out of what it wrote in step {lost.step}.")
    elif lost and lost.action == "dropped":
        merging = f", merging the writes of {_writers(lost)}" if lost.kind == "reducer" else ""
        sentences.append(f"It was dropped from {lost.path} by {actor(lost)} in step {lost.step}{merging}.")
    else:
        sentences.append("It is not in the state.")
    return " ".join(sentences)


def _beginning(link: Link) -> str:
    who, where = f"{actor(link)} in step {link.step}", place(link)
    at = f"at {where}" if where.startswith("/") else where
    if link.detail in (IN_A_PROMPT, IN_A_REPLY):
        call = f"model call {link.call} of {_author(link)}" if link.call else f"a model call of {_author(link)}"
        call += f" (step {link.step})" if _author(link) == actor(link) else f" ({actor(link)}, step {link.step})"
        if link.detail == IN_A_PROMPT:
            return f"was put by the app's code into the prompt of {call}"
        return f"began in {call}: the reply holds it, and the prompt does not"
    if link.action == "given":
        return f"came from outside the agents, {at}" if link.detail else f"came with the input, {at}"
    if link.action == "read":
        return f"comes from {where}, read by {who}"
    if link.action == "rejected":
        return f"is in {where}, which was rejected by {who}: {link.detail.rstrip('.')}"
    if link.action == "computed":
        return f"was computed by {who}, {at}, from the writes of {_writers(link)}"
    if link.action == "mentioned":
        return f"is only mentioned by {who}, {at}"
    return f"first appears in the output of {who}, {at}"


def _author(link: Link) -> str:
    return link.agent if link.agent and link.call else actor(link)


def _writers(link: Link) -> str:
    return listed(node for node, _ in recorded_writes(link)) or "an earlier invocation"
