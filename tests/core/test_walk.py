"""The walkers of values take markers and atoms as wholes, and name places as their callers need them."""

import json

from otel_agents._provenance.leaves import leaves, replies
from otel_agents._values.compare import withheld
from otel_agents._values.walk import by_plain_name, rebuild

REDACTED = {"$type": "redacted"}


def test_the_length_of_a_cut_tuple_is_no_figure_of_the_value():
    doc = {"$type": "tuple", "items": {"$type": "cut", "of": "list", "length": 5000}}
    assert [(leaf.path, leaf.text, leaf.gap) for leaf in leaves(doc)] == [((), "", "was cut")]


def test_a_withheld_part_is_named_by_its_place_in_the_json():
    doc = {"pair": {"$type": "tuple", "items": [1, REDACTED]}, "map": {"$type": "counter", '"a"': REDACTED}}
    assert [path for path, _ in withheld(doc)] == [("pair", "items", 1), ("map", '"a"')]


def test_an_enum_is_rebuilt_without_its_withheld_value():
    doc = {"$type": "enum", "$class": "app:Colour", "name": "RED", "value": REDACTED}
    built = []
    rebuild(doc, lambda part, contents, path: built.append(part))
    assert built == [doc]


def test_a_subclass_of_a_container_is_rebuilt_without_its_items():
    doc = {"$type": "dict", "$class": "app.Registry", '"seen"': {"$type": "set", "items": [1]}}
    assert rebuild(doc, lambda part, contents, path: (path, contents)) == ((), None)


def test_a_dict_with_a_key_named_type_is_no_message_object():
    doc = {"$type": "dict", json.dumps("$type"): "message", json.dumps("role"): "assistant"}
    assert list(replies(doc)) == [()]


def test_a_plain_dict_is_not_copied_to_look_up_its_members():
    doc = {"net_value": 1.5, "gross_value": 2.5}
    assert by_plain_name(doc) is doc
