"""A fault, as plain data, so that a golden case can hold one."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Kind = Literal[
    "force",
    "stale_state",
    "stale_observation",
    "time_out",
    "fail",
    "return_nothing",
    "drop_write",
    "duplicate_write",
    "merge_order",
    "crash",
]

_WHEN = ("visit", "times", "probability")
_FIELDS: dict[str, tuple[str, ...]] = {
    "force": ("node", "tool", "value", *_WHEN),
    "stale_state": ("node", "steps", "value", *_WHEN),
    "stale_observation": ("node", "name", "value", "age", *_WHEN),
    "time_out": ("node", "tool", *_WHEN),
    "fail": ("node", "tool", "error", *_WHEN),
    "return_nothing": ("node", "tool", *_WHEN),
    "drop_write": ("node", "key", *_WHEN),
    "duplicate_write": ("node", "key", *_WHEN),
    "merge_order": ("order", "step"),
    "crash": ("node", *_WHEN),
}
_REQUIRED = {"force": ("value",), "stale_observation": ("name", "value")}


class Fault(BaseModel):
    """Something that goes wrong on purpose during a run."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Kind
    node: str | None = Field(default=None, description="A node's name, or parent/child for one in a subgraph.")
    tool: str | None = Field(default=None, description="A LangChain tool's name.")
    key: str | None = Field(default=None, description="The state key whose write is dropped or duplicated.")
    name: str | None = Field(default=None, description="The observation that is stale.")
    value: Any = Field(default=None, description="The forced output, the stale keys or the stale reading.")
    error: Any = Field(default=None, description="The message of the ConnectionError that is raised.")
    steps: int = Field(default=1, ge=1, description="How many steps old the stale state is.")
    age: float = Field(default=0, ge=0, description="How many seconds old the stale reading is.")
    order: tuple[str, ...] = Field(default=(), description="Writers in merge order. Left out, the seed shuffles them.")
    step: int | None = Field(default=None, description="Only in the step with this number.")
    visit: int | None = Field(default=None, ge=1, description="Only on this visit of the node, counted from 1.")
    times: int | None = Field(default=None, ge=1, description="At most this often in one visit.")
    probability: float = Field(default=1, ge=0, le=1, description="The chance, drawn from the seed, each time.")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        allowed, given = _FIELDS[self.kind], self.model_fields_set - {"kind"}
        if extra := sorted(given.difference(allowed)):
            raise ValueError(f"{self.kind} takes {', '.join(allowed)}, and not {extra[0]}")
        if missing := [name for name in _REQUIRED.get(self.kind, ()) if name not in given]:
            raise ValueError(f"{self.kind} needs {missing[0]}")
        if "node" in allowed and not (self.node or self.tool):
            raise ValueError(f"{self.kind} needs a node{' or a tool' if 'tool' in allowed else ''}")
        if len(self.order) == 1 or len(set(self.order)) < len(self.order):
            raise ValueError("a merge order needs two or more different writers, or none")
        if self.kind == "stale_state" and not isinstance(self.value, dict | None):
            raise ValueError("the value of stale_state maps state keys to what the node sees")
        return self

    def __str__(self) -> str:
        fields = {name: getattr(self, name) for name in _FIELDS[self.kind] if name in self.model_fields_set}
        subjects = [*fields.pop("order", ()), *([fields.pop("node")] if "node" in fields else ())]
        options = (f"{name}={value!r:.60}" for name, value in fields.items() if name != "value")
        return f"{self.kind}({', '.join([*map(repr, subjects), *options])})"

    @property
    def _nodes(self) -> list[str]:
        return [self.node] if self.node else [label.partition("#")[0] for label in self.order]
