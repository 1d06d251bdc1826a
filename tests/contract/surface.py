"""Lists what users' programs, dashboards and scripts can depend on, one fact to a line.

It reads the private tables that define the flags, the variables and the telemetry names.

python -m tests.contract.surface    # records what is new, and never removes a line
"""

import dataclasses
import functools
import inspect
import json
import types
from pathlib import Path

import typer.main

import otel_agents
import otel_agents.invariants
import otel_agents.testing
from otel_agents import _semconv as semconv
from otel_agents._cli.main import build_app
from otel_agents._settings import PREFIX, Settings
from otel_agents.invariants._rule import Options

RECORD = Path(__file__).with_name("surface.txt")


def facts():
    found = [fact for module in (otel_agents, otel_agents.invariants, otel_agents.testing) for fact in _module(module)]
    found += (f"rule option {name}" for name in Options.__annotations__)
    found += (f"variable {PREFIX}{name.upper()}" for name in Settings.model_fields)
    found += (
        f"telemetry {value}" for name, value in vars(semconv).items() if name.isupper() and isinstance(value, str)
    )
    found += (f"metric {metric} label {label}" for metric, labels in semconv.METRIC_LABELS.items() for label in labels)
    found += _command("otel-agents", typer.main.get_command(build_app()))
    return set(found)


def _module(module, path=None):
    for name in module.__all__:
        value, full = getattr(module, name), f"{path or module.__name__}.{name}"
        yield full
        if isinstance(value, types.ModuleType):
            yield from _module(value, full)
        elif inspect.isclass(value):
            yield from _class(full, value)
        elif callable(value):
            yield from _signature(full, value)


def _class(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("otel_agents")]
    yield from (f"{path} is a {base.__name__}" for base in cls.__mro__[1:-1] if base not in ours)
    if dataclasses.is_dataclass(cls):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(cls) if field.name[0] != "_")
    for name, member in (item for base in ours for item in vars(base).items() if item[0][0] != "_"):
        if isinstance(member, property | functools.cached_property) or inspect.isfunction(member):
            yield f"{path}.{name}"
        if inspect.isfunction(member):
            yield from _signature(f"{path}.{name}", member)
    # The other classes are only handed out.
    if cls.__name__ in ("InvariantSpanProcessor", "Violation"):
        yield from _signature(path, cls)


def _signature(path, function):
    parameters = inspect.signature(function).parameters.values()
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{path}() takes {parameter.name} at {position}"
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{path}() takes {parameter.name}="
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{path}() takes any {parameter.kind.description} argument"
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield f"{path}() requires {json.dumps(required)}"


def _command(path, command):
    yield path
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    yield f"{path} requires {sum(parameter.required for parameter in command.params)} arguments or options"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", subcommand)


def recorded():
    return set(RECORD.read_text(encoding="utf-8").splitlines())


def recorded_names(kind):
    """The names of each "variable", or of the "telemetry"."""
    return {fact.removeprefix(f"{kind} ") for fact in recorded() if fact.startswith(f"{kind} ")}


if __name__ == "__main__":
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(recorded() | facts())), encoding="utf-8")
