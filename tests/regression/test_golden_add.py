import collections
import contextlib
import hashlib
import json
import sqlite3
import sys
import threading

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState
from langgraph.types import Command, Send, interrupt

import otel_agents
from tests.regression.apps import ANSWERS, Desk, case_data, handle_ticket, support_desk, ticket
from tests.support.graphs import builder, chain, logs, parallel, writes
from tests.support.versions import needs_langgraph

CONFIG = {"configurable": {"thread_id": "t-1"}}
FROM_THREAD = ("--checkpoints", "app.db", "--thread", "t-1")


@pytest.fixture
def saver(project):
    with SqliteSaver.from_conn_string("app.db") as opened:
        yield opened


@pytest.fixture(params=["trace", "thread"])
def add_after(request, project):
    """Does something, traced or not, and makes a case of it."""

    def add(act, *arguments):
        if request.param == "trace":
            project.trace(act)
            return project.add("last", *arguments)
        act()
        return project.add(*FROM_THREAD, *arguments)

    return add


def asks(name):
    return lambda state: {"log": [(name, interrupt(name))]}


def final_state(project, graph):
    states = []

    def keep(run):
        states.append(run.state)
        return True

    result = project.replay(graph, "--fail-on-drift", rules=[otel_agents.invariant(keep)])
    assert result.code == 0, result
    return states[-1]


def test_models_messages_and_answers_survive_the_trip(project, saver, add_after):
    assert add_after(lambda: handle_ticket(saver)).code == 0
    data = case_data(project)
    assert data.keys() == {"version", "description", "input", "resume", "baseline"}
    assert data["baseline"] == [["read"], ["ask"]]
    seen = []
    assert project.replay(support_desk(seen)).code == 0
    assert seen == [(ticket(), None), ANSWERS]


@pytest.mark.parametrize("which", [0, -1])
def test_any_invocation_of_a_run_gives_the_whole_case_with_its_context(project, saver, which):
    project.trace(lambda: handle_ticket(saver, Desk("eu", 9)))
    listed = project.cli("runs", "--json").json
    assert project.add(listed[which]["run_id"]).code == 0
    seen = []
    assert project.replay(support_desk(seen)).code == 0
    assert seen == [(ticket(), Desk("eu", 9)), ANSWERS]


@needs_langgraph("1.3.6")  # older SQLite checkpointers keep no task paths, and the command then says so
def test_parallel_questions_get_their_own_answers_whatever_the_order(project, saver, add_after):
    graph = parallel(checkpointer=saver, z=asks("z"), a=asks("a"), m=chain(inner=asks("m")))

    def answer_backwards():
        waiting = {each.value: each.id for each in graph.invoke({}, CONFIG)["__interrupt__"]}
        for name in "zma":
            graph.invoke(Command(resume={waiting[name]: name.upper()}), CONFIG)

    assert add_after(answer_backwards).code == 0
    assert case_data(project)["resume"] == ["A", "M", "Z"]
    assert [list(pair) for pair in final_state(project, graph)["log"]] == [["a", "A"], ["m", "M"], ["z", "Z"]]


@needs_langgraph("1.3.6")
@pytest.mark.parametrize("nested", [False, True])
def test_one_node_can_get_the_same_answer_twice(project, saver, add_after, nested):
    def twice(state):
        return {"log": [interrupt(1), interrupt(2)]}

    graph = chain(checkpointer=saver, a=chain(inner=twice) if nested else twice, b=asks("b"))
    payloads = ({}, *(Command(resume=answer) for answer in ("yes", "yes", "no")))
    assert add_after(lambda: [graph.invoke(payload, CONFIG) for payload in payloads]).code == 0
    assert case_data(project)["resume"] == ["yes", "yes", "no"]


