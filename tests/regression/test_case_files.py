"""Case files: what the commands make of them, and the private reader and writer, which must undo each other."""

import dataclasses
import json
import sys
from pathlib import Path

import jsonschema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_agents._values.freeze import freeze
from otel_agents.testing._golden.case import schema
from otel_agents.testing._golden.draft import CaseDraft
from otel_agents.testing._golden.files import load_case, save_case
from otel_agents.testing._golden.values import ValueBuilder
from otel_agents.testing._redactor import encoded
from tests.regression.apps import ANSWERS, GOLDEN, SAMPLES, Desk, rule, support_desk, ticket
from tests.support.graphs import chain, logs, writes

CLEAN = "name: café\ninput:\n  n: 1\nexpect:\n  must_run: [a]\nbaseline: [[a]]\n"
SCHEMA = json.loads((Path(__file__).parents[2] / "docs" / "golden.schema.json").read_text())


def test_the_published_schema_is_the_formats_own():
    assert schema().keys() == SCHEMA.keys()
    # Newer pydantic spells out this default of JSON Schema.
    made, published = (
        json.dumps(each["properties"], sort_keys=True).replace('"additionalProperties": true, ', "")
        for each in (schema(), SCHEMA)
    )
    assert made == published, "run python -m otel_agents.testing._golden.case"
    assert {name: part["properties"].keys() for name, part in schema()["$defs"].items()} == {
        name: part["properties"].keys() for name, part in SCHEMA["$defs"].items()
    }
    for path in (*GOLDEN.glob("*.yaml"), SAMPLES / "case-v1.yaml"):
        jsonschema.validate(load_case(path).parsed.data, SCHEMA)
    for bad in ({}, {"input": 1, "expect": {"must_rnu": []}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(bad, SCHEMA)


def test_the_sample_of_version_1_still_replays(project):
    seen = []
    assert project.replay(support_desk(seen), "--fail-on-drift", target=SAMPLES / "case-v1.yaml").code == 0
    assert seen == [(ticket(), Desk("eu", 5)), ANSWERS]


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"\n\n# why\n---\n{CLEAN}\n\n---\n".encode(),
        CLEAN.replace("[a]\nbaseline: [[a]]", "a\n  must_not_run:\nbaseline:\n  - a").encode(),
        json.dumps({"name": "café", "input": {"n": 1}, "expect": {"must_run": ["a"]}, "baseline": [["a"]]}).encode(),
        CLEAN.replace("  n: 1", "  <<: &base {n: 1}").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "markers", "bare-names", "json", "merge-key"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(project, data):
    assert load_case(project.case(data)).case == load_case(project.case(CLEAN, "clean")).case


BOMB = "input:\n  a0: &a0 [x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "input: {}\nexpect:\n  must_rnu: [a]\n",
            "case.yaml:3: expect.must_rnu: no such field; did you mean 'must_run'",
        ),
        ("name: x\nimput: {}\n", "case.yaml:2: imput: no such field; did you mean 'input'"),
        ("name: x\n", "case.yaml:1: input: this field is required"),
        (
            "input: {}\nexpect:\n  invariants:\n    - rule\n    - ruel\n",
            "case.yaml:5: expect.invariants.1: there is no",
        ),
        ("input: {}\nexpect:\n  must_not_run: [aa]\n", "case.yaml:3: expect.must_not_run.0: the graph has no node"),
        ("input: {}\nstubs:\n  aa: {}\n", "case.yaml:3: stubs.aa: the graph has no node"),
        ("input: {}\nfaults:\n  - kind: crash\n", "case.yaml:3: faults.0: crash needs a node"),
        ("input: {}\nresume: approve\n", "case.yaml:2: resume: should be a valid list"),
        ("input: {}\nconfig:\n  configurable: {thread_id: t}\n", "case.yaml:3: config.configurable: thread_id cannot"),
        ("input: {}\ninput: {}\n", "case.yaml:2: input is given twice"),
        ("input: {}\n---\ninput: {}\n", "case.yaml:3: a second document"),
        ("input: {n: 1\nname: x\n", "case.yaml:2: not valid YAML"),
        ("input:\n\tn: 1\n", "indent with spaces"),
        ("```yaml\ninput: {}\n```\n", "remove the Markdown fence"),
        ("version:\xa01\ninput: {}\n", "replace the no-break space"),
        ("", "case.yaml:1: the file is empty"),
        ("- input\n", "is not a mapping"),
        ("version: 2\nnew: x\n", "upgrade otel-agents"),
        (b"input: {}\nname: caf\xe9\n", "case.yaml:2: this is not UTF-8"),
        ("input:\n  value: {$type: cut}\n", "case.yaml:2: input.value: this marks a value that was withheld"),
        ("input:\n  value: {$type: date, value: soon}\n", "case.yaml:2: input.value: not a valid date"),
        ("input: !!python/object/apply:os.getcwd []\n", "case.yaml:1: the tag !!python/object/apply:os.getcwd is not"),
        pytest.param("input: " + "[" * 5000 + "]" * 5000, "nested more than 100 deep", id="deep"),
        pytest.param("input: &a [*a]\n", "nested more than 100 deep", id="cycle"),
        pytest.param(BOMB, "with its aliases spelt out", id="aliases"),
        pytest.param("input: " + "x" * 4_000_000, "at most 4 MB", id="large"),
    ],
)
def test_a_bad_case_stops_everything_and_says_where(project, text, message):
    ran = []
    project.case("input: {}\n", "a-good-one")
    project.case(text)
    result = project.replay(chain(a=ran.append), rules=[rule(bool)])
    assert (result.code, ran) == (2, [])
    assert message in result.err


