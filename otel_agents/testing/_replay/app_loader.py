"""Loads the graph and the stubs that a command or the pytest plugin names."""

import atexit
import contextlib
import inspect
import json
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from langgraph.store.memory import InMemoryStore

from otel_agents.invariants._loader import LoadError, load_module
from otel_agents.testing._event_loop import on_shared_loop
from otel_agents.testing._graphs import compiled, nearest

#: Gives the graph for a case's `configurable`.
GraphFactory = Callable[[dict[str, Any]], Any]


def load_graph(source: str) -> GraphFactory:
    """If `source` names a factory, each run calls it anew, so that what it builds, such as a model, starts fresh."""
    file, _, name = source.rpartition(":") if ".json:" in source.lower() else (source, "", "")
    if not file.lower().endswith(".json"):
        return _factory(_load_object(source), source)
    make = _factory(_load_object(_entry(Path(file), name)), source)

    def with_store(configurable: dict[str, Any]) -> Any:
        """LangGraph's server gives every graph a store, so a graph in langgraph.json may rely on one."""
        graph = make(configurable)
        return graph if graph.store is not None else graph.copy({"store": InMemoryStore()})

    return with_store


def _load_object(source: str) -> Any:
    module, _, name = source.rpartition(":")
    if not (module and name.replace(".", "_").isidentifier()):
        raise LoadError(f"{source!r} names nothing to load; write file.py:name or module:name")
    found: Any = load_module(module)
    for part in name.split("."):
        if not hasattr(found, part):
            raise LoadError(f"{module} has no {name!r}{nearest(part, dir(found))}")
        found = getattr(found, part)
    return found


def load_stubs(entries: Iterable[str]) -> dict[str, Any]:
    """Each entry is `node`, which then returns nothing, or `node=file.py:name`."""
    pairs = (entry.partition("=") for entry in entries)
    return {node.strip(): _load_object(source.strip()) if equals else None for node, equals, source in pairs}


def _entry(path: Path, name: str) -> str:
    try:
        settings = json.loads(path.read_bytes())
        graphs = {key: entry["path"] if isinstance(entry, dict) else entry for key, entry in settings["graphs"].items()}
        folders = [(path.parent / each).resolve() for each in settings.get("dependencies", ()) if each.startswith(".")]
    except OSError as error:
        raise LoadError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LoadError(f"{path} does not list graphs as langgraph.json does: {error!r}") from error
    if not (name in graphs or (not name and len(graphs) == 1)):
        raise LoadError(f"name one graph of {path}, as {path}:NAME; it has {', '.join(graphs) or 'none'}")
    sys.path += [str(each) for folder in folders for each in (folder, folder / "src") if str(each) not in sys.path]
    target = str(graphs[name] if name else next(iter(graphs.values())))
    return str(path.parent / target) if ".py:" in target.lower() else target


def _factory(found: Any, source: str) -> GraphFactory:
    def checked(make: Callable[[], Any]) -> Any:
        try:
            return make()
        except (Exception, SystemExit) as error:
            raise LoadError(f"cannot get a graph from {source}: {type(error).__name__}: {error}") from error

    if hasattr(found, "nodes") or not callable(found):
        graph = checked(lambda: compiled(found))
        return lambda configurable: graph
    takes_config = checked(lambda: _takes_config(found))
    entered: dict[str, Any] = {}
    lock = threading.Lock()

    def build(configurable: dict[str, Any]) -> Any:
        key = repr(configurable) if takes_config else ""
        if key in entered:
            return entered[key]
        made = found({"configurable": configurable}) if takes_config else found()
        made = on_shared_loop(made).result() if inspect.iscoroutine(made) else made
        if not isinstance(made, contextlib.AbstractContextManager | contextlib.AbstractAsyncContextManager):
            return compiled(made)
        with lock:
            if key not in entered:
                entered[key] = compiled(_enter(made))
            return entered[key]

    # Built now, since a factory may call instrument(), whose rules are the default.
    spare = [checked(lambda: build({}))]
    return lambda configurable: spare.pop() if spare and not configurable else checked(lambda: build(configurable))


def _takes_config(factory: Any) -> bool:
    """Whether LangGraph's server would pass the factory a config."""
    first = next(iter(inspect.signature(factory).parameters.values()), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    is_runnable_config = "RunnableConfig" in str(first.annotation)
    return is_runnable_config or (
        first.name.lstrip("_") in ("config", "cfg", "") and first.default in (first.empty, None)
    )


def _enter(manager: Any) -> Any:
    """The graph that a context manager gives. It stays open until the process exits."""
    if isinstance(manager, contextlib.AbstractContextManager):
        graph = manager.__enter__()
        atexit.register(manager.__exit__, None, None, None)
    else:
        graph = on_shared_loop(manager.__aenter__()).result()
        atexit.register(lambda: on_shared_loop(manager.__aexit__(None, None, None)).result(5))
    return graph
