"""Findings in words, in a terminal and as JSON."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from otel_agents._findings import traits
from otel_agents._findings.contrast import IS, LACKS, TraitGap
from otel_agents._findings.survey import MAX_COMPARED, CauseGroup, Survey
from otel_agents._record.causes import ERROR, HAZARD
from otel_agents._record.notes import Hazard, Verdict
from otel_agents._values.render import brief, public_name, words
from otel_agents._views.terminal import Indented, Part, plain
from otel_agents._views.wording import clock, counted, hazard_meaning, iso_time

# With fewer runs on either side, hardly any difference can be told from chance.
_FEW = 5


def cause_name(group: CauseGroup) -> str:
    return public_name(group.cause.name) if group.cause.kind == ERROR else group.cause.name


def cause_place(group: CauseGroup) -> str:
    return group.cause.place and f"{'on' if group.cause.kind == HAZARD else 'in'} {group.cause.place}"


def example_message(group: CauseGroup) -> str:
    detail = group.detail
    if isinstance(detail, Hazard):
        return hazard_meaning(detail)
    return detail.message if isinstance(detail, Verdict) else detail


def gap_text(found: TraitGap) -> str:
    kind, agent, name, aspect, path = found.subject
    lacks, value = found.relation == LACKS, "(empty)" if found.value == traits.EMPTY else brief(found.value, 100)
    is_what = f"= {value}" if found.relation == IS else f"of {found.relation} {value}"
    if kind == traits.VERSION:
        return f"the version was {found.value}"
    if kind == traits.TAG:
        return f"{name} was {value}" if aspect else f"it {'lacked' if lacks else 'had'} the tag {name}"
    if kind == traits.INPUT:
        return f"it was given {name}{path} {is_what}"
    if kind == traits.MODEL:
        return f"{agent} used the model {found.value}"
    if kind == traits.DECISION:
        return f"{agent} chose {found.value if type(found.value) is str else is_what.partition(' ')[2]}"
    if kind == traits.WRITE:
        return f"{agent} did not write {name}" if lacks else f"{agent} wrote {name}{path} {is_what}"
    if kind == traits.NODE:
        return f"the node {name}{f' of {agent}' * (agent != name)} {'did not run' if lacks else 'ran'}"
    if aspect == traits.ARGUMENT:
        return f"{agent} called {name} with {path.lstrip('.') or 'an argument'} {is_what}"
    if aspect == traits.RESULT:
        return f"the tool {name} gave {agent} {path.lstrip('.') or 'a result'} {is_what}"
    if aspect == traits.FAILURE:
        return f"the tool {name} of {agent} failed with {public_name(str(found.value))}"
    return f"{agent} {'did not call' if lacks else 'called'} the tool {name}"


def no_contrast(group: CauseGroup) -> str:
    """Why nothing is claimed."""
    if group.compared is None:
        return f"Only the {MAX_COMPARED} most frequent findings are compared with sound runs. A filter narrows them."
    size, sound_size = group.compared
    if not sound_size:
        return "Cannot tell what sets them apart, because there is no sound run of this graph to compare with."
    if min(size, sound_size) < _FEW:
        sizes = f"{counted(size, 'run')} beside {counted(sound_size, 'sound one')}"
        return f"Cannot tell what sets them apart from {sizes}."
    return f"Nothing that was recorded sets them apart, in {size} of them beside {sound_size} sound runs."


def findings_parts(survey: Survey, *, trace_ids: bool) -> Iterator[Part]:
    has_services = len({group.service for group in survey.groups}) > 1
    for group in survey.groups:
        mark, style = ("!", "yellow") if group.cause.kind == HAZARD else ("✗", "bold red")
        newest, where = group.runs[0], f"{group.service}/{group.graph}" if has_services else group.graph
        about = " ".join(filter(None, (group.cause.kind, cause_place(group))))
        facts = f"  {about} · {counted(len(group.runs), 'run')} of {where}"
        yield plain(f"{mark} {cause_name(group)}", style) + plain(facts)
        seen = f"first {clock(group.runs[-1].start_time)} · last {clock(newest.start_time)}"
        trace = f" in trace {newest.trace_id}" if trace_ids else ""
        lines: list[Part] = [plain(f"{seen} · example {newest.run_id}{trace}", "dim")]
        if message := example_message(group):
            lines.append(plain(words(message, 300)))
        for found in group.contrast:
            shares = f": {found.share:.0%} of these, {found.sound_share:.0%} of sound runs"
            lines.append(plain(f"→ {gap_text(found)}", "cyan") + plain(shares))
        yield Indented(lines if group.contrast else [*lines, plain(no_contrast(group), "dim")], 4)
        yield Text()
    yield plain(f"{counted(len(survey.groups), 'finding')} in {counted(len(survey.runs), 'run')}.")


def finding_json(group: CauseGroup) -> dict[str, Any]:
    size, sound_size = group.compared or (0, 0)
    return {
        "kind": group.cause.kind,
        "name": cause_name(group),
        "place": group.cause.place or None,
        "service": group.service,
        "graph": group.graph,
        "count": len(group.runs),
        "first_seen": iso_time(group.runs[-1].start_time),
        "last_seen": iso_time(group.runs[0].start_time),
        "example": group.runs[0].run_id,
        "example_trace": group.runs[0].trace_id,
        "message": example_message(group) or None,
        "compared": {"runs": size, "sound_runs": sound_size},
        "contrast": list(map(_gap_json, group.contrast)),
    }


def _gap_json(found: TraitGap) -> dict[str, Any]:
    shares = {"share": round(found.share, 3), "sound_share": round(found.sound_share, 3)}
    return {"kind": found.subject.kind, "agent": found.subject.agent or None, "text": gap_text(found), **shares}
