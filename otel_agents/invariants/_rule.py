"""Declaring a rule."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict, Unpack, overload

from otel_agents._model.run import Run
from otel_agents._record.notes import Verdict


@dataclass(frozen=True)
class Violation:
    """What a rule returns instead of False, to say what went wrong and which nodes are to blame."""

    message: str
    nodes: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "nodes", as_tuple(self.nodes))

    def __bool__(self) -> bool:
        return False


class InvariantViolation(RuntimeError):
    """A gate stopped the run. The thread can be resumed once its state is corrected."""

    def __init__(self, message: str, verdicts: Sequence[Verdict] = ()) -> None:
        super().__init__(message)
        self.verdicts = tuple(verdicts)


@dataclass(frozen=True)
class Merged:
    key: str

    def __str__(self) -> str:
        return f"merged({self.key})"


def merged(key: str) -> Merged:
    """Stands for a reducer's merge of this key, in `precedes` and in `after=`."""
    return Merged(key)


@dataclass(frozen=True)
class Called:
    tool: str

    def __str__(self) -> str:
        return f"called({self.tool})"


def called(tool: Any) -> Called:
    """Stands for the calls of a tool, given itself or its name, in the rules about order and counts."""
    name = tool if isinstance(tool, str) else getattr(tool, "name", None) or getattr(tool, "__name__", None)
    if not isinstance(name, str):
        raise TypeError(f"called() takes a tool or its name, got {tool!r}")
    return Called(name)


Subject = str | Merged | Called


class NotYet(Exception):
    """Says why a built-in rule has nothing to judge yet. It then has no verdict, or as a gate `unknown`."""


class Options(TypedDict, total=False):
    name: str | None
    graph: Any
    after: str | Merged | Iterable[str | Merged] | None
    before: str | Iterable[str] | None
    every_step: bool
    enforce: bool
    severity: str


class Traits(NamedTuple):
    """What the package knows of a rule besides its public options."""

    #: Every node and reducer key that it names.
    nodes: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    #: Nothing later can mend a violation, so it counts even in a run that paused or failed.
    irreversible: bool = False
    #: The tools of which one more call can break it.
    limited_tools: tuple[str, ...] = ()
    #: The attributes of a run that it reads: their names, or functions in whose code to find them. None means `check`.
    reads: tuple[str | Callable[..., Any], ...] | None = None


@dataclass(frozen=True, eq=False)
class Invariant:
    """A rule, with when and where it applies. Make one with `invariant` or a built-in rule."""

    name: str
    check: Callable[[Run], Any] = field(repr=False)
    graph: Any = field(default=None, repr=False)
    after: tuple[str | Merged, ...] = ()
    before: tuple[str, ...] = ()
    every_step: bool = False
    enforce: bool = False
    severity: str = "error"
    _traits: Traits = field(default=Traits(), repr=False)

    def __call__(self, run: Run) -> Any:
        return self.check(run)


def traits(rule: Invariant) -> Traits:
    return rule._traits  # noqa: SLF001


@overload
def invariant(check: Callable[[Run], Any], /, **options: Unpack[Options]) -> Invariant: ...
@overload
def invariant(**options: Unpack[Options]) -> Callable[[Callable[[Run], Any]], Invariant]: ...
def invariant(
    check: Callable[[Run], Any] | None = None, /, **options: Unpack[Options]
) -> Invariant | Callable[[Callable[[Run], Any]], Invariant]:
    """Declare a rule: a function of a `Run` that returns True, False or a `Violation`.

    It is checked at the end of the run, unless `after`, `before` or `every_step` says otherwise.
    With `enforce=True` and `before`, it is a gate: anything but `held` raises `InvariantViolation`.
    """

    def declare(check: Callable[[Run], Any]) -> Invariant:
        if not callable(check):
            raise TypeError(f"an invariant must be a function of a Run, got {check!r}")
        if inspect.iscoroutinefunction(check):
            raise TypeError(f"invariant {check.__name__} is async; rules run between steps and must be plain functions")
        return build(check, getattr(check, "__name__", type(check).__name__), options)

    if check is None:
        build(bool, "", options)  # bad options should fail where they are written
        return declare
    return declare(check)


def build(
    check: Callable[[Run], Any],
    default_name: str,
    options: Options,
    names: Iterable[Subject] = (),
    *,
    irreversible: bool = False,
    limits: Iterable[Subject] = (),
    reads: Iterable[str | Callable[..., Any]] | None = None,
) -> Invariant:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(Options.__annotations__)}")
    after, before = as_tuple(options.get("after")), as_tuple(options.get("before"))
    named = (*names, *after, *before)
    for name in named:
        if not isinstance(name, Subject):
            raise TypeError(f"expected a node's name, got {name!r}")
    if any(isinstance(name, Called) for name in (*after, *before)):
        raise ValueError("rules run between steps, so after= and before= take the node that calls the tool")
    if any(isinstance(name, Merged) for name in before):
        raise ValueError("before= takes node names; use after=merged(key) to check a merge")
    if options.get("enforce") and not before:
        raise ValueError("enforce=True needs before=: a gate after a node would be passed by simply resuming")
    graph = options.get("graph")
    if not (graph is None or isinstance(graph, str) or graphs_in(graph)):
        raise TypeError(f"graph= takes a graph or its name, got {graph!r}")
    return Invariant(
        name=str(options.get("name") or default_name),
        check=check,
        graph=graph,
        after=after,
        before=before,
        every_step=bool(options.get("every_step")),
        enforce=bool(options.get("enforce")),
        severity=str(options.get("severity", "error")),
        _traits=Traits(
            nodes=tuple(dict.fromkeys(name for name in named if isinstance(name, str))),
            keys=tuple(name.key for name in named if isinstance(name, Merged)),
            irreversible=irreversible,
            limited_tools=tuple(name.tool for name in limits if isinstance(name, Called)),
            reads=None if reads is None else (*reads, *("tool_calls" for name in named if isinstance(name, Called))),
        ),
    )


def graphs_in(runnable: Any) -> list[Any]:
    """The graph or builder itself, or those inside a wrapper such as `with_retry`, `bind` or `with_fallbacks`."""
    # Only its own attributes, since a wrapper hands on those of what it wraps.
    own = getattr(runnable, "__dict__", {})
    if isinstance(own.get("nodes"), Mapping):
        return [runnable]
    inner = [own.get("bound"), own.get("runnable"), own.get("default"), *own.get("fallbacks", ())]
    inner += own.get("alternatives", {}).values()
    return [graph for each in inner if each is not None for graph in graphs_in(each)]


def as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def as_invariants(rules: Any) -> tuple[Invariant, ...]:
    return tuple(dict.fromkeys(rule if isinstance(rule, Invariant) else invariant(rule) for rule in as_tuple(rules)))
