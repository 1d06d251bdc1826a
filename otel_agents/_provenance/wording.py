"""A value's way through a run, in words."""

from collections.abc import Iterable

from otel_agents._provenance.results import Link, Provenance, recorded_writes
from otel_agents._values.render import first_few

_MAX_NAMED = 4


def listed(names: Iterable[str]) -> str:
    return first_few(list(dict.fromkeys(names)), _MAX_NAMED)


def actor(link: Link) -> str:
    if link.kind == "reducer":
        return f"the reducer {link.detail}"
    if link.kind == "input":
        return "the caller" if link.detail.startswith(("by ", "between ")) else "the input"
    return "/".join((*link.via, link.node or "some node"))


def place(link: Link) -> str:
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
        return f"Where {value} came from is not known: {listed(gaps)}. It is first seen in step {chain[0].step}."
    unseen = ", and is in nothing that the trace shows it was given" * (origin.action == "introduced" and not basis)
    sentences = [f"{value} {_beginning(origin)}{unseen}."]
    if basis:
        sentences.append(f"It may be rounded or converted from a figure that {_beginning(basis)}.")
    if others := [link for link in chain if link.action == "introduced" and actor(link) != actor(origin)]:
        sentences.append(f"It was also written by {listed(map(actor, others))}, from nothing in the trace.")
    if gaps:
        sentences.append(f"What became of it is not known: {listed(gaps)}.")
    elif found.paths:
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


def _writers(link: Link) -> str:
    return listed(node for node, _ in recorded_writes(link)) or "an earlier invocation"
