"""The options that several commands share."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import typer

from otel_agents._cli.output import UsageError, note
from otel_agents._storage.locate import HEADERS_VARIABLE, locate
from otel_agents._storage.source import RunSource
from otel_agents._storage.summary import ANY, MOST_RUNS, OUTCOMES, WHEN

RUN_HELP = "A trace or run id, a unique prefix of one, or `last`."
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FromOption = Annotated[
    str | None,
    typer.Option(
        "--from",
        help="A store, an OTLP JSON file, a folder of archives, or a Jaeger or Tempo URL. By default, the local store.",
    ),
]
HeaderOption = Annotated[
    list[str] | None,
    typer.Option(
        "--header", help=f"'Name: value', sent to Jaeger or Tempo. Can be repeated, and adds to {HEADERS_VARIABLE}."
    ),
]
InvariantsOption = Annotated[
    list[str] | None, typer.Option("--invariants", help="A file or module whose rules are all loaded. Can be repeated.")
]

#: What was given for each option that chooses runs: the arguments of `run_filter`.
Filters: TypeAlias = dict[str, str | None]
_Command: TypeAlias = Callable[..., None]
# Each filter's metavar and help.
_FILTERS = {
    "since": ("WHEN", f"Runs that started from then on: {WHEN}."),
    "until": ("WHEN", "Runs that started before then."),
    "service": ("NAME", "Runs of this service."),
    "graph": ("NAME", "Runs of the graph with this name."),
    "thread": ("ID", "Runs of this thread."),
    "outcome": (None, f"Runs that ended so: {', '.join(OUTCOMES)}."),
    "invariant": ("NAME", f"Runs that violated this invariant when they ran, or `{ANY}`."),
    "hazard": ("KIND", f"Runs with this kind of hazard, or `{ANY}`."),
}


def with_filters(**other_help: str) -> Callable[[_Command], _Command]:
    """Gives a command one option for each filter, in the place of its keyword-only parameter `filters`."""

    def option(name: str) -> inspect.Parameter:
        metavar, text = _FILTERS[name]
        annotation = Annotated[str | None, typer.Option(metavar=metavar, help=other_help.get(name, text))]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def gather(**given: Any) -> None:
            filters = {name: given.pop(name) for name in _FILTERS}
            command(**given, filters=filters)

        # Typer finds a command's options in its signature and annotations.
        declared = inspect.signature(command).parameters.values()
        parameters = [new for old in declared for new in (map(option, _FILTERS) if old.name == "filters" else [old])]
        gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gather

    return decorate


def limit_option(text: str) -> Any:
    return typer.Option("--limit", "--last", min=1, max=MOST_RUNS, help=text)


def open_source(location: str | None, headers: list[str] | None = None) -> RunSource:
    """What `--from` names."""
    source = locate(location, headers or ())
    source.notify = note
    return source


def chat_model(name: str) -> Any:
    try:
        return importlib.import_module("langchain.chat_models").init_chat_model(name)
    except ImportError as error:
        raise UsageError(f"a chat model needs the langchain package and the provider's own: {error}") from error
    except Exception as error:
        raise UsageError(f"cannot use the model {name!r}: {error}") from error
