"""What the names of an object's members say about how to encode it."""

from typing import Any, NamedTuple

from otel_agents._values import message_text
from otel_agents._values.document import MAPPINGS, TYPE, Tagged
from otel_agents._values.named_secrets import may_name_a_secret
from otel_agents._values.secrets import scrub
from otel_agents._values.walk import plain_name

MAX_NAME = 1024
_MAX_REMEMBERED = 512


class MemberNames(NamedTuple):
    """Cached, since most objects share their names with many others."""

    #: The length of all its names together.
    size: int
    #: The names without the "$" ones that describe the object.
    members: list[str]
    #: Whether the names come from a class. If not, they are data.
    declared: bool
    #: Whether no name is too long, or shaped like a credential.
    harmless: bool
    #: The members that may hold a secret, those that may hold a message's text, and both together.
    secret: set[str]
    text: set[str]
    secret_or_text: set[str]


_remembered: dict[tuple[object, ...], MemberNames] = {}


def names_of(doc: dict[str, Any]) -> MemberNames:
    tagged = type(doc) is Tagged
    if tagged and doc[TYPE] in MAPPINGS:  # not cached: its names keep the app's keys alive
        return _classify_names(doc, tagged=True, declared=False)
    key = (tagged, *doc)
    names = _remembered.get(key)
    if names is None:
        names = _classify_names(doc, tagged=tagged, declared=tagged)
        if names.harmless and names.size <= MAX_NAME:
            if len(_remembered) >= _MAX_REMEMBERED:
                _remembered.clear()
            _remembered[key] = names
    return names


def _classify_names(doc: dict[str, Any], *, tagged: bool, declared: bool) -> MemberNames:
    members = [name for name in doc if name[:1] != "$"] if tagged else list(doc)
    plain = members if declared or not tagged else [plain_name(doc[TYPE], name) for name in members]
    # Declared names too, since a namespace's attributes and a model's extra fields can be data.
    harmless = all(len(name) <= MAX_NAME and scrub(name) == name for name in plain)
    named = list(zip(members, plain, strict=True)) if harmless else []
    secret = {slot for slot, name in named if may_name_a_secret(name)}
    text = {slot for slot, name in named if name in message_text.TEXT_NAMES}
    return MemberNames(sum(map(len, doc)), members, declared, harmless, secret, text, secret | text)
