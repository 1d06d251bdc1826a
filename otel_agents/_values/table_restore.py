"""Restores the rows of a table a column at a time, with no Python code for each row."""

from itertools import repeat
from typing import Any

from otel_agents._values.document import ITEMS, TYPE, Tagged, Unexplored
from otel_agents._values.garbage import garbage_collector_paused
from otel_agents._values.record_classes import record_class
from otel_agents._values.tables import MANY, all_have_keys, all_lack, attribute_of, column_of, copy_rows, for_each
from otel_agents._values.watch import Watch


def restore_table(doc: list[Any]) -> list[Any] | None:
    """For a long list whose columns each hold only leaves, or only containers of one class. Otherwise None."""
    if len(doc) < MANY:
        return None
    try:
        with garbage_collector_paused():
            return _restore_column(doc.copy())
    except Exception:  # such as a model whose slots are not set. One by one, it can be restored.
        return None


def _restore_column(docs: list[Any]) -> list[Any] | None:
    kinds = set(map(type, docs))
    if kinds.isdisjoint((dict, list, Tagged, Unexplored)):
        return docs
    if kinds == {Tagged}:
        return _restore_objects(docs)
    if kinds not in ({dict}, {list}) or (table := copy_rows(docs, Watch())) is None:
        return None
    for column, put_back in table.columns:
        if (copies := _restore_column(column)) is None:
            return None
        if copies is not column:
            put_back(copies)
    return table.copies


def _restore_objects(docs: list[Any]) -> list[Any] | None:
    origins = attribute_of(docs, "origin")
    cls: Any = type(origins[0])
    if len(set(map(type, origins))) > 1 or hasattr(cls, "__del__"):
        return None
    if cls is tuple:
        lists = _restore_column(column_of(docs, ITEMS))
        return lists and list(map(tuple, lists))
    kind, record = docs[0][TYPE], record_class(cls)
    if not (record and record.fields and all_have_keys(docs, [*record.header, *record.fields])):
        return None
    if kind != "namedtuple" and _hold_more(origins, kind, record.fields):
        return None
    columns: dict[str, Any] = {name: _restore_column(column_of(docs, name)) for name in record.fields}
    if not all(columns.values()):
        return None
    if kind == "namedtuple":
        return list(map(tuple.__new__, repeat(cls), zip(*columns.values(), strict=True)))
    made = list(map(object.__new__, repeat(cls, len(docs))))
    for name, values in (columns if kind == "dataclass" else _slots_of_models(origins, columns)).items():
        for_each(object.__setattr__, made, repeat(name), values)
    return made


def _hold_more(origins: list[Any], kind: str, fields: tuple[str, ...]) -> bool:
    """Whether any has attributes beside its fields, which its copy must have too."""
    if kind == "dataclass":
        return hasattr(origins[0], "__dict__") and not all_have_keys(attribute_of(origins, "__dict__"), fields)
    return not (all_lack(origins, "__pydantic_extra__") and all_lack(origins, "__pydantic_private__"))


def _slots_of_models(origins: list[Any], columns: dict[str, list[Any]]) -> dict[str, Any]:
    return {
        "__dict__": map(dict, map(zip, repeat(tuple(columns)), zip(*columns.values(), strict=True))),
        "__pydantic_fields_set__": map(set, attribute_of(origins, "__pydantic_fields_set__")),
        "__pydantic_extra__": repeat(None),
        "__pydantic_private__": repeat(None),
    }
