"""Writes the JSON Patches of a run, from the changes to its frozen state."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from otel_agents._values.document import CUT, MISSING, Encoded, Frozen, Op, Path, is_object, type_of
from otel_agents._values.encode import Encoder, cut_container, is_chat, is_plain_key, to_json
from otel_agents._values.named_secrets import may_name_a_secret
from otel_agents._values.patch import as_json, edit, to_pointer
from otel_agents._values.privacy import AS_SHAPE, Cursor, Privacy, is_redacted
from otel_agents._values.walk import is_marker

# What an operation takes beside its path and its value, in bytes.
_OP_SIZE = 40
# So few operations need not be counted against the budget.
_FEW = 8
_BIG = 10**18


class KeyChange(NamedTuple):
    """What happened to one key in one step. Paths are relative to the key."""

    key: str
    ops: list[Op]
    doc: Frozen


class PatchWriter:
    """Keeps the state as a reader of the trace has it, so that no operation points inside a marker."""

    def __init__(self, privacy: Privacy) -> None:
        self._privacy = privacy
        self._exported: dict[str, Encoded] = {}
        # The keys that neither their name nor a redacted path can hide, each with the start of a patch that sets it.
        self._plain: dict[str, str] = {}
        # By id, the containers that may be edited. The others may be the record's own.
        self._copies: dict[int, Encoded] = {}
        #: The last list that was written and needed no change, and its JSON. Its merge mostly adds the same items.
        self.verbatim: tuple[list[Frozen], str] | None = None

    def exported(self) -> dict[str, Encoded]:
        """The state as a reader has it now. Later patches leave it as it is."""
        return dict(self._exported)

    def patch(self, changes: Sequence[KeyChange]) -> str:
        privacy = self._privacy
        if len(changes) == 1 and not (privacy.hidden or privacy.private_keys or privacy.untracked_keys):
            # Many steps only change a counter, which needs no encoder once the key has been sent as a number.
            key, _, doc = changes[0]
            if type(doc) is int and type(self._exported.get(key)) is int and key in self._plain and -_BIG < doc < _BIG:
                self._exported[key] = doc
                return f"[{self._plain[key]}{doc}}}]"
            if self.verbatim and (patch := self._append(changes[0], *self.verbatim)):
                return patch
        return self._privacy.encode_hiding_copies(self._patch, changes, again=self._patch_whole_keys)

    def _append(self, change: KeyChange, items: Any, json: str) -> str:
        """A shortcut for a step that adds these objects to a list of them, as each of a chat does. Else empty."""
        (key, ops, doc), exported = change, self._exported.get(change.key)
        if type(exported) is not list or type(doc) is not list or not is_plain_key(key):
            return ""
        start = len(exported)
        # A text before an item may say that it is a secret.
        if not (start and len(ops) == len(items) == len(doc) - start <= _FEW and is_object(doc[start - 1])):
            return ""
        written = []
        for index, (op, item) in enumerate(zip(ops, items, strict=True), start):
            if op.value is not item or op.op != "add" or op.path != (index,) or not is_object(item):
                return ""
            written.append(f"{_head('add', key, index)}{json[1:-1] if len(items) == 1 else to_json(item)}}}")
        self._exported[key] = exported + items
        return f"[{','.join(written)}]"

    def _patch_whole_keys(self, changes: Sequence[KeyChange]) -> str:
        """The second try, after a secret turned up. The first has edited `_exported`, so each key is written whole."""
        for key, ops, _ in changes:
            if ops[0].op == "add" and not ops[0].path:
                del self._exported[key]
        return self._patch([KeyChange(key, [Op("replace", (), doc)], doc) for key, _, doc in changes])

    def _patch(self, changes: Sequence[KeyChange]) -> str:
        encoder = Encoder(self._privacy, share=True)
        written: list[str] = []
        for done, (key, ops, doc) in enumerate(changes):
            if doc is MISSING:
                self._exported.pop(key, None)
                written.append(to_json(as_json("remove", (key,), None)))
                continue
            cursor = encoder.key_cursor(key, doc)
            if not (cursor or may_name_a_secret(key)):
                self._plain[key] = _head("replace", key)
            encoder.top_up(len(changes) - done)
            if ops[0].path and AS_SHAPE not in cursor and (edits := self._edits(key, ops, doc, cursor, encoder)):
                written += edits
            else:
                head = _head("replace" if key in self._exported else "add", key)
                value = self._exported[key] = encoder.encode(doc, cursor)
                written.append(f"{head}{value if type(value) is int else to_json(value)}}}")
        return f"[{','.join(written)}]"

    def _edits(self, key: str, ops: list[Op], doc: Frozen, cursor: Cursor, encoder: Encoder) -> list[str]:
        """The operations as JSON. Empty if the key is better written whole."""
        before, edits, replaced = encoder.left, list[str](), set[Path]()
        if not encoder.afford(_overhead(key, ops)):
            return []
        self._copies.clear()
        for each in ops:
            if not (replaced and any(each.path[:length] in replaced for length in range(len(each.path)))):
                edits.append(self._translate(each, key, doc, cursor, encoder, replaced))
            if encoder.left <= 0 and len(ops) > 1 and is_chat(doc):  # or its newest messages would be the ones cut
                encoder.top_up(1, back_to=before)
                return []
        return edits

    def _translate(self, op: Op, key: str, doc: Any, cursor: Cursor, encoder: Encoder, replaced: set[Path]) -> str:
        """An operation as JSON. If its path runs through something withheld, that is replaced whole instead."""
        holder: Any = self._exported
        slot: Any = key
        for depth, part in enumerate(op.path):
            exported = holder[slot]
            if (
                is_redacted(cursor)
                or is_marker(exported)
                or not (type(part) is int or encoder.is_safe_name(doc, str(part)))
            ):
                replaced.add(op.path[:depth])
                still_too_large = type_of(exported) == CUT and len(doc) >= exported.get("length", 0) > 64
                value = cut_container(doc) if still_too_large else encoder.encode(doc, cursor)
                return _write(holder, "replace", (key, *op.path[:depth]), value)
            if id(exported) not in self._copies:
                exported = holder[slot] = exported.copy()
                self._copies[id(exported)] = exported
            holder, slot = exported, part
            if op.op == "remove" and depth == len(op.path) - 1:
                break
            cursor = encoder.child_cursor(cursor, doc, part)
            doc = doc[part]
        value = MISSING if op.op == "remove" else encoder.encode(op.value, cursor)
        return _write(holder, op.op, (key, *op.path), value)


def only_value(patch: str, key: str) -> str:
    """The JSON of the key's new value, if setting that is all that the patch does. Otherwise empty."""
    head, _, value = patch.partition(f'"path":"/{key}","value":')
    return value[:-2] if head in ('[{"op":"replace",', '[{"op":"add",') and '{"op":' not in value else ""


@functools.lru_cache(maxsize=1024)
def _head(op: str, *path: str | int) -> str:
    """The JSON of an operation, up to its value."""
    return f'{{"op":"{op}","path":{to_json(to_pointer(path))},"value":'


def _overhead(key: str, ops: list[Op]) -> int:
    return sum([_OP_SIZE + len(key) + len(str(op.path)) for op in ops])


def _write(holder: Any, op: str, path: Path, value: Encoded) -> str:
    edit(holder, op, path[-1], value)
    return to_json(as_json(op, path, value))
