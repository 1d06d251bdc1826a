"""Reads what a run's config says about it: its name, its tags, and whose run it is."""

from collections.abc import Collection, Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.labels import NO_LABELS, Labels
from otel_agents._values.encode import Encoder, to_json
from otel_agents._values.freeze import freeze
from otel_agents._values.privacy import CapturePolicy, Privacy, is_redacted

_IDS = {
    semconv.USER_ID: ("user_id", "langfuse_user_id"),
    semconv.SESSION_ID: ("session_id", "langfuse_session_id"),
}
_ENGINE_TAGS = ("graph:step:", "seq:step:", "map:key:", "langsmith:")
_MAX_TAGS = 64
_MAX_LENGTH = 1024


def labels_of(config: Mapping[str, Any], keys: Collection[str], policy: CapturePolicy) -> Labels:
    """Leaves out what the policy withholds, since a label can become an agent's name, which is on every span."""
    name, tags, metadata = config.get("run_name"), config.get("tags") or (), config.get("metadata") or {}
    if not (name or tags or metadata):
        return NO_LABELS
    privacy = Privacy(policy)

    def text(key: str, value: Any, attribute: str = "") -> str:
        is_hidden = policy.shape_only or is_redacted(privacy.for_copy(key))
        if value is None or is_hidden or tuple(attribute.split(".")) in policy.patterns:
            return ""
        encoder, doc = Encoder(privacy, _MAX_LENGTH), freeze(value)
        encoded = encoder.encode(doc, encoder.key_cursor(key, doc, copy=True))
        # An id can be any object, such as a UUID.
        plain = encoded.get("value", encoded.get("text")) if type(encoded) is dict and "$type" in encoded else encoded
        return "" if plain is None else plain if type(plain) is str else to_json(plain)

    wanted = {**_IDS, **{f"{semconv.METADATA}.{key}": (key,) for key in keys}}
    given = {attribute: next((key for key in names if key in metadata), "") for attribute, names in wanted.items()}
    found = {attribute: text(key, metadata[key], attribute) for attribute, key in given.items() if key}
    own = [tag for tag in map(str, [tags] if isinstance(tags, str) else tags) if not tag.startswith(_ENGINE_TAGS)]
    server_id = metadata.get("graph_id")
    return Labels(
        text("run_name", name),
        privacy.free_text(server_id, 256) if isinstance(server_id, str) else "",
        tuple(filter(None, (text("tags", tag) for tag in list(dict.fromkeys(own))[:_MAX_TAGS]))),
        {attribute: value for attribute, value in found.items() if value},
    )
