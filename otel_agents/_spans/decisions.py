"""A decision as the attributes of an event, or of its node's span."""

from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.notes import DecisionRecord, InferredDecision
from otel_agents._spans.attributes import Attributes
from otel_agents._values.document import REDACTED, TYPE, Encoded, Frozen
from otel_agents._values.encode import Encoder, to_json
from otel_agents._values.privacy import HIDE, Cursor, Privacy, is_redacted, utf8_safe
from otel_agents._values.secret_names import is_secret_name

#: Those that a node's span repeats from its last decision.
ON_NODE = (
    *(semconv.DECISION_CHOICE, semconv.DECISION_REASON, semconv.DECISION_REJECTED, semconv.DECISION_CONFIDENCE),
    semconv.DECISION_ORIGIN,
)
_BUDGET = 65_536
# The model's call holds its words and arguments whole, so its decision need only repeat their start.
_INFERRED_BUDGET = 2048
_INFERRED_FIELDS = ("choice", "rejected", "attributes", "reason")
_MAX_REJECTED = 128


def of_declared(decision: DecisionRecord, privacy: Privacy) -> Attributes:
    found = privacy.encode_hiding_copies(_attributes, decision.values, privacy, _BUDGET, {})
    return _with_origin(found, decision)


def of_inferred(decision: InferredDecision, privacy: Privacy, *, may_send_text: bool, is_private: bool) -> Attributes:
    """The names of tools and nodes are no values of the app's, so they are sent even where only shapes are."""
    values, field = decision.values, decision.choice_field
    names = {} if field else {name: values[name] for name in ("choice", "rejected") if name in values}
    found: Attributes = {}
    if len(values) > len(names):
        # The short ones first, since they share a budget.
        rest = {name: values[name] for name in _INFERRED_FIELDS if name in values and name not in names}
        cursors = dict.fromkeys(() if may_send_text else ("attributes", "reason"), HIDE)
        # The other values would give a hidden choice away.
        if field and (is_private or _is_withheld(field, privacy) or str(values["choice"]) in privacy.hidden):
            cursors.update(choice=HIDE, rejected=HIDE)
        if may_send_text and type(arguments := values.get("attributes")) is dict:
            # A reason that comes from a field is hidden wherever that field is.
            source = next((name for name, doc in arguments.items() if doc is values.get("reason")), None)
            cursors.update({"reason": HIDE} if source and _is_withheld(source, privacy) else {})
        found = privacy.encode_hiding_copies(_attributes, rest, privacy, _INFERRED_BUDGET, cursors)
    if names:
        found[semconv.DECISION_CHOICE] = privacy.free_text(str(names["choice"]), 256)
    if "rejected" in names:
        found[semconv.DECISION_REJECTED] = list(map(utf8_safe, names["rejected"][:_MAX_REJECTED]))
    found = _with_origin(found, decision)
    if decision.confidence is not None and (is_private or _is_withheld("confidence", privacy)):
        del found[semconv.DECISION_CONFIDENCE]
    return found


def _is_withheld(field: str, privacy: Privacy) -> bool:
    return is_secret_name(field) or field in privacy.untracked_keys or is_redacted(privacy.for_copy(field))


def of_route(decision: InferredDecision) -> Attributes:
    """For a node whose one note is its route. Many nodes are like that, so their spans hold it without an event."""
    found: Attributes = {semconv.DECISION_ORIGIN: decision.origin, semconv.DECISION_CHOICE: decision.values["choice"]}
    if "rejected" in decision.values:
        found[semconv.DECISION_REJECTED] = tuple(decision.values["rejected"][:_MAX_REJECTED])
    return found


def _with_origin(found: Attributes, decision: DecisionRecord | InferredDecision) -> Attributes:
    found[semconv.DECISION_ORIGIN] = decision.origin
    if decision.confidence is not None:
        found[semconv.DECISION_CONFIDENCE] = decision.confidence
    return found


def _attributes(values: dict[str, Frozen], privacy: Privacy, budget: int, cursors: dict[str, Cursor]) -> Attributes:
    """Searchable attributes, plus the JSON of each field that they do not give back exactly."""
    attributes: Attributes = {}
    inexact: dict[str, Encoded] = {}
    encoder, cursor = Encoder(privacy, budget), privacy.for_copy()
    for name, doc in values.items():
        encoded: Any = encoder.encode(doc, cursors.get(name) or cursor + privacy.untracked_in(doc))
        if name in cursors:
            inexact[name] = {TYPE: REDACTED}
        elif privacy.policy.shape_only:
            inexact[name] = encoded
        elif name == "attributes":
            attributes[semconv.DECISION_ATTRIBUTES] = to_json(encoded)
        elif name == "rejected":
            listed = encoded if type(encoded) is list or TYPE not in encoded else [encoded]
            attributes[semconv.DECISION_REJECTED] = options = [_label(item) for item in listed][:_MAX_REJECTED]
            if options != encoded:
                inexact[name] = encoded
        else:
            label = _label(encoded)
            attributes[semconv.DECISION_REASON if name == "reason" else semconv.DECISION_CHOICE] = label
            if label != encoded:
                inexact[name] = encoded
    if inexact:
        attributes[semconv.VALUE] = to_json(inexact)
    return attributes


def _label(encoded: Encoded) -> str:
    """An encoded value as text to search by."""
    if type(encoded) is dict and TYPE in encoded:
        encoded = next((encoded[name] for name in ("text", "start", "value") if name in encoded), encoded)
    return utf8_safe(encoded) if type(encoded) is str else to_json(encoded)