def test_a_later_turn_keeps_what_the_thread_already_held(project, saver, add_after):
    class Chat(MessagesState):
        turns: int

    def reply(state):
        return {"messages": [AIMessage(f"seen {len(state['messages'])}")], "turns": state.get("turns", 0) + 1}

    graph = chain(Chat, saver, reply=reply)
    assert add_after(lambda: [graph.invoke({"messages": [("user", text)]}, CONFIG) for text in "ab"]).code == 0
    state = final_state(project, graph)
    assert [message.content for message in state["messages"]] == ["a", "seen 1", "b", "seen 3"]
    assert state["turns"] == 2


def test_sends_loops_and_breakpoints_are_in_the_case(project, saver, add_after):
    made = builder([("work", "check")], work=logs("w"), check=lambda state: {"n": state["n"] + 1}, end=logs("end"))
    made.add_conditional_edges(START, lambda state: [Send("work", {}), Send("work", {})])
    made.add_conditional_edges("check", lambda state: "check" if state["n"] < 2 else "end")
    graph = made.compile(saver, interrupt_before=["end"])
    assert add_after(lambda: [graph.invoke(payload, CONFIG) for payload in ({"n": 0}, None)]).code == 0
    assert case_data(project)["baseline"] == [["work", "work"], ["check"], ["check"], ["end"]]
    assert final_state(project, graph)["log"] == ["w", "w", "end"]


@pytest.mark.parametrize("sender", ["node", "subgraph"])
def test_the_sends_of_a_nodes_command_are_in_the_baseline(project, saver, add_after, sender):
    def sends(**where):
        return lambda state: Command(goto=[Send("work", {}), Send("work", {}), "other"], **where)

    first = sends() if sender == "node" else chain(inner=sends(graph=Command.PARENT))
    graph = builder([(START, "first")], first=first, work=logs("w"), other=logs("o")).compile(saver)
    assert add_after(lambda: graph.invoke({"n": 0}, CONFIG)).code == 0
    assert list(map(sorted, case_data(project)["baseline"])) == [["first"], ["other", "work", "work"]]
    assert sorted(final_state(project, graph)["log"]) == ["o", "w", "w"]


@pytest.mark.parametrize("goto", [Send("work", {"value": "sent"}), "work"])
@pytest.mark.parametrize("questions", [0, 1, 2])
def test_a_thread_that_was_resumed_with_a_goto_replays_on_its_baseline(project, saver, goto, questions):
    nodes = {name: asks(name) for name in "ab"[:questions]} or {"a": logs("a")}
    made = builder([(START, name) for name in nodes], work=lambda state: {"other": state.get("value", 0)}, **nodes)
    graph = made.compile(saver, interrupt_before=[] if questions else ["a"])
    answers = {each.id: "yes" for each in graph.invoke({"n": 0}, CONFIG).get("__interrupt__", ())}
    ended = graph.invoke(Command(goto=goto, resume=answers or None), CONFIG)
    assert project.add(*FROM_THREAD).code == 0
    assert case_data(project)["baseline"] == [[*nodes, "work"]]
    assert dict(final_state(project, graph)) == ended


@pytest.mark.parametrize("update", [{"n": 7, "log": ["given"]}, [("log", ["one"]), ("log", ["two"])]])
@pytest.mark.parametrize("questions", [0, 1, 2])
def test_a_thread_that_was_resumed_with_an_update_replays_to_the_same_state(project, saver, update, questions):
    nodes = {name: asks(name) for name in "ab"[:questions]} or {"a": logs("a")}
    made = builder([(START, name) for name in nodes], **nodes)
    graph = made.compile(saver, interrupt_before=[] if questions else ["a"])
    answers = {each.id: "yes" for each in graph.invoke({"n": 0}, CONFIG).get("__interrupt__", ())}
    ended = graph.invoke(Command(update=update, resume=answers or None), CONFIG)
    assert project.add(*FROM_THREAD).code == 0
    assert dict(final_state(project, graph)) == ended


