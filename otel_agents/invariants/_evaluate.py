"""Runs one rule, and turns whatever it does into a verdict."""

import inspect

from otel_agents._model.run import Run, unwrap
from otel_agents._model.state import reads
from otel_agents._record.notes import Verdict, VerdictKind, safe_str
from otel_agents._record.run import RunRecord, UnknownName
from otel_agents._values.unknown import UnknownValue, doubts
from otel_agents.invariants._rule import Invariant, NoBillYet, NotYet, Violation, traits


def is_evaluating() -> bool:
    return doubts.get() is not None


def obstacle(rule: Invariant, record: RunRecord, step: int) -> Verdict | None:
    """The verdict of a rule that cannot be asked, since the run is incomplete or lacks something that it names."""
    if record.problems:
        return Verdict(rule.name, "unknown", step, rule.severity, f"the run is incomplete: {record.problems[0]}")
    try:
        for name in traits(rule).nodes:
            record.require_node(name)
        for key in traits(rule).keys:
            record.require_reducer(key)
    except UnknownName as error:
        return Verdict(rule.name, "error", step, rule.severity, str(error))
    return None


def evaluate(rule: Invariant, run: Run, step: int) -> Verdict | None:
    if verdict := obstacle(rule, unwrap(run).record, step):
        return verdict
    doubted: list[str] = []
    read: dict[tuple[str, int], None] = {}
    tokens = doubts.set(doubted), reads.set(read)
    try:
        kind, message, nodes = _interpret(rule, rule(run))
    except NoBillYet:
        return None
    except NotYet as reason:
        if not (doubted or (rule.enforce and unwrap(run).moment.phase == "before")):
            return None
        kind, message, nodes = "unknown", str(reason), ()
    except AssertionError as error:
        kind, message, nodes = "violated", safe_str(error) or _fallback_message(rule, "failed an assertion"), ()
    except UnknownValue as error:
        kind, message, nodes = "unknown", str(error), ()
    except (Exception, SystemExit) as error:
        kind, message, nodes = "error", f"{type(error).__name__}: {safe_str(error)}", ()
    finally:
        doubts.reset(tokens[0])
        reads.reset(tokens[1])
    if doubted:
        kind, message, nodes = "unknown", doubted[0], ()
    return Verdict(rule.name, kind, step, rule.severity, message, nodes, tuple(read))


def _interpret(rule: Invariant, result: object) -> tuple[VerdictKind, str, tuple[str, ...]]:
    if result is True:
        return "held", "", ()
    if result is False:
        return "violated", _fallback_message(rule, "returned False"), ()
    if isinstance(result, Violation):
        return "violated", str(result.message), tuple(map(str, result.nodes))
    if inspect.iscoroutine(result):
        result.close()
    what = "None" if result is None else f"a {type(result).__module__}.{type(result).__name__}".replace("builtins.", "")
    return "error", f"the rule returned {what}; it must return True, False or a Violation", ()


def _fallback_message(rule: Invariant, how: str) -> str:
    summary = (rule.check.__doc__ or "").strip().partition("\n")[0] if inspect.isroutine(rule.check) else ""
    return f"not true: {summary}" if summary else f"the rule {how}"
