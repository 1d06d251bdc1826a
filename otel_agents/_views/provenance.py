"""What `why` and `audit` found, as text and as JSON."""

import dataclasses
import itertools
from collections import Counter
from typing import Any, NamedTuple

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from otel_agents._provenance.results import PROBLEMS, Audit, Link, Provenance, recorded_writes
from otel_agents._provenance.wording import actor, listed, place
from otel_agents._values.render import brief
from otel_agents._views.terminal import plain

_STYLES = {
    **dict.fromkeys(("given", "read", "supported"), "green"),
    **dict.fromkeys(("introduced", "dropped", "omitted", "rejected", *PROBLEMS), "bold red"),
    **dict.fromkeys(("wrote", "hidden", "inherited", "unknown"), "yellow"),
    "computed": "magenta",
    "unchecked": "dim",
}
_MAX_ROWS = 40
_MAX_WRITES = 8


class ChainRow(NamedTuple):
    """Links in a row that differ only in their step and place."""

    steps: str
    actor: str
    action: str
    places: str
    #: The words around the value, why a source was rejected, or what a reducer was handed.
    details: list[str]
    is_origin: bool


def chain_rows(found: Provenance) -> list[ChainRow | None]:
    """None stands for the middle of a long chain."""
    groups = [list(group) for _, group in itertools.groupby(found.chain, lambda link: (actor(link), link.action))]
    rows: list[ChainRow | None] = []
    for index, group in enumerate(groups):
        first, last = group[0], group[-1]
        if _MAX_ROWS // 2 <= index < len(groups) - _MAX_ROWS // 2 and first is not found.origin:
            rows += [None] if rows[-1] else []
            continue
        steps = f"step {first.step}" + (f"–{last.step}" if last.step != first.step else "")
        is_origin = any(link is found.origin for link in group)
        rows.append(ChainRow(steps, actor(first), first.action, listed(map(place, group)), _details(first), is_origin))
    return rows


def _details(link: Link) -> list[str]:
    lines = [f"because {link.detail}"] if link.action == "rejected" else []
    if link.action not in ("carried", "merged", "dropped") and link.text:
        lines.append(link.text)
    if link.action in ("computed", "dropped"):
        lines += (f"{node} wrote {brief(doc)}" for node, doc in recorded_writes(link)[:_MAX_WRITES])
    return lines


def draw_provenance(found: Provenance) -> RenderableType:
    table = Table.grid(*(Column(overflow="fold") for _ in range(4)), padding=(0, 2))
    for row in chain_rows(found):
        if row is None:
            table.add_row("  …", "", "", plain("--json lists every link", "dim"))
        else:
            where = Text("\n").join([plain(row.places, "cyan"), *(plain(line, "dim") for line in row.details)])
            table.add_row(
                plain(f"  {row.steps}", "dim"), plain(row.actor), plain(row.action, _STYLES.get(row.action, "")), where
            )
    headline = plain(found.summary, "bold yellow" if found.verdict == "unknown" else "bold")
    return Group(headline, table) if found.chain else headline


def draw_audit(result: Audit, *, problems_only: bool = False) -> RenderableType:
    table = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for sentence in result.problems if problems_only else result:
        style = _STYLES[sentence.verdict]
        reason = plain(sentence.reason, "dim" if sentence.verdict in ("supported", "unchecked") else style)
        table.add_row(plain(f"  {sentence.verdict}", style), Text("\n").join([plain(sentence.text), reason]))
    counts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(each.verdict for each in result).most_common())
    headline = f"Sentences: {counts or 'none'}."
    if not any("meaning" in sentence.checked for sentence in result):
        headline += " Figures, dates, quotations and citations were checked; meaning was not."
    return Group(plain(headline, "bold"), table)


def provenance_json(found: Provenance) -> dict[str, Any]:
    links = {"origin": _link(found.origin), "lost": _link(found.lost), "basis": _link(found.basis)}
    call = found.call and {name: getattr(found.call, name) for name in ("node", "step", "model", "time")}
    return {**_fields(found), **links, "call": call, "chain": list(map(_link, found.chain))}


def audit_json(result: Audit) -> dict[str, Any]:
    return {"verdict": result.verdict, "sentences": list(map(_fields, result))}


def _fields(item: Any) -> dict[str, Any]:
    return {field.name: getattr(item, field.name) for field in dataclasses.fields(item) if field.name[0] != "_"}


def _link(link: Link | None) -> dict[str, Any] | None:
    if link is None:
        return None
    return {**_fields(link), "writes": [{"node": node, "value": doc} for node, doc in recorded_writes(link)]}