def test_the_functional_api(project, saver, add_after):
    results = []

    @task
    def double(n):
        return n * interrupt("by?")

    @entrypoint(checkpointer=saver)
    def main(n):
        results.append(double(n).result())

    assert add_after(lambda: [main.invoke(payload, CONFIG) for payload in (4, Command(resume=2))]).code == 0
    assert project.replay(main, "--fail-on-drift").code == 0
    assert results == [8, 8]


def test_a_secret_is_refused_and_can_be_left_out(project, saver, add_after):
    given = {"value": {"user": "u", "api_key": "hunter2hunter2"}}
    result = add_after(lambda: chain(checkpointer=saver, a=logs("a")).invoke(given, CONFIG))
    assert result.code == 2
    assert "input.value.api_key was redacted" in result.err
    assert "hunter2" not in result.err
    assert not (project.folder / "golden").exists()
    assert add_after(lambda: None, "--omit", "input.value.api_key").code == 0
    assert case_data(project)["input"] == {"value": {"user": "u"}}
    assert "no such value" in add_after(lambda: None, "--omit", "input.valeu").err


@pytest.mark.parametrize(
    ("options", "named", "cure"),
    [
        ({"max_string_length": 64}, "input.value.text was cut", "OTEL_AGENTS_MAX_STRING_LENGTH"),
        ({"redact": ["value.text"]}, "input.value.text was redacted", "`redact`"),
        ({"capture": "shape"}, "was captured as a shape only", "OTEL_AGENTS_CAPTURE=values"),
    ],
)
def test_a_withheld_input_is_refused_and_the_advice_works(project, saver, options, named, cure):
    given = {"value": {"text": "long " * 50}}
    project.trace(lambda: chain(checkpointer=saver, a=logs("a")).invoke(given, CONFIG), **options)
    result = project.add("last")
    assert result.code == 2
    assert all(text in result.err for text in (named, cure, "--checkpoints DATABASE --thread t-1"))
    assert project.add(*FROM_THREAD).code == 0
    assert case_data(project)["input"] == given


def test_an_object_that_cannot_be_stored_is_named(project):
    project.trace(lambda: chain(a=logs("a")).invoke({"value": [threading.Lock(), collections.defaultdict(list)]}))
    assert "input.value.0 is an object that cannot be stored, input.value.1 is" in project.add("last").err


def test_a_resumed_run_without_its_start_is_refused(project, saver):
    graph = chain(checkpointer=saver, a=asks("a"))
    graph.invoke({}, CONFIG)
    project.trace(lambda: graph.invoke(Command(resume=1), CONFIG))
    assert "the trace of its start is not at hand; try --checkpoints" in project.add("last").err


def test_a_command_that_a_back_end_cut_is_refused(project, saver):
    graph = chain(checkpointer=saver, a=asks("a"))
    project.trace(lambda: [graph.invoke(payload, CONFIG) for payload in ({}, Command(resume="yes"))])
    exported = project.cli("export", "last").out
    whole = json.dumps('{"resume":"yes"}')
    assert exported.count(whole) == 1
    (project.folder / "cut.jsonl").write_text(exported.replace(whole, json.dumps('{"resume":"y')))
    result = project.add("last", "--from", "cut.jsonl")
    assert (result.code, "resume.0 was cut" in result.err) == (2, True), result.err


def test_a_case_may_name_a_subclass_of_a_container(project):
    project.case("input: {value: {$type: tuple, $class: app.Pair, items: [1, 2]}}")
    assert final_state(project, chain(a=logs("a")))["value"] == (1, 2)


