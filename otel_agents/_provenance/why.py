"""`why`: where a value first appeared, who carried it and who dropped it."""

from collections.abc import Sequence

from otel_agents._model.run import Run, unwrap
from otel_agents._provenance.links import Link, Provenance
from otel_agents._provenance.needle import Needle
from otel_agents._provenance.trail import Findings, Trail
from otel_agents._provenance.wording import summarise
from otel_agents._record.run import RunRecord
from otel_agents._values.patch import to_pointer
from otel_agents._values.unknown import doubt

# Within a step, which of several first appearances is the origin.
_RANKS = {"given": 0, "inherited": 0, "read": 1, "introduced": 2, "wrote": 2, "rejected": 3, "computed": 4}
_LOSSES = ("dropped", "omitted", "hidden")


def why(run: Run, value: object) -> Provenance:
    """Follow a number, a date or a phrase through a run, live or stored."""
    return trace_value(run, value)


def trace_value(run: Run, value: object, earlier: Sequence[RunRecord] = ()) -> Provenance:
    """`earlier` are the invocations that a resumed run continues, if they are at hand."""
    findings = Findings(Needle(value))
    trail = Trail(findings, unwrap(run).record)
    trail.follow(unwrap(run).visible_steps(), earlier)
    held = trail.state.keys.values()
    paths = tuple(to_pointer(path) for _, found in sorted(trail.state.keys.items()) for path in found.hits)
    origin, lost = _origin(findings), None
    fate_is_open = not paths and (bool(unwrap(run).record.problems) or any(found.gaps for found in held))
    if not (paths or fate_is_open):
        lost = _loss(findings)
        # Who dropped it, or whether a kept source held it too, may be among what cannot be read.
        if lost and ((lost.kind == "node" and not lost.node) or (lost.action != "dropped" and findings.gaps)):
            findings.gaps.setdefault(f"the record does not say which node of step {lost.step} dropped it")
            lost, fate_is_open = None, True
    is_open = (fate_is_open or not origin or bool(unwrap(run).record.problems)) and bool(findings.gaps)
    if is_open:
        doubt(next(iter(findings.gaps)))
    gaps, chain = tuple(findings.gaps), tuple(findings.links)
    basis = _basis(run, findings.needle, origin, earlier)
    summary = summarise(findings.needle.text, origin, basis, lost, chain, paths, gaps if is_open else ())
    verdict = "unknown" if is_open else "traced" if origin else "absent"
    return Provenance(findings.needle.text, verdict, origin, lost, chain, paths, gaps, summary, basis)  # type: ignore[arg-type]


def _basis(run: Run, needle: Needle, origin: Link | None, earlier: Sequence[RunRecord]) -> Link | None:
    if not (origin and origin.action == "introduced" and needle.amount):
        return None
    findings = Findings(Needle(needle.text, roughly=True))
    Trail(findings, unwrap(run).record).follow(unwrap(run).visible_steps(), earlier)
    same = (
        link for link in findings.links if (link.node, link.step, link.via) == (origin.node, origin.step, origin.via)
    )
    handled = next((link.action for link in same if link.kind == "node"), None)
    return _origin(findings) if handled == "carried" else None


def _origin(findings: Findings) -> Link | None:
    placed = list(zip(findings.links, findings.places, strict=True))
    firsts = [(link, place) for link, place in placed if link.action in _RANKS] or placed
    if not firsts:
        return None
    # A subgraph's steps are in order, but siblings have none.
    first, (step, _) = firsts[0]
    rivals = [(link, place) for link, place in firsts if place[0] == step and link.step == first.step]
    link, (_, gaps) = min(rivals, key=lambda pair: _RANKS.get(pair[0].action, 9) if pair[0].via == first.via else 10)
    if link.action == "read" or (link.action == "given" and step == 0):
        gaps = findings.gaps_at_start[step]
    elif link.action == "rejected":
        gaps = [*findings.gaps_at_start, len(findings.gaps)][step + 1]
    return None if gaps or link.action == "inherited" else link


def _loss(findings: Findings) -> Link | None:
    for actions in (_LOSSES, ("rejected",)):
        if found := [link for link in findings.links if link.action in actions]:
            return None if found[-1].action == "hidden" else found[-1]
    return None
