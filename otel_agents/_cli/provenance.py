"""`why` and `audit`."""

import fnmatch
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from otel_agents._cli.options import LOCAL_STORE, JsonOption, Origin, RunArgument, chat_model
from otel_agents._cli.output import UsageError, print_json
from otel_agents._model.run import Run
from otel_agents._record.moment import Moment
from otel_agents._record.run import RunRecord
from otel_agents._views.provenance import audit_json, draw_audit, draw_provenance, provenance_json
from otel_agents._views.terminal import console

_EXIT_CODES = {"supported": 0, "unsupported": 1, "unknown": 3, "unchecked": 3}


def why(
    run: RunArgument,
    value: Annotated[str, typer.Argument(metavar="VALUE", help="A number, a date or a phrase.")],
    origin: Origin = LOCAL_STORE,
    as_json: JsonOption = False,
) -> None:
    """Follow a value through a run: where it first appeared, who carried it, who dropped it."""
    from otel_agents._provenance.why import why as follow

    if value.startswith("--"):
        raise UsageError(f"there is no option {value}; to follow it as a phrase, leave out the dashes")
    record = origin.open().find(run)
    try:
        found = follow(Run(record), value)
    except ValueError as error:
        raise UsageError(str(error)) from error
    if as_json:
        print_json({"run_id": record.id, **provenance_json(found)})
    else:
        console().print(draw_provenance(found))
    raise typer.Exit(3 if found.verdict == "unknown" else 0)


def audit(
    run: RunArgument,
    key: Annotated[
        str,
        typer.Option(help="The state key that holds the text, or a path such as article.body. By default, messages."),
    ] = "messages",
    step: Annotated[int | None, typer.Option(help="Audit the text as it was after this step.")] = None,
    judge: Annotated[
        str | None,
        typer.Option(help="Also judge meaning, with nli, nli:MODEL, a chat model (provider:name) or file.py:name."),
    ] = None,
    citation: Annotated[
        list[str] | None,
        typer.Option(help="A further form of citation mark: a regular expression with groups source and paragraph."),
    ] = None,
    evidence_key: Annotated[list[str] | None, typer.Option(help="A state key or path that holds evidence.")] = None,
    evidence_node: Annotated[list[str] | None, typer.Option(help="A node whose writes are evidence.")] = None,
    evidence_tool: Annotated[list[str] | None, typer.Option(help="A tool whose answers are evidence.")] = None,
    judgement: Annotated[
        list[str] | None, typer.Option(help="Words, such as 'price target', whose figure needs no source.")
    ] = None,
    origin: Origin = LOCAL_STORE,
    as_json: JsonOption = False,
) -> None:
    """Check each sentence of a text against the run's evidence."""
    from otel_agents._provenance.audit import NoText, audit_recorded, text_at
    from otel_agents._provenance.declared import Declared
    from otel_agents._provenance.prose.citations import CitationMarks

    record = origin.open().find(run)
    if step is not None and not (record.problems or record.opening_step <= step <= record.last_step):
        raise UsageError(f"the run has steps {record.opening_step} to {record.last_step}, and no step {step}")
    view = Run(record, None if step is None else Moment("after", sum(each.number <= step for each in record.steps)))
    try:
        subject = text_at(view, key)
        declared = Declared.of(evidence_key or (), evidence_node or (), evidence_tool or (), judgement or ())
        _require_known(record, declared.nodes, declared.keys)
        marks = CitationMarks(citation)
        result = audit_recorded(view, subject.text, subject.gap, judge and _load_judge(judge), marks, declared)
    except (NoText, ValueError) as error:
        raise UsageError(str(error)) from error
    if as_json:
        print_json({"run_id": record.id, "key": key, "writers": subject.writers, **audit_json(result)})
    else:
        console().print(draw_audit(result))
    raise typer.Exit(_EXIT_CODES[result.verdict])


def _require_known(record: RunRecord, nodes: Iterable[str], keys: Iterable[str]) -> None:
    """A misspelt name would only give less evidence, and so pass for a finding."""
    family = list(record.family())
    names = {
        "node": ({name for each in family for name in each.nodes}, [name.rpartition("/")[2] for name in nodes]),
        "key": ({key for each in family for key in each.timeline.all_keys()}, [key.partition(".")[0] for key in keys]),
    }
    for kind, (known, wanted) in names.items():
        missing = [name for name in wanted if not fnmatch.filter(known, name)]
        if missing and not record.problems:
            raise UsageError(f"the run has no {kind} {missing[0]}; it has {', '.join(sorted(known))}")


def _load_judge(name: str) -> Any:
    from otel_agents._provenance.nli import DEFAULT_MODEL, nli_judge
    from otel_agents.invariants._loader import load_module

    if name.partition(":")[0] == "nli":
        try:
            return nli_judge(name.partition(":")[2] or DEFAULT_MODEL)
        except (ImportError, OSError) as error:
            raise UsageError(str(error)) from error
    file, _, attribute = name.rpartition(":")
    if not file.lower().endswith(".py"):
        return chat_model(name)
    judge = getattr(load_module(file), attribute, None)
    if not (callable(judge) or hasattr(judge, "invoke")):
        raise UsageError(f"{file} has no function or chat model named {attribute!r}")
    return judge