def test_reading_a_thread_imports_nothing_and_writes_nothing(project):
    with SqliteSaver.from_conn_string("app.db") as saver:
        handle_ticket(saver)
    with contextlib.closing(sqlite3.connect("app.db")) as connection, connection:
        connection.execute("PRAGMA journal_mode = DELETE")
        for key, blob in connection.execute("SELECT checkpoint_id, checkpoint FROM checkpoints").fetchall():
            renamed = blob.replace(b"tests.regression.apps", b"would_be_run_on_load_")
            connection.execute("UPDATE checkpoints SET checkpoint = ? WHERE checkpoint_id = ?", (renamed, key))
    (project.folder / "would_be_run_on_load_.py").write_text("")
    sys.path.append(str(project.folder))
    before = hashlib.sha256((project.folder / "app.db").read_bytes()).digest()
    assert project.add(*FROM_THREAD).code == 0
    assert case_data(project)["input"]["$class"] == "would_be_run_on_load_.Ticket"
    assert project.replay(support_desk([])).code == 0
    assert "would_be_run_on_load_" not in sys.modules
    assert hashlib.sha256((project.folder / "app.db").read_bytes()).digest() == before


def test_an_earlier_turn_can_be_chosen(project, saver):
    for n in (1, 2):
        chain(checkpointer=saver, a=logs("a")).invoke({"n": n}, CONFIG)
    assert project.add(*FROM_THREAD, "--turn", 1).code == 0
    assert (case_data(project)["input"], "state" in case_data(project)) == ({"n": 1}, False)
    assert "has 2 inputs" in project.add(*FROM_THREAD, "--turn", 3).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give either RUN"),
        (("--checkpoints", "app.db"), "give either RUN"),
        (("--checkpoints", "none.db", "--thread", "t-1"), "there is no file none.db"),
        (("--checkpoints", "text.db", "--thread", "t-1"), "cannot read checkpoints from text.db"),
        (("--checkpoints", "app.db", "--thread", "t-2"), "there is no thread 't-2'"),
        (FROM_THREAD, 'durability="exit"'),
    ],
)
def test_bad_sources_are_named(project, saver, arguments, message):
    (project.folder / "text.db").write_text("not a database, " * 20)
    chain(checkpointer=saver, a=writes(n=1)).invoke({}, CONFIG, durability="exit")
    result = project.add(*arguments)
    assert (result.code, message in result.err) == (2, True), result


def test_an_existing_case_is_not_overwritten(project):
    project.trace(lambda: chain(a=logs("a")).invoke({"n": 1}))
    path = project.case("input: mine\n")
    assert "pass --force" in project.cli("golden", "add", "last", "-o", path).err
    assert path.read_text() == "input: mine\n"


def test_tasks_that_are_answered_by_id_get_their_answers(project, saver, add_after):
    results = []

    @task
    def ask(question):
        return interrupt(question)

    @entrypoint(checkpointer=saver)
    def main(questions):
        results.append([ask(question).result() for question in questions])

    def converse():
        reply = main.invoke(["z", "a"], CONFIG)
        while reply and "__interrupt__" in reply:
            reply = main.invoke(Command(resume={i.id: i.value.upper() for i in reply["__interrupt__"]}), CONFIG)

    added = add_after(converse)
    assert (added.code, project.replay(main).code) == (0, 0)
    # Older SQLite savers do not keep the order of tasks, and the command must then say so.
    keeps_order = "task_path" in {row[1] for row in saver.conn.execute("PRAGMA table_info(writes)")}
    if keeps_order or "Thread" not in case_data(project)["description"]:
        assert results == [["Z", "A"], ["Z", "A"]]
    else:
        assert (sorted(results[1]), "Check the order of `resume`" in added.err) == (["A", "Z"], True)


@pytest.mark.parametrize("pause", ["interrupt", "breakpoint", None])
def test_only_a_run_that_ended_in_a_pause_may_pause(project, saver, add_after, pause):
    made = builder([(START, "a"), ("a", "b")], a=logs("a"), b=asks("b") if pause == "interrupt" else logs("b"))
    graph = made.compile(saver, interrupt_before=["b"] if pause == "breakpoint" else [])
    assert add_after(lambda: graph.invoke({"n": 0}, CONFIG)).code == 0
    assert case_data(project).get("expect") == (pause and {"may_pause": True})
    assert project.replay(made.compile(interrupt_before=["b"])).code == (0 if pause else 3)
