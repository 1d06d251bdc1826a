"""What a recording holds, when it is refused, and how it is read."""

import json
import shutil
from pathlib import Path

import pytest
from langchain_core.tools import tool

from otel_agents import invariant
from tests.gates.support import delegating, prebuilt, refunds, tool_node
from tests.playback.support import HELLO, Model, down, one_node, said

SAMPLES = Path(__file__).parent / "samples"
KEY = "sk-proj-" + "a1B2c3D4" * 6
TEXT_SETTING = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def test_a_long_history_is_not_repeated(offline):
    def size(turns):
        read = tool("read", description="Read a page.")(lambda page: f"Page {page}. " + "Words. " * 50)
        app = prebuilt([read], [[("read", {"page": page})] for page in range(turns)], system_prompt="Read. " * 100)
        offline.record(lambda: app.invoke(HELLO, {"recursion_limit": 100}))
        offline.add_to_case("config: {recursion_limit: 100}")
        offline.replay(app)
        return offline.file.stat().st_size

    assert size(40) < 4.1 * size(10)
    assert offline.file.read_text().count("Read. " * 100) == 1


@pytest.mark.parametrize("live", [False, True])
def test_secrets_are_scrubbed_and_stand_for_any_text(live, offline, project):
    key, model = [KEY], Model(reply=lambda messages: "Done.")
    log_in = tool("log_in", description="Log in.")(lambda password: {"token": KEY, "user": "ada"})
    app = one_node(lambda: model.invoke(f"Use {key[0]} for {log_in.invoke({'password': key[0][8:]})['user']}.").text)
    offline.record(lambda: app.invoke({"given": 1}))
    if live:
        assert project.replay(app, "--record").code == 0
    assert KEY[8:] not in offline.file.read_text()
    key[0], model.reply = "a-key-for-ci", down
    assert "has [redacted] in place of a secret" in offline.replay(app).out


def test_a_rule_that_fails_on_a_mask_is_undecided_until_a_value_is_put_in(offline):
    log_in = tool("log_in", description="Log in.")(lambda: KEY)
    app = one_node(lambda: log_in.invoke({}))
    rules = [invariant(lambda run: run.state["out"].startswith("sk-"), name="is_a_key")]
    offline.record(lambda: app.invoke({"given": 1}))
    assert "may have failed only on the [redacted]" in offline.replay(app, rules=rules, expect=3).out
    offline.file.write_text(offline.file.read_text().replace("[redacted]", "sk-made-up"))
    offline.replay(app, rules=rules)


def test_a_miss_shows_no_secret(offline):
    prompt, model = ["Hi"], Model(reply=lambda messages: "Done.")
    app = one_node(lambda: model.invoke(prompt[0]).text)
    offline.record(lambda: app.invoke({"given": 1}))
    prompt[0] = f"Hi \x1b[31m {KEY}"
    out = offline.replay(app, expect=3).out
    assert ("+ user: Hi" in out, KEY in out, "\x1b" in out) == (True, False, False)


@pytest.mark.parametrize("live", [False, True])
def test_a_redacted_value_stays_out(live, offline, project, monkeypatch):
    monkeypatch.setenv("OTEL_AGENTS_REDACT", "**.ssn")
    find, model = tool("find", description="Find.")(lambda: {"ssn": "078-05-1120"}), Model(reply=lambda m: "Done.")

    def work():
        return {**(found := find.invoke({})), "said": model.invoke(f"Check {found['ssn']}").text}

    offline.record(lambda: one_node(work).invoke({"given": 1}))
    if live:
        assert project.replay(one_node(work), "--record").code == 0
    assert "078-05" not in offline.file.read_text()
    offline.replay(one_node(work))


