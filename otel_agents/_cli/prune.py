"""`prune`: retention on demand."""

import contextlib
import math
import os
from pathlib import Path
from typing import Annotated

import typer

from otel_agents._cli.options import JsonOption, Origin
from otel_agents._cli.output import UsageError, print_json, say
from otel_agents._storage import StorageError
from otel_agents._storage.locate import is_url
from otel_agents._storage.store import Store
from otel_agents._values.render import plural

_WAIT_SECONDS = 30


def prune(
    days: Annotated[
        float | None,
        typer.Option(min=0, help="Remove the runs older than this; 0 removes all. By default, the retention setting."),
    ] = None,
    archive: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the archives go. By default, `archive` beside the store.")
    ] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Keep no archive.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say how much would go.")] = False,
    location: Annotated[str | None, typer.Option("--from", help="The store. By default, the local one.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Move old runs from the store to compressed archives, and give back their disk space."""
    from otel_agents._settings import load_settings
    from otel_agents._storage import retention

    settings = load_settings()
    if delete and archive:
        raise UsageError("give --archive or --delete, not both")
    if days is None and not settings.retention_days:
        raise UsageError("OTEL_AGENTS_RETENTION_DAYS is 0, which keeps runs for ever; give --days")
    days = settings.retention_days if days is None else days
    if not math.isfinite(days):
        raise UsageError(f"--days is {days}, which is no number of days")
    if is_url(location or "") or not isinstance(store := Origin(location).open(), Store):
        raise UsageError("only a store can be pruned, and --from names something else")
    archiving = archive or (not delete and settings.retention_action == "archive")
    folder = Path(os.path.expanduser(archive or store.archive)).absolute() if archiving else None
    size, before = _size(store), retention.cutoff(days)
    pruned = (
        retention.count_old(store, before) if dry_run else retention.prune(store, before, folder, wait=_WAIT_SECONDS)
    )
    freed = max(0, size - _size(store))
    if as_json:
        action = "archive" if folder else "delete"
        facts = {"action": action, "dry_run": dry_run, "runs": pruned.runs, "traces": pruned.traces}
        print_json({**facts, "archives": list(map(str, pruned.archives)), "freed_bytes": freed})
    else:
        what = f"{pruned.runs} {plural('run', pruned.runs)} older than {days:g} {plural('day', days)}"
        where = f" to {folder}" if folder else ""
        if dry_run:
            say(f"Would {'move' if folder else 'delete'} {what}{where}.")
        else:
            say(f"{'Moved' if folder else 'Deleted'} {what}{where}. The store is {freed / 1e6:.1f} MB smaller.")
    if pruned.problems:
        count = len(pruned.problems)
        raise StorageError(
            f"{count} old {plural('trace', count)} cannot be archived, and {'stays' if count == 1 else 'stay'} "
            f"until pruned with --delete: {pruned.problems[0]}"
        )


def _size(store: Store) -> int:
    size = 0
    for path in (store.path, Path(f"{store.path}-wal")):
        with contextlib.suppress(OSError):  # the write-ahead log exists only while the store is open
            size += path.stat().st_size
    return size
