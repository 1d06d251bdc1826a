"""The values of a case: how they are made from recorded ones, and how Python values are built from them."""

import dataclasses
import enum
import json
import sys
import types
import typing
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable
from pydantic import BaseModel, TypeAdapter

from otel_agents._adapters.langgraph import engine
from otel_agents._values.atoms import revive
from otel_agents._values.document import (
    CLASS,
    CUSTOM_TRUTH,
    ITEMS,
    NOT_KNOWN,
    OPAQUE,
    TYPE,
    Recorded,
    class_name,
    type_of,
)
from otel_agents._values.document import Path as Place
from otel_agents._values.restore import build_collection, build_dataclass, build_model, message_classes
from otel_agents._values.walk import Form, form_of, member_name, rebuild
from otel_agents.testing._graphs import nearest, node_functions, state_schemas, with_subgraphs

_LIBRARY = message_classes() | {name: engine.find("types", name) for name in ("Command", "Overwrite", "Send")}
_LIBRARY[class_name(Document)] = Document


class BadValue(Exception):
    def __init__(self, place: Place, problem: str) -> None:
        super().__init__(problem)
        self.place = place


class ValueBuilder:
    """Unlike `restore`, it builds the app's own classes, and raises BadValue where it cannot.

    Nothing is imported, and no class that a case names is called. A case can name only the data classes in the
    graph's schemas, or in the modules of its nodes.
    """

    def __init__(self, graph: Any, functions: Sequence[Any] = ()) -> None:
        """The modules of these `functions`, such as a tool's, are searched like those of the nodes."""
        self._graph, self._more_functions = graph, functions
        self._of_graphs: dict[int, ValueBuilder] = {}

    def of_graph(self, graph: Any) -> "ValueBuilder":
        """For a subgraph, which may be one that the top graph does not show."""
        nodes = id(graph.nodes)  # a copy of a graph shares them
        return self._of_graphs.get(nodes) or self._of_graphs.setdefault(nodes, ValueBuilder(graph, self._functions))

    def including(self, functions: Sequence[Any]) -> "ValueBuilder":
        return ValueBuilder(self._graph, functions) if functions else self

    def build(self, doc: Any, place: Place = ()) -> Any:
        return rebuild(doc, self._build, place)

    def _build(self, doc: Any, contents: Any, place: Place) -> Any:
        if type(doc) is not dict or TYPE not in doc:
            return doc if contents is None else contents
        try:
            return self._typed(doc, contents, place)
        except BadValue:
            raise
        except Exception as error:
            detail = str(error).replace("\n", " ")[:200]
            raise BadValue(place, f"not a valid {doc[TYPE]} ({type(error).__name__}: {detail})") from error

    def _typed(self, doc: dict[str, Any], fields: dict[str, Any], place: Place) -> Any:
        kind, form = doc[TYPE], form_of(doc)
        if form is Form.MARKER:
            raise BadValue(place, f"this marks a value that was withheld ({kind}); put the value itself here")
        if kind == "enum":
            cls = self._find(doc[CLASS], place)
            if not issubclass(cls, enum.Enum):
                raise TypeError(f"{cls.__name__} is no enum")
            if "name" in doc:
                return cls[doc["name"]]
            return {repr(member.value): member for member in cls}[repr(doc["value"])]
        if form in (Form.SEQUENCE, Form.MAPPING) and CLASS in doc:  # a subclass of a container is built as its base
            return self.build({name: item for name, item in doc.items() if name != CLASS}, place)
        if form is Form.SEQUENCE:
            return build_collection(doc, list(fields[ITEMS]))
        if form is Form.MAPPING:
            return build_collection(doc, {self.build(json.loads(name), place): item for name, item in fields.items()})
        if kind == "namespace":
            return types.SimpleNamespace(**fields)
        if form is not Form.RECORD:
            return revive(doc)
        if cls := _LIBRARY.get(str(doc[CLASS]).removeprefix("langgraph.types.")):
            return cls(**fields)
        cls = self._find(doc[CLASS], place)
        known = _field_names(cls)
        for name in fields:
            if known is not None and name not in known:
                raise BadValue((*place, name), f"{cls.__name__} has no such field{nearest(name, known)}")
        return self._record(cls, fields)

    def _record(self, cls: Any, fields: dict[str, Any]) -> Any:
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            values = {**vars(cls).get("_field_defaults", {}), **fields}
            return tuple.__new__(cls, [values[name] for name in cls._fields])
        if cls in self._schema_classes:
            hints = _hints(cls)
            fields = {name: _coerce(hints.get(name), value) for name, value in fields.items()}
            if issubclass(cls, BaseModel):
                return cls.model_construct(**fields)
        if issubclass(cls, BaseModel):
            defaults = {name: _default(field) for name, field in cls.model_fields.items() if not field.is_required()}
            private = {name: attribute.default for name, attribute in cls.__private_attributes__.items()}
            has_extra = _field_names(cls) is None or not fields.keys() <= cls.model_fields.keys()
            return build_model(cls, defaults | fields, fields, private or None, has_extra=has_extra)
        values = {f.name: fields[f.name] if f.name in fields else _default(f) for f in dataclasses.fields(cls)}
        return build_dataclass(cls, {name: value for name, value in values.items() if value is not dataclasses.MISSING})

    def _find(self, name: str, place: Place) -> Any:
        """By the class's name alone, since its module may have moved, or have been `__main__` when it was recorded."""
        full = name.replace(":", ".")
        short = full.rpartition(".")[2]
        found = [cls for cls in (*self._schema_classes, *self._module_classes) if cls.__name__ == short]
        if not found:
            raise BadValue(place, f"no class {short} is in the graph's schemas, or in the modules of its nodes")
        return next((cls for cls in found if f"{cls.__module__}.{cls.__qualname__}" == full), found[0])

    @cached_property
    def _functions(self) -> list[Any]:
        return [*node_functions(self._graph), *self._more_functions]

    @cached_property
    def _schema_classes(self) -> list[type]:
        roots: list[Any] = []
        for _, graph in with_subgraphs(self._graph):
            schemas = state_schemas(graph)
            roots += [graph.context_schema, *(schemas or ())]
            if schemas is None:
                roots += (hint for function in self._functions for hint in _hints(function).values())
        return [cls for cls in _classes_in(roots) if _is_data(cls)]

    @cached_property
    def _module_classes(self) -> list[type]:
        names = {getattr(owner, "__module__", "") for owner in (*self._functions, *self._schema_classes)}
        modules = [sys.modules[name] for name in sorted(names) if name in sys.modules and not name.startswith("lang")]
        spaces = [*map(vars, modules), *(getattr(function, "__globals__", {}) for function in self._functions)]
        values = [value for space in spaces for value in list(space.values()) if _is_data(value)]
        return [cls for cls in _classes_in(values) if _is_data(cls)]


