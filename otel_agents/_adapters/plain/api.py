"""`traceable` and `pipeline`. With tracing off, they cost a few lookups."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast, overload

from otel_agents._adapters.plain import agent_names
from otel_agents._guard import guard
from otel_agents._model.run import Run
from otel_agents._recording.context import current_pipeline
from otel_agents._recording.session import sessions
from otel_agents._values.document import MISSING
from otel_agents.invariants._evaluate import is_evaluating
from otel_agents.invariants._gates import unjudged
from otel_agents.invariants._rule import as_tuple

if TYPE_CHECKING:
    from otel_agents._adapters.plain.agent_scope import AgentScope
    from otel_agents._adapters.plain.pipeline import Pipeline

F = TypeVar("F", bound=Callable[..., Any])

_NAME = "_otel_agents_name"
_MAX_NAMES = 10_000


@overload
def traceable(fn: F, *, name: str | None = None) -> F: ...
@overload
def traceable(*, name: str | None = None) -> Callable[[F], F]: ...
def traceable(fn: F | None = None, *, name: str | None = None) -> F | Callable[[F], F]:
    """Record each call of an agent: a function, sync or async, that returns a new state or edits the one it is given.

    The state is its parameter named `state`, or else its first after `self`.
    """
    if fn is None:
        return functools.partial(traceable, name=name)
    if isinstance(fn, staticmethod | classmethod):
        return cast(F, type(fn)(traceable(fn.__func__, name=name)))
    _require_function(fn, "traceable")
    label = str(name or _name_of(fn))
    if len(agent_names) < _MAX_NAMES:
        agent_names.add(label)
    # Wrapping twice must not record twice.
    inner: Any = vars(fn)["__wrapped__"] if getattr(fn, _NAME, (None, None))[1] is fn else fn

    def begin(state: Any) -> "AgentScope | None":
        session = sessions.active()
        if session is None and (current_pipeline.get() is None or is_evaluating()):
            return None
        from otel_agents._adapters.plain.agent_scope import AgentScope

        return AgentScope(label, state).begin(session)

    wrapper = _recorded(inner, begin)
    setattr(wrapper, _NAME, (label, wrapper))
    return cast(F, wrapper)


class pipeline:
    """Makes one run of the `traceable` agents that are called inside it: a `with` block, sync or async, or a decorator.

    `agents` lists every agent that it can call, as functions or names. Rules then apply to it as to a graph with
    those nodes, even in a run that calls none of the agents they name.
    """

    def __init__(
        self, name: str, *, agents: Iterable[str | Callable[..., Any]] = (), thread_id: str | None = None
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f'pipeline takes a name, as in @pipeline("writer"), got {name!r}')
        self._name = name
        self._agents = frozenset(each if isinstance(each, str) else _name_of(each) for each in as_tuple(agents))
        self._thread_id = None if thread_id is None else str(thread_id)
        self._open: list[Pipeline] = []
        self._run: Run | None = None

    @property
    def run(self) -> Run | None:
        """The run of its last `with` block, once that has ended. None if tracing was off."""
        return self._run

    def __enter__(self) -> Self:
        if opened := self._begin(MISSING):
            opened.__enter__()
            self._open.append(opened)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._open:
            opened = next((each for each in self._open[:] if each is current_pipeline.get()), self._open[-1])
            self._open.remove(opened)
            opened.__exit__()
            opened.end(None, error)
            self._run = Run(opened.record)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, fn: F) -> F:
        if isinstance(fn, staticmethod | classmethod):
            return cast(F, type(fn)(self(fn.__func__)))
        _require_function(fn, "pipeline")
        return cast(F, _recorded(fn, self._begin))

    def _begin(self, state: Any) -> "Pipeline | None":
        if (session := sessions.active()) is None:
            return None
        try:
            from otel_agents._adapters.plain.pipeline import Pipeline

            opened = Pipeline(session, self._name, self._agents, self._thread_id)
        except Exception as error:
            guard.caught("recording", error)
            # Its agents would each be a run of their own, where the pipeline's gates see nothing of the others.
            gates = [gate for gate in session.gates() if gate.graph in (None, self._name)]
            if stop := unjudged(gates, self._agents or agent_names, f"otel-agents could not record {self._name}"):
                raise stop from error
            return None
        opened.states = (state,)
        return opened


def _recorded(fn: Callable[..., Any], begin: Callable[[Any], "AgentScope | Pipeline | None"]) -> Callable[..., Any]:
    """Wraps the function. `begin` takes the state of a call, and gives None if that call is not to be recorded."""
    state_of = _state_finder(fn)

    def call(*args: Any, **kwargs: Any) -> Any:
        if (scope := begin(state_of(args, kwargs))) is None:
            return fn(*args, **kwargs)
        try:
            with scope:
                result = fn(*args, **kwargs)
        except BaseException as error:
            scope.end(None, error)
            raise
        if inspect.iscoroutine(result):  # an async function behind a lambda or a sync decorator
            return _await(lambda: result, scope)
        scope.end(result, None)
        return result

    async def acall(*args: Any, **kwargs: Any) -> Any:
        if (scope := begin(state_of(args, kwargs))) is None:
            return await fn(*args, **kwargs)
        return await _await(lambda: fn(*args, **kwargs), scope)

    is_async = inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
    wrapper = acall if is_async else call
    wrapper.__name__ = _name_of(fn)
    return functools.update_wrapper(wrapper, fn, updated=("__dict__",) if inspect.isfunction(fn) else ())


async def _await(start: Callable[[], Awaitable[Any]], scope: "AgentScope | Pipeline") -> Any:
    try:
        with scope:
            result = await start()
    except BaseException as error:
        scope.end(None, error)
        raise
    scope.end(result, None)
    return result


def _require_function(fn: Any, decorator: str) -> None:
    if not callable(fn):
        hint = f'; to name an agent, write traceable(name="{fn}")' if isinstance(fn, str) else ""
        raise TypeError(f"{decorator} takes a function, got {fn!r}{hint}")
    if inspect.isclass(fn):
        raise TypeError(f"{decorator} would replace the class {_name_of(fn)} with a function; wrap one of its methods")
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError(f"{decorator} cannot follow the generator {_name_of(fn)}; wrap the function that consumes it")


def _name_of(fn: Any) -> str:
    if isinstance(fn, functools.partial):
        return _name_of(fn.func)
    return str(getattr(fn, _NAME, (None,))[0] or getattr(fn, "__name__", type(fn).__name__))


def _state_finder(fn: Callable[..., Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [parameter.name for parameter in parameters]
    place = names.index("state") if "state" in names else int(names[:1] in (["self"], ["cls"]))
    name = names[place] if place < len(names) else ""
    positional = not name or parameters[place].kind is not inspect.Parameter.KEYWORD_ONLY
    return lambda args, kwargs: args[place] if positional and place < len(args) else kwargs.get(name, MISSING)
