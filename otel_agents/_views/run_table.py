"""A list of runs in a terminal."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from otel_agents._storage.summary import RunSummary
from otel_agents._views.terminal import outcome_text, plain
from otel_agents._views.wording import clock, dollars, duration, known_until, whereabouts

# A longer cell does not widen its column. It only shifts the rest of its own line.
_WIDEST_COLUMN = 40


def run_table(runs: Sequence[RunSummary], *, trace_ids: bool) -> Iterator[Text]:
    """One line for each run, however wide, for grep."""
    rows = [_cells(run) for run in runs]
    wanted = {"service": len({run.service for run in runs}) > 1, "trace": trace_ids}
    wanted["tokens"] = wanted["cost"] = any(row["cost"].plain for row in rows)
    wanted["where"] = any(row["where"].plain for row in rows)
    columns = [name for name in rows[0] if wanted.get(name, True)]
    rows.insert(0, {name: plain(name, "bold") for name in columns})
    widths = {name: min(_WIDEST_COLUMN, max(cell_len(row[name].plain) for row in rows)) for name in columns}
    for row in rows:
        line = Text()
        for name in columns:
            line.append_text(row[name]).append(" " * (2 + max(0, widths[name] - cell_len(row[name].plain))))
        line.rstrip()
        yield line


def _cells(run: RunSummary) -> dict[str, Text]:
    tokens = (run.input_tokens or 0) + (run.output_tokens or 0)
    return {
        "run": plain(run.run_id),
        "trace": plain(run.trace_id),
        "started": plain(clock(run.start_time)),
        "took": plain(duration(run.start_time, known_until(run.end_time, run.outcome))),
        "service": plain(run.service),
        "graph": plain(run.name),
        "thread": plain(run.thread_id or ""),
        "outcome": outcome_text(run.outcome),
        "tokens": plain(f"{tokens:,}" if tokens else ""),
        "cost": plain(dollars(run.cost) if run.cost is not None else "unknown" if tokens else ""),
        "violations": plain(", ".join(run.violations), "red"),
        "hazards": plain(", ".join(run.hazards), "yellow"),
        "where": plain(whereabouts(run.progress, run.end_time, run.outcome)),
    }
