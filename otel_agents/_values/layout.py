"""What an object's names say about how to encode it. Most objects share their names with many others."""

from typing import NamedTuple

from otel_agents._values.document import MAPPINGS, TYPE, Recorded, Tagged
from otel_agents._values.message_text import TEXT_NAMES
from otel_agents._values.named_secrets import may_name_a_secret
from otel_agents._values.secrets import scrub
from otel_agents._values.walk import plain_name

MAX_NAME = 1024
_MAX_REMEMBERED = 512


class Layout(NamedTuple):
    #: The length of all its names together.
    size: int
    #: The names without the "$" ones that describe the object.
    members: list[str]
    #: Whether the names come from a class. If not, they are data.
    declared: bool
    #: Whether no name is too long, or shaped like a credential.
    harmless: bool
    #: The members whose values may have to be hidden.
    secret: set[str]
    secret_or_text: set[str]


_remembered: dict[tuple[object, ...], Layout] = {}


def layout_of(doc: dict[str, Recorded]) -> Layout:
    tagged = type(doc) is Tagged
    if tagged and doc[TYPE] in MAPPINGS:  # its names hold on to the app's keys
        return _work_out(doc, tagged=True, declared=False)
    names = (tagged, *doc)
    layout = _remembered.get(names)
    if layout is None:
        layout = _work_out(doc, tagged=tagged, declared=tagged)
        if layout.harmless and layout.size <= MAX_NAME:
            if len(_remembered) >= _MAX_REMEMBERED:
                _remembered.clear()
            _remembered[names] = layout
    return layout


def _work_out(doc: dict[str, Recorded], *, tagged: bool, declared: bool) -> Layout:
    members = [name for name in doc if name[:1] != "$"] if tagged else list(doc)
    plain = members if declared or not tagged else [plain_name(doc[TYPE], name) for name in members]
    # Declared names too, since a namespace's attributes and a model's extra fields can be data.
    harmless = all(len(name) <= MAX_NAME and scrub(name) == name for name in plain)
    named = list(zip(members, plain, strict=True)) if harmless else []
    secret = {slot for slot, name in named if may_name_a_secret(name)}
    text = {slot for slot, name in named if name in TEXT_NAMES}
    return Layout(sum(map(len, doc)), members, declared, harmless, secret, secret | text)
