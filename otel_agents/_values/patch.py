"""Applies operations to values, and converts their paths to and from JSON Pointers."""

from collections.abc import Iterable
from typing import Any

from otel_agents._values.document import MISSING, Op, Path, Recorded, is_object


class PatchError(ValueError):
    """An operation is malformed, or does not fit the value."""


def to_pointer(path: Path) -> str:
    pointer = ""
    for part in path:
        pointer += "/" + str(part).replace("~", "~0").replace("/", "~1")
    return pointer


def from_pointer(pointer: str) -> tuple[str, ...]:
    return tuple(part.replace("~1", "/").replace("~0", "~") for part in pointer.split("/")[1:])


def as_json(op: str, path: Path, value: Any) -> dict[str, Any]:
    written = {"op": op, "path": to_pointer(path)}
    return written if op == "remove" else {**written, "value": value}


def parse_ops(patch: Any) -> list[Op]:
    """Operations from a decoded JSON Patch. List indexes stay strings until they are applied."""
    try:
        ops = [Op(o["op"], from_pointer(o["path"]), None if o["op"] == "remove" else o["value"]) for o in patch]
    except (KeyError, TypeError, AttributeError) as error:
        raise PatchError("not a JSON Patch") from error
    if not all(op.op in ("add", "remove", "replace") and op.path for op in ops):
        raise PatchError("unsupported JSON Patch operation")
    return ops


def applied(doc: Recorded, ops: Iterable[Op]) -> Recorded:
    """`doc` after the operations. Neither it nor their values are edited: containers are copied on first write."""
    root: dict[str, Recorded] = {} if doc is MISSING else {"": doc}
    owned: dict[int, Recorded] = {}
    for op in ops:
        *parents, last = ("", *op.path)
        try:
            parent: Recorded = root
            for part in parents:
                slot = _slot(parent, part)
                child = parent[slot]
                if id(child) not in owned:
                    child = parent[slot] = child.copy()
                    owned[id(child)] = child
                parent = child
            edit(parent, op.op, _slot(parent, last), op.value)
        except (LookupError, ValueError, AttributeError) as error:
            raise PatchError(f"cannot {op.op} {to_pointer(op.path)}") from error
    return root.get("", MISSING)


def edit(parent: Recorded, op: str, slot: Any, value: Recorded) -> None:
    if op == "remove":
        del parent[slot]
    elif op == "add" and type(parent) is list:
        if slot > len(parent):
            raise IndexError(slot)
        parent.insert(slot, value)
    elif op == "replace" and type(parent) is not list and slot not in parent:
        raise KeyError(slot)
    else:
        parent[slot] = value


def _slot(parent: Recorded, part: str | int) -> str | int:
    if is_object(parent):
        return part
    if type(parent) is not list or not (part == "-" or str(part).isdigit()):
        raise ValueError(part)
    return len(parent) if part == "-" else int(part)