@pytest.mark.parametrize(
    ("variables", "result", "named"),
    [
        ({TEXT_SETTING: "NO_CONTENT"}, "ok", f"{TEXT_SETTING}=SPAN_ONLY"),
        ({}, "long " * 5000, "OTEL_AGENTS_MAX_STRING_LENGTH"),
        ({}, object(), "--run-tool read"),
    ],
    ids=["no text", "cut", "no data"],
)
def test_a_trace_that_lacks_something_is_refused_and_nothing_is_written(variables, result, named, project, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    read = tool("read", description="Read.")(lambda: result)
    project.trace(lambda: one_node(lambda: bool(read.invoke({}))).invoke({"given": 1}))
    added = project.add("last", "--record")
    assert (added.code, named in added.err, "the call of the tool read by work" in added.err) == (2, True, True)
    assert not (project.folder / "golden").exists()


def test_a_live_run_is_recorded_whole_whatever_a_trace_would_cut(offline, project):
    read = tool("read", description="Read.")(lambda: "long " * 5000)
    app = one_node(lambda: len(read.invoke({})))
    project.case("input: {given: 1}")
    assert project.replay(app, "--record").code == 0
    offline.replay(app)
    assert offline.out == 25_000


def test_a_live_run_that_cannot_be_recorded_leaves_the_old_file(offline, project):
    result = ["ok"]
    app = one_node(lambda: bool(tool("read", description="Read.")(lambda: result[0]).invoke({})))
    offline.record(lambda: app.invoke({"given": 1}))
    before, result[0] = offline.file.read_bytes(), object()
    assert (project.replay(app, "--record").code, offline.file.read_bytes()) == (2, before)


@pytest.mark.parametrize("flags", [["--record", "--offline"], ["--allow-host", "localhost"]])
def test_flags_that_do_not_go_together(flags, project):
    project.case("input: {given: 1}")
    assert project.replay(one_node(lambda: 1), *flags).code == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recording_of_version_1_is_played_back(encoding, desk, offline, project):
    shutil.copy(SAMPLES / "case.yaml", project.case(""))
    offline.file.write_text((SAMPLES / "calls-v1.json").read_text() + "\n", encoding, newline="\r\n")
    out = offline.replay(tool_node([delegating(tool_node(desk.tools, [["verify", *refunds(5)]]))], [["delegate"]])).out
    assert "6 of 6 recorded calls were played back; tools that ran: delegate" in out
    assert (desk.ran, said(offline.states[-1])[-2][1]) == ([], "Done.")


def _with(request):
    return json.dumps({"version": 1, "calls": [{"by": "a", "kind": "model", "name": "m", "request": request}]})


def _doubling():
    requests = [[{"role": "user"}], *([{"repeat": [0, 2**n]}] * 2 for n in range(40))]
    calls = [{"by": "a", "kind": "model", "name": "m", "request": {"messages": each}} for each in requests]
    return json.dumps({"version": 1, "calls": calls})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "Expecting property name"),
        ('{"version": 2}', "format version 2"),
        ('{"version": 1, "calls": [{"by": "a"}]}', "calls.0.kind"),
        (_with({"messages": [{"repeat": [0, 1]}]}), "calls.0.request repeats what no earlier request holds"),
        (_with({"options": json.loads("[" * 200 + "]" * 200)}), "nested more than"),
        (_doubling(), "messages in all"),
    ],
    ids=range(6),
)
def test_a_damaged_recording_is_refused(text, cause, offline, project):
    project.case("input: {given: 1}")
    offline.file.write_text(text)
    err = offline.replay(one_node(down), expect=2).err
    assert (cause in err, "case.calls.json" in err) == (True, True)


def test_an_answer_that_was_edited_into_nonsense_is_a_miss(offline):
    app = one_node(lambda: Model(reply=lambda messages: "Done.").invoke("Hi").text)
    offline.record(lambda: app.invoke({"given": 1}))
    offline.file.write_text(offline.file.read_text().replace('"content": "Done."', '"tool_calls": 7'))
    assert "its answer cannot be built" in offline.replay(app, expect=3).out
