"""Whatever fails, a gated call runs only if its rule held. This extends core/test_gates_fail_closed.py to calls.

Faults are injected into private code, so this file imports it.
"""

import contextlib
import itertools

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import otel_agents
from otel_agents import InvariantViolation
from otel_agents._adapters import task_journal
from otel_agents._adapters.langchain import calls
from otel_agents._adapters.langgraph import adapter, approvals, new_run, patches, thread_calls
from otel_agents._adapters.langgraph.patches import tracing_patches
from otel_agents._record.call_log import CallLog
from otel_agents._recording import call_gates
from otel_agents._recording.open_call import OpenCall
from otel_agents._recording.recorder import Recorder
from otel_agents.invariants import _call_judge, at_most, budget, called
from otel_agents.invariants._processor import RunProcessor
from tests.core.test_gates_fail_closed import SDK_CALLS, failing_at, hooks_of_the_engine
from tests.gates.support import Clerk, Desk, ainvoke, by_hand, invoke, questions, refunds, small
from tests.support.graphs import chain
from tests.support.tracing import Traced

ONCE = {"within": "thread", "enforce": True, "on_violation": "deny"}


def too_much(rules, run=invoke):
    """What is paid when a refund of 5 is allowed, and one of 950 after it is not."""
    desk, saver = Desk(), InMemorySaver()
    Traced().restart(*rules, strict=False)
    with contextlib.suppress(InvariantViolation):
        app = by_hand(desk.tools, [refunds(5, 950)], saver)
        if questions(run(app)):
            run(app, Command(resume="no"))
    return desk.paid


def in_a_subgraph(rules):
    desk = Desk()
    steps = {
        name: chain(pay=lambda state, n=n: desk.refund.invoke({"amount": n}) and None)
        for name, n in (("a", 5), ("b", 950))
    }
    Traced().restart(*rules, strict=False)
    with contextlib.suppress(InvariantViolation):
        chain(**steps).invoke({})
    return desk.paid


def in_the_next_turn(rules):
    desk, saver = Desk(), InMemorySaver()
    Traced().restart(*rules, strict=False)
    for amount in (5, 950):
        with contextlib.suppress(InvariantViolation):
            invoke(by_hand(desk.tools, [refunds(amount)], saver))
    return desk.paid


def of_a_model(rules):
    made = []
    steps = {name: lambda state, n=n: Clerk().invoke("Hello") and made.append(n) for name, n in (("a", 5), ("b", 950))}
    Traced().restart(*rules, strict=False)
    with contextlib.suppress(InvariantViolation):
        chain(**steps).invoke({})
    return made


CASES = {
    "deny": lambda: too_much([small(on_violation="deny")]),
    "ask": lambda: too_much([small(on_violation="ask")]),
    "count": lambda: in_a_subgraph([at_most(called("refund"), 1, enforce=True)]),
    "thread": lambda: in_the_next_turn([at_most(called("refund"), 1, **ONCE)]),
    "tokens": lambda: of_a_model([budget(tokens=1000, enforce=True)]),
}


def under_each_failure(owner, name, case):
    for position in itertools.chain([None], itertools.count()):
        with pytest.MonkeyPatch.context() as patch:
            failures = failing_at(patch, owner, name, position)
            paid = CASES[case]()
        if not failures:
            return
        yield paid


@pytest.mark.parametrize(("owner", "name"), SDK_CALLS, ids=[name for _, name in SDK_CALLS])
def test_a_failure_in_the_sdk_neither_opens_a_gate_nor_shuts_it(monkeypatch, owner, name):
    failing_at(monkeypatch, owner, name, None)
    assert {case: play() for case, play in CASES.items()} == {case: [5] for case in CASES}


OUR_CALLS = [
    (new_run, "describe"),
    (adapter, "approvals_for"),
    (adapter.LoopAdapter, "_make_tasks"),
    *((Recorder, name) for name in ("__init__", "open", "begin_step", "start", "commit")),
    *((RunProcessor, name) for name in ("__init__", "report", "will_raise")),
    *((OpenCall, name) for name in ("__init__", "end")),
    *((calls, name) for name in ("freeze", "record_usage")),
    *((CallLog, name) for name in ("add", "tools", "models")),
    *((call_gates, name) for name in ("place", "due_before", "judge_call", "_act", "waived")),
    *((_call_judge, name) for name in ("evaluate", "judged_run")),
    (approvals.Approvals, "journal"),
    *((task_journal.JournalEntry, name) for name in ("__init__", "rejection", "use_approval", "question")),
    *((thread_calls.ThreadCalls, name) for name in ("__init__", "_turns_in", "listed")),
]


@pytest.mark.parametrize(("owner", "name"), OUR_CALLS, ids=[name for _, name in OUR_CALLS])
def test_a_failure_of_our_own_does_not_open_a_gate(owner, name):
    outcomes = [(case, paid) for case in CASES for paid in under_each_failure(owner, name, case)]
    # Where the first call was stopped by the fault, a count lets the second be the one that is allowed.
    allowed = {"deny": ([], [5]), "ask": ([], [5], [5, 5])}
    assert outcomes and [it for it in outcomes if it[1] not in allowed.get(it[0], ([], [5], [950]))] == []


@pytest.mark.parametrize("hook", hooks_of_the_engine(), ids=lambda hook: hook.name)
def test_a_hook_that_is_never_called_does_not_open_a_gate(monkeypatch, hook):
    original, followed = vars(hook.owner)[hook.name], []
    monkeypatch.setattr(
        patches, "adapter_for", lambda *given: followed.append(new_run.adapter_for(*given)) or followed[-1]
    )
    tracing_patches.acquire()
    with monkeypatch.context() as patch:
        patch.setattr(hook.owner, hook.name, original)
        outcomes = [CASES[case]() for case in ("deny", "count", "tokens")]
        outcomes.append(too_much([small()], ainvoke))
    for each in filter(None, reversed(followed)):
        each._close("cancelled")
    tracing_patches.release()
    assert all(paid in ([], [5]) for paid in outcomes), outcomes


@pytest.mark.parametrize(("owner", "name"), [(BaseTool, "run"), (BaseTool, "arun"), (BaseChatModel, "stream")])
def test_a_gate_is_refused_by_name_if_calls_cannot_be_stopped(monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(ValueError, match="cannot enforce small"):
        otel_agents.instrument(invariants=[small()])


@pytest.mark.parametrize("rule", [small(), budget(tool_calls=9, enforce=True)], ids=lambda rule: rule.name)
def test_a_run_that_began_before_the_gate_was_declared_stops_at_it(desk, rule):
    stream = chain(a=lambda state: None, pay=lambda state: desk.refund.invoke({"amount": 5})).stream({})
    next(stream)
    Traced().instrument(rule)
    with pytest.raises(InvariantViolation, match="could not be decided"):
        list(stream)
    assert not desk.ran
