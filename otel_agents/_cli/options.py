"""The options that several commands share."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from otel_agents._cli.output import UsageError, note
from otel_agents._storage.locate import HEADERS_VARIABLE, locate
from otel_agents._storage.source import RunSource
from otel_agents._storage.summary import ANY, MOST_RUNS, OUTCOMES, WHEN, RunFilter

RUN_HELP = "A trace or run id, a unique prefix of one, or `last`."
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FullOption = Annotated[bool, typer.Option("--full", help="In a transcript, add the prompts, and cut no text.")]
InvariantsOption = Annotated[
    list[str] | None, typer.Option("--invariants", help="A file or module whose rules are all loaded. Can be repeated.")
]

_FROM_HELP = "A store, an OTLP JSON file, a folder of archives, or a Jaeger or Tempo URL. By default, the local store."
_HEADER_HELP = f"'Name: value', sent to Jaeger or Tempo. Can be repeated, and adds to {HEADERS_VARIABLE}."


@dataclasses.dataclass(frozen=True)
class Origin:
    """The options that say where runs are read from."""

    location: Annotated[str | None, typer.Option("--from", help=_FROM_HELP)] = None
    headers: Annotated[list[str] | None, typer.Option("--header", help=_HEADER_HELP)] = None

    def open(self) -> RunSource:
        source = locate(self.location, self.headers or ())
        source.notify = note
        return source


@dataclasses.dataclass(frozen=True)
class Filters:
    """The options that choose runs."""

    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Runs that started from then on: {WHEN}.")] = None
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Runs that started before then.")] = None
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Runs of this service.")] = None
    graph: Annotated[str | None, typer.Option(metavar="NAME", help="Runs of the graph with this name.")] = None
    thread: Annotated[str | None, typer.Option(metavar="ID", help="Runs of this thread.")] = None
    outcome: Annotated[str | None, typer.Option(help=f"Runs that ended so: {', '.join(OUTCOMES)}.")] = None
    invariant: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"Runs that violated this invariant when they ran, or `{ANY}`.")
    ] = None
    hazard: Annotated[str | None, typer.Option(metavar="KIND", help=f"Runs with this kind of hazard, or `{ANY}`.")] = (
        None
    )

    def checked(self) -> RunFilter:
        where = RunFilter(self.service, self.graph, self.thread, self.outcome, self.invariant, self.hazard)
        return where.checked(self.since, self.until)


LOCAL_STORE, NO_FILTERS = Origin(), Filters()


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces each parameter that is a dataclass, such as `Origin`, with one option for each of its fields."""
    declared = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in declared if dataclasses.is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def gather(**given: Any) -> None:
        gathered = {name: groups[name](**{field: given.pop(field) for field in fields[name]}) for name in groups}
        command(**given, **gathered)

    # Typer finds a command's options in its signature and annotations.
    parameters = [new for old in declared for new in (fields[old.name].values() if old.name in groups else [old])]
    gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gather


def limit_option(text: str) -> Any:
    return typer.Option("--limit", "--last", min=1, max=MOST_RUNS, help=text)


def chat_model(name: str) -> Any:
    try:
        return importlib.import_module("langchain.chat_models").init_chat_model(name)
    except ImportError as error:
        raise UsageError(f"a chat model needs the langchain package and the provider's own: {error}") from error
    except Exception as error:
        raise UsageError(f"cannot use the model {name!r}: {error}") from error
