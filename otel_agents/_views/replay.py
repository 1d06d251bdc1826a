"""The results of `replay`, `blame` and `explore` in words and as JSON, and `replay`'s as JUnit XML and Markdown."""

import collections
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any
from xml.etree import ElementTree

from otel_agents._views.terminal import plain
from otel_agents.testing._replay.explore import Exploration, fault_data
from otel_agents.testing._replay.results import CaseResult, never_applied

_FORMAT_VERSION = 1


def label(result: CaseResult) -> str:
    return "drifted" if result.status == "passed" and result.drifted else result.status


def remark(result: CaseResult) -> str:
    runs, path = len(result.case_runs), result.case.file.path
    return f"{path}, {result.passes} of {runs} runs passed ({result.passes / runs:.0%})" if runs > 1 else str(path)


def summary(results: Sequence[CaseResult]) -> str:
    counts = collections.Counter(result.status for result in results)
    text = ", ".join(f"{counts[status]} {status}" for status in ("failed", "undecided", "passed") if counts[status])
    drifted = sum(result.drifted for result in results)
    text += f"; {drifted} drifted from the baseline" if drifted else ""
    return f"{text}; {', '.join(idle)} applied to no run" if (idle := never_applied(results)) else text


def as_json(results: Sequence[CaseResult]) -> dict[str, Any]:
    counts = {status: sum(each.status == status for each in results) for status in ("passed", "failed", "undecided")}
    drifted = sum(result.drifted for result in results)
    totals = {**counts, "drifted": drifted, "never_applied": never_applied(results)}
    return {"version": _FORMAT_VERSION, **totals, "cases": list(map(_case_json, results))}


def _case_json(result: CaseResult) -> dict[str, Any]:
    drift = result.drift
    changes = [change._asdict() for change in drift.changes] if drift else []
    return {
        "name": result.case.file.name,
        "file": str(result.case.file.path),
        "status": result.status,
        "runs": len(result.case_runs),
        "pass_rate": result.passes / len(result.case_runs),
        "seconds": round(result.seconds, 3),
        "problems": [{**asdict(problem), "runs": count} for problem, count in result.problems.items()],
        "trajectory": next(iter(result.paths), None),
        "drift": drift and {"flagged": result.drifted, "distance": round(drift.distance, 4), "changes": changes},
        "blame": result.blame and asdict(result.blame),
        "offline": result.played and result.played._asdict(),
        "notes": result.notes,
        "trace_ids": [each.run.trace_id for each in result.case_runs if each.run and result.case.suite.export],
    }


def explorations_summary(found: Sequence[Exploration]) -> str:
    broken = dict.fromkeys(each.problems[0].name for each in found if each.status == "failed")
    result = f"Broke {', '.join(broken)}" if broken else "Nothing broke"
    if undecided := sum(each.status == "undecided" for each in found):
        result += f"; {undecided} undecided"
    runs = str(sum(each.runs for each in found))
    if reruns := sum(each.reruns.total for each in found if each.reruns):
        runs += f", and {reruns} to rule out chance"
    return f"{result}. Runs: {runs}. Outputs of nodes reused: {sum(each.reused for each in found)}."


def explorations_json(found: Sequence[Exploration]) -> dict[str, Any]:
    return {"version": _FORMAT_VERSION, "cases": list(map(_exploration_json, found))}


def _exploration_json(found: Exploration) -> dict[str, Any]:
    return {
        "name": found.case.file.name,
        "file": str(found.case.file.path),
        "status": found.status,
        "exhaustive": found.exhaustive,
        "seed": found.limits.seed,
        "runs": found.runs,
        "reused": found.reused,
        "problems": list(map(asdict, found.problems)),
        "changes": list(map(fault_data, found.changes)),
        "trajectory": found.trajectory,
        "saved": found.saved and str(found.saved),
        "reproduced": found.reproduced,
        "reruns": found.reruns and {**vars(found.reruns), "changes": list(map(fault_data, found.reruns.changes))},
    }


def _printable(text: str) -> str:
    lines = (plain(line).plain for line in text.split("\n"))
    return re.sub("[\ufffe\uffff]", "?", "\n".join(lines))


def _headline(result: CaseResult) -> str:
    if result.verdict != "passed":
        return "; ".join(map(str, result.problems))
    return f"drift: {result.drift}" if result.drifted else ""


def as_junit(results: Sequence[CaseResult]) -> str:
    counts = collections.Counter(result.status for result in results)
    totals = {"tests": str(len(results)), "failures": str(counts["failed"]), "errors": str(counts["undecided"])}
    totals["time"] = f"{sum(result.seconds for result in results):.3f}"
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="otel-agents replay", skipped="0")
    for result in results:
        file = result.case.file
        names = {"classname": "golden", "name": _printable(file.name), "file": _printable(str(file.path))}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
        text = _printable("\n".join(result.lines()))
        if result.status != "passed":
            tag = "failure" if result.status == "failed" else "error"
            ElementTree.SubElement(case, tag, message=_printable(_headline(result))).text = text
        elif text:
            ElementTree.SubElement(case, "system-out").text = text
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def as_markdown(results: Sequence[CaseResult]) -> str:
    ranks = {"failed": 0, "undecided": 1, "drifted": 2, "passed": 3}
    ordered = sorted(results, key=lambda result: ranks[label(result)])
    lines = [
        f"## Golden cases: {_inline(summary(results))}",
        "",
        "| Case | Result | Runs passed | Why | Blame |",
        "|---|---|---|---|---|",
    ]
    for result in ordered:
        status = f"**{label(result)}**" if result.status != "passed" else label(result)
        why, blame = _inline(_headline(result)[:300]), _inline(str(result.blame or ""))
        runs = f"{result.passes}/{len(result.case_runs)}"
        lines.append(f"| {_inline(result.case.file.name)} | {status} | {runs} | {why} | {blame} |")
    for result in ordered:
        if text := _printable("\n".join(result.lines())):
            fence = "`" * max(3, *(len(ticks) + 1 for ticks in re.findall("`*", text)))
            lines += ["", f"### {_inline(result.case.file.name)}", "", f"{fence}text", text, fence]
    return "\n".join(lines) + "\n"


def _inline(text: str) -> str:
    """Escapes Markdown. An underscore inside a word needs no escape, so names stay searchable."""
    return re.sub(r"[\\`*\[\]<>|&#!~$@:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain(text).plain)