def test_no_cases_is_an_error(project):
    assert project.replay(chain(a=logs("a"))).code == 2
    (project.folder / "golden").mkdir()
    result = project.replay(chain(a=logs("a")))
    assert (result.code, "there are no cases in golden" in result.err) == (2, True)


CALLED = []


@dataclasses.dataclass
class Eager:
    what: str

    def __post_init__(self):
        CALLED.append(self.what)


def keeps(state):
    return {"other": state["value"].what}


def test_a_case_can_neither_import_nor_call_what_it_names(project):
    (project.folder / "planted.py").write_text("class Thing: pass")
    sys.path.append(str(project.folder))
    for named in ("planted.Thing", "subprocess.Popen", "os.getcwd"):
        project.case(f"input: {{value: {{$type: dataclass, $class: {named}}}}}\n")
        assert "no class" in project.replay(chain(a=keeps)).err
    project.case("input: {value: {$type: dataclass, $class: Eager, what: x}}\n")
    assert project.replay(chain(a=keeps), rules=[rule(lambda state: state["other"] == "x")]).code == 0
    assert ("planted" in sys.modules, CALLED) == (False, [])


class Open(pydantic.BaseModel, extra="allow"):
    what: str


def test_a_model_that_allows_extra_fields_can_still_be_given_one(project):
    def adds(state):
        state["value"].more = "y"
        return {"other": state["value"].model_dump()}

    project.case("input: {value: {$type: model, $class: Open, what: x}}\n")
    given_one = rule(lambda state: state["other"] == {"what": "x", "more": "y"})
    assert project.replay(chain(a=adds), rules=[given_one]).code == 0


LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.binary(max_size=8), st.uuids()),
    *(st.text(max_size=12), st.dates(), st.datetimes(), st.timedeltas(), st.decimals(allow_nan=False)),
    st.sampled_from(["no", "null", "1e3", "0o7", "2026-01-01", "<<", "=", " x ", "a\r\nb", "\x85", "\ud800", "$type"]),
)
KEYS = st.text(max_size=4) | st.integers() | st.sampled_from(["$type", "<<", "1", "null"])
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(st.lists(inner), st.tuples(inner), st.dictionaries(KEYS, inner), st.sets(st.integers())),
    max_leaves=8,
)
BUILDER = ValueBuilder(chain(a=writes()))


@settings(max_examples=150)
@given(value=VALUES)
def test_any_value_comes_back_from_a_file_as_it_was(tmp_path, value):
    save_case(CaseDraft("", encoded(freeze([value]))).fields(), tmp_path / "case.yaml", overwrite=True)
    (back,) = BUILDER.build(load_case(tmp_path / "case.yaml").case.input, ())
    assert (back, type(back)) == (value, type(value))