def _is_data(cls: Any) -> bool:
    if not isinstance(cls, type) or issubclass(cls, Runnable) or hasattr(cls, "__del__"):
        return False
    return issubclass(cls, BaseModel | enum.Enum) or dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")


def _field_names(cls: Any) -> set[str] | None:
    """None if it takes any. A checkpoint also holds a model's computed fields, and perhaps aliases."""
    if not issubclass(cls, BaseModel):
        return set(getattr(cls, "_fields", None) or (field.name for field in dataclasses.fields(cls)))
    if cls.model_config.get("extra") == "allow":
        return None
    aliases = (field.serialization_alias for field in cls.model_fields.values())
    return {*cls.model_fields, *cls.model_computed_fields, *filter(None, aliases)}


def _hints(owner: Any) -> dict[str, Any]:
    if isinstance(owner, type) and issubclass(owner, BaseModel):
        return {name: field.annotation for name, field in owner.model_fields.items()}
    try:
        return typing.get_type_hints(owner)
    except Exception:  # a name that exists only for type checkers
        return dict(getattr(owner, "__annotations__", {}))


def _classes_in(annotations: list[Any]) -> Iterator[type]:
    queue, seen = list(annotations), set()
    while queue:
        annotation = queue.pop(0)
        queue += typing.get_args(annotation)
        if isinstance(annotation, type) and annotation not in seen:
            seen.add(annotation)
            yield annotation
            if _is_data(annotation) or hasattr(annotation, "__total__"):
                queue += _hints(annotation).values()


def _coerce(annotation: Any, value: Any) -> Any:
    """In a checkpoint or a hand-written case, a nested model is a plain mapping. This makes the model of it."""
    if not (isinstance(value, dict | list) and any(map(_is_data, _classes_in([annotation])))):
        return value
    return TypeAdapter(annotation).validate_python(value)


def _default(field: Any) -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default


class CaseConverter:
    """Turns encoded values into those of a case. A withheld one becomes None, and those at `omit` are left out."""

    def __init__(self, omit: Collection[str] = ()) -> None:
        self._omit = omit
        self.omitted: set[str] = set()
        #: The dotted path of each value that the record does not hold, with the kind of its marker.
        self.withheld: dict[str, str] = {}

    def convert(self, doc: Recorded, path: str) -> Any:
        form, kind = form_of(doc), type_of(doc)
        if form is Form.SCALAR:
            return doc
        if type(doc) is list:
            return [self.convert(item, f"{path}.{at}") for at, item in enumerate(doc) if self.keeps(f"{path}.{at}")]
        if form is Form.MARKER or kind == NOT_KNOWN:
            self.withheld[path] = str(kind)
            return None
        if kind == "defaultdict" or (kind and CLASS in doc and form is not Form.RECORD and kind != "enum"):
            self.withheld[path] = OPAQUE  # a ValueBuilder could not build it
            return None
        converted = {}
        for name, item in doc.items():
            inner = path if form is Form.SEQUENCE and name == ITEMS else f"{path}.{member_name(kind, name)}"
            if kind and name.startswith("$"):
                if name != CUSTOM_TRUTH:
                    converted[name] = item
            elif not _is_message_default(kind, name, item) and (inner == path or self.keeps(inner)):
                converted[str(name)] = self.convert(item, inner)
        return converted

    def keeps(self, path: str) -> bool:
        if path in self._omit:
            self.omitted.add(path)
        return path not in self._omit


def _is_message_default(kind: str | None, name: str, item: Recorded) -> bool:
    return kind == "message" and name != "content" and (name == "type" or item in (None, [], {}))
