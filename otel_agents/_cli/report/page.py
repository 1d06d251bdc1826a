"""Fills in the page's template. Whatever comes from the trace is escaped, and only our own script may run."""

import base64
import hashlib
from importlib import resources
from typing import Any

import jinja2

from otel_agents._cli.report.lanes import Lanes
from otel_agents._cli.report.states import state_data
from otel_agents._cli.run_json import iso_time
from otel_agents._cli.run_view import HAZARD_MEANINGS, VERDICT_MARKS, gate_effect
from otel_agents._cli.terminal import duration, visible
from otel_agents._record.run import RunRecord
from otel_agents._values.privacy import utf8_safe


def render(record: RunRecord) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_visible
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    script, records = _asset("page.js"), list(record.family())
    lanes = Lanes(records)
    page = environment.from_string(_asset("page.html")).render(
        record=record,
        started=iso_time(record.start_time)[:19].replace("T", " "),
        took=duration(record.start_time, record.end_time),
        problems=list(dict.fromkeys(problem for member in records for problem in member.problems)),
        top=lanes.run(record),
        verdicts=lanes.verdicts(),
        hazards=lanes.hazards(),
        meanings=HAZARD_MEANINGS,
        marks=VERDICT_MARKS,
        gate_effect=gate_effect,
        states=[state_data(member) for member in records],
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return utf8_safe(page)


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _visible(value: Any) -> Any:
    return visible(value) if type(value) is str else value
