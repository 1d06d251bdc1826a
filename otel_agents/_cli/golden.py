"""`golden add`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otel_agents._cli.options import LOCAL_STORE, RUN_HELP, Origin, with_groups
from otel_agents._cli.output import UsageError, note, say
from otel_agents._record.run import RunRecord

if TYPE_CHECKING:
    from otel_agents.testing._replay.writes import SavedWrites

golden = typer.Typer(help="Make golden cases, for `replay` and `explore`.", no_args_is_help=True)


@golden.command()
@with_groups
def add(
    output: Annotated[Path, typer.Option("--output", "-o", help="The .yaml file to write.")],
    run: Annotated[str | None, typer.Argument(metavar="RUN", help=RUN_HELP)] = None,
    origin: Origin = LOCAL_STORE,
    checkpoints: Annotated[
        str | None, typer.Option(help="Instead of RUN: a LangGraph checkpointer's SQLite file or postgresql:// URL.")
    ] = None,
    thread: Annotated[str | None, typer.Option(help="The thread's id, with --checkpoints.")] = None,
    turn: Annotated[int | None, typer.Option(min=1, help="Which of the thread's inputs. By default, the last.")] = None,
    name: Annotated[str | None, typer.Option(help="The case's name. By default, the file's.")] = None,
    omit: Annotated[
        list[str] | None, typer.Option(help="A value to leave out, such as context.api_key. Can be repeated.")
    ] = None,
    save_writes: Annotated[
        bool, typer.Option("--save-writes", help="Keep this good run's writes beside the case, for blame.")
    ] = False,
    record: Annotated[
        bool, typer.Option("--record", help="Keep the run's calls and their answers beside the case, for --offline.")
    ] = False,
    run_tools: Annotated[
        list[str] | None, typer.Option("--run-tool", help="A tool that is to run offline too. Can be repeated.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file.")] = False,
) -> None:
    """Make a golden case from a stored run, or from a thread in a checkpointer."""
    if (run is None) == (checkpoints is None) or (checkpoints is None) != (thread is None):
        raise UsageError("give either RUN, or both --checkpoints and --thread")
    if (checkpoints and (save_writes or record or origin.location)) or (run and turn):
        raise UsageError("--from, --record and --save-writes go with RUN, and --turn goes with --checkpoints")
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise UsageError(f"{output} must end in .yaml, or `replay` would not find it")
    from otel_agents.testing._golden.case import Case
    from otel_agents.testing._golden.files import load_case, save_case
    from otel_agents.testing._golden.from_thread import draft_from_thread
    from otel_agents.testing._golden.from_trace import draft_from_trace, invocations_around
    from otel_agents.testing._playback.draft import draft_recording
    from otel_agents.testing._playback.recording import recording_path, save_recording
    from otel_agents.testing._replay.writes import writes_path

    saved = None
    if run is not None:
        records = invocations_around(origin.open(), run)
        draft = draft_from_trace(records)
        saved = good_writes(records) if save_writes else None
    else:
        draft = draft_from_thread(str(checkpoints), str(thread), turn)
    offline = {"tools": dict.fromkeys(run_tools, "run")} if run_tools else None
    fields = {"name": name, **draft.fields(omit or ()), "offline": offline}
    # Made before any file is written, since it may be refused.
    calls = draft_recording(records, Case.model_validate(fields)) if record else None
    save_case(fields, output, overwrite=force)
    if calls:
        save_recording(calls.data, output)
    elif recording_path(output).exists():
        note(f"{recording_path(output)} is from another run. Delete it, or renew it with `replay --record`.")
    if saved:
        saved.save(load_case(output))
    elif writes_path(output).exists():
        note(f"{writes_path(output)} is from another run. Delete it, or renew it with `replay --save-writes`.")
    beside = [recording_path(output)] * bool(calls) + [writes_path(output)] * bool(saved)
    say(f"Wrote {' and '.join(map(str, (output, *beside)))}")
    if draft.paused:
        note("The run ended in a pause. To replay past it, add the answer under `resume`, and remove `may_pause`.")
    for remark in (*draft.notes, *(calls.notes if calls else ())):
        note(remark)


def good_writes(records: list[RunRecord]) -> "SavedWrites":
    from otel_agents._model.run import Run
    from otel_agents.testing._replay.good_run import writes_of

    last = records[-1]
    if violated := [verdict.invariant for record in records for verdict in Run(record).violations]:
        raise UsageError(f"run {last.id} violated {violated[0]}, and blame needs the writes of a good run")
    if last.error or records[0].resumed or any(record.problems for record in records):
        raise UsageError(f"run {last.id} failed or is incomplete, and blame needs the writes of a whole, good run")
    saved = writes_of(records)
    if saved.withheld:
        note(f"The writes of {', '.join(saved.withheld)} were cut or redacted, so blame cannot stand in for them.")
    return saved
