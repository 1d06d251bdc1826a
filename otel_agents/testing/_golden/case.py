"""The format of a golden case. `python -m otel_agents.testing._golden.case` prints its JSON Schema."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from otel_agents.invariants._loader import LoadError
from otel_agents.testing.faults import Fault

VERSION = 1


class CaseError(LoadError):
    """A golden case cannot be read, made or written."""


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


# A bare `2` is a number to YAML, and can still be a node's name.
_Name = Annotated[str, Field(coerce_numbers_to_str=True)]
_Names = Annotated[list[_Name], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None or name not in cls.model_fields}


class Expect(_Section):
    invariants: _Names | None = Field(default=None, description="The rules to check. By default, all that were loaded.")
    must_run: _Names = Field(default=[], description="Nodes that must run to completion.")
    must_not_run: _Names = Field(default=[], description="Nodes that must not start.")
    may_pause: bool = Field(default=False, description="Whether the run may end in a pause that has no answer.")
    may_stop: bool = Field(default=False, description="Whether a crash, a pause or a shut gate is a good enough end.")
    may_fall_back: bool = Field(default=False, description="Whether the run counts although no model answered.")

    @model_validator(mode="after")
    def _can_be_met(self) -> "Expect":
        if both := [name for name in self.must_run if name in self.must_not_run]:
            raise ValueError(f"{both[0]} is in both must_run and must_not_run")
        return self


class Config(_Section):
    configurable: dict[str, Any] = Field(default={}, description="What nodes read from config['configurable'].")
    recursion_limit: int | None = Field(default=None, ge=1)

    @field_validator("configurable")
    @classmethod
    def _leaves_the_thread_alone(cls, values: dict[str, Any]) -> dict[str, Any]:
        if taken := [name for name in values if name == "thread_id" or name.startswith(("__", "checkpoint_"))]:
            raise ValueError(f"{taken[0]} cannot be set, since each replay has a fresh thread")
        return values


class Offline(_Section):
    ignore: _Names = Field(default=[], description="Regular expressions for text that may differ in a request.")
    ignore_arguments: _Names = Field(default=[], description="Arguments of tools that may differ.")
    tools: dict[_Name, Literal["run", "recorded"]] = Field(
        default={}, description="For a tool, whether it runs or is answered from the recording."
    )

    @field_validator("ignore")
    @classmethod
    def _are_patterns(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return patterns


class EarlierCall(BaseModel):
    # Not a `_Section`, since a result of null is not a missing one.
    model_config = ConfigDict(extra="forbid")

    name: _Name
    arguments: Any = Field(default=None, description="If left out, a rule that reads them is unknown.")
    result: Any = Field(default=None, description="If left out, a rule that reads it is unknown.")
    outcome: Literal["ok", "error", "interrupted", "cancelled", "running"] = "ok"
    error: str | None = Field(default=None, description="The class of its error.")
    id: _Name | None = None
    agent: _Name = ""
    node: _Name = ""
    unsure: bool = Field(default=False, description="Whether it may not have run.")


class Past(_Section):
    tool_calls: list[EarlierCall] = Field(default=[], description="In the order that they began.")
    complete: bool = Field(default=True, description="Whether there were no others.")


class Case(_Section):
    """An input for a graph, and what must be true of the run. It pins no output."""

    model_config = ConfigDict(title="otel-agents golden case")

    version: int = Field(default=VERSION, ge=1, le=VERSION, description="The version of this format.")
    name: _Name | None = Field(default=None, description="By default, the file's name.")
    description: _Name | None = Field(default=None, description="For people: what happened, and where to read more.")
    input: Any = Field(description="The graph's input. Values that are not JSON are objects with a $type.")
    state: dict[str, Any] = Field(default={}, description="What the thread holds before the input.")
    earlier_turns: Past | None = Field(default=None, description='What rules with within="thread" see of the past.')
    context: Any = Field(default=None, description="The run's context.")
    config: Config = Config()
    resume: list[Any] = Field(default=[], description="The answers to interrupts, in order. null passes a breakpoint.")
    stubs: dict[str, Any] = Field(default={}, description="For each node that must not run, what it returns instead.")
    faults: list[Fault] = Field(default=[], description="What goes wrong on purpose.")
    seed: int = Field(default=0, description="Decides the faults that are left to chance.")
    expect: Expect = Expect()
    offline: Offline = Offline()
    baseline: list[_Names] | None = Field(default=None, description="The nodes of each step, for drift only.")


def schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Case.model_json_schema()}


if __name__ == "__main__":
    print(json.dumps(schema(), indent=2))
