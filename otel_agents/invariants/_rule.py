"""Declaring a rule."""

import fnmatch
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, get_args, overload

from otel_agents._model.run import Run, scope_of, scoped
from otel_agents._record.call_scope import Within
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
    is_pattern: bool = field(default=False, compare=False, repr=False)

    def __str__(self) -> str:
        return f"called({self.tool})"

    def matches(self, name: str) -> bool:
        return name == self.tool or (self.is_pattern and fnmatch.fnmatchcase(str.__str__(name), self.tool))


def called(tool: Any) -> Called:
    """Stands for the calls of a tool, given itself or its name. In a name, `*`, `?` and `[abc]` are wildcards."""
    name = tool if isinstance(tool, str) else getattr(tool, "name", None) or getattr(tool, "__name__", None)
    if not isinstance(name, str):
        raise TypeError(f"called() takes a tool or its name, got {tool!r}")
    return Called(name, is_pattern=isinstance(tool, str) and not set(name).isdisjoint("*?["))


Subject = str | Merged | Called
OnViolation = Literal["raise", "deny", "ask"]


class NotYet(Exception):
    """Says why a built-in rule has nothing to judge yet. It then has no verdict, or as a gate `unknown`."""


class NoBillYet(Exception):
    """A budget has nothing to say of this call, as when no bill has come in yet. It lets the call through."""


class Options(TypedDict, total=False):
    name: str | None
    graph: Any
    after: Subject | Iterable[Subject] | None
    before: str | Called | Iterable[str | Called] | None
    every_step: bool
    enforce: bool
    severity: str
    on_violation: OnViolation
    within: Within


class Traits(NamedTuple):
    """What the package knows of a rule besides its public options."""

    #: Every node and reducer key that it names.
    nodes: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    #: Nothing later can mend a violation, so it counts even in a run that paused or failed.
    irreversible: bool = False
    #: The tools of which one more call can break it.
    limited_tools: tuple[Called, ...] = ()
    #: The tools before and after each of whose calls it is checked.
    before_tools: tuple[Called, ...] = ()
    after_tools: tuple[Called, ...] = ()
    #: A budget is also checked before each model call, and at the end.
    is_budget: bool = False
    #: The attributes of a run that it reads: their names, or functions in whose code to find them. None means `check`.
    reads: tuple[str | Callable[..., Any], ...] | None = None


@dataclass(frozen=True, eq=False)
class Invariant:
    """A rule, with when and where it applies. Make one with `invariant` or a built-in rule."""

    name: str
    check: Callable[[Run], Any] = field(repr=False)
    graph: Any = field(default=None, repr=False)
    after: tuple[Subject, ...] = ()
    before: tuple[str | Called, ...] = ()
    every_step: bool = False
    enforce: bool = False
    severity: str = "error"
    _traits: Traits = field(default=Traits(), repr=False)
    on_violation: OnViolation = "raise"
    within: Within = "run"

    def __call__(self, run: Run) -> Any:
        if self.within != "run" and (scope := scope_of(run)).within != self.within:
            run = scoped(run, self.within, scope.about)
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
    A gate on a call, as with `before=called("refund")`, can instead "deny" it or "ask" a person, by `on_violation`.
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
    names: Sequence[Subject] = (),
    *,
    irreversible: bool = False,
    limits: Sequence[Subject] = (),
    reads: Iterable[str | Callable[..., Any]] | None = None,
    is_budget: bool = False,
) -> Invariant:
    """`limits` are those of `names` of which one more visit or call can break the rule."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(Options.__annotations__)}")
    after, before = as_tuple(options.get("after")), as_tuple(options.get("before"))
    limited = tuple(name for name in limits if isinstance(name, Called))
    is_gate = options.get("enforce") or "on_violation" in options
    if is_gate and not (after or before or options.get("every_step")) and len(limited) == len(limits):
        before = limited
    named = (*names, *after, *before)
    for name in named:
        if not isinstance(name, Subject):
            raise TypeError(f"expected a node's name, got {name!r}")
    if any(isinstance(name, Merged) for name in before):
        raise ValueError("before= takes node names; use after=merged(key) to check a merge")
    if options.get("enforce") and not before:
        raise ValueError("enforce=True needs before=: what has already run cannot be stopped")
    before_tools, after_tools = (tuple(it for it in each if isinstance(it, Called)) for each in (before, after))
    on_violation = _choice(options, "on_violation", OnViolation, "raise")
    if on_violation != "raise" and not before_tools:
        raise ValueError(f"on_violation={on_violation!r} is for a gate on a call: give before=called(tool)")
    is_about_calls = (before_tools or after_tools) and len(before_tools) == len(before)
    within = _choice(options, "within", Within, "request" if is_about_calls else "run")
    counts_calls = reads is None or is_budget or any(isinstance(name, Called) for name in names)
    if options.get("within", "run") != "run" and not counts_calls:
        raise ValueError(f"within={within!r} is about calls, and {default_name} reads none")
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
        on_violation=on_violation,
        within=within,
        _traits=Traits(
            nodes=tuple(dict.fromkeys(name for name in named if isinstance(name, str))),
            keys=tuple(name.key for name in named if isinstance(name, Merged)),
            irreversible=irreversible,
            limited_tools=limited,
            before_tools=before_tools,
            after_tools=after_tools,
            is_budget=is_budget,
            reads=None if reads is None else (*reads, *("tool_calls" for name in names if isinstance(name, Called))),
        ),
    )


def _choice(options: Mapping[str, Any], name: str, choices: Any, default: str) -> Any:
    if (given := options.get(name, default)) not in get_args(choices):
        raise ValueError(f"{name}= takes {', '.join(map(repr, get_args(choices)))}, got {given!r}")
    return given


def matches_any(tools: Iterable[Called], name: object) -> bool:
    return isinstance(name, str) and any(tool.matches(name) for tool in tools)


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
