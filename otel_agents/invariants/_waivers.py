"""Lets the code in one block past one gate."""

import contextlib
import dataclasses
from collections.abc import Iterator
from contextvars import ContextVar

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Verdict
from otel_agents.invariants._rule import Invariant

# Each dict maps a rule's name to the reason. It is emptied as its block ends, for tasks that have copied the context.
_waivers: ContextVar[tuple[dict[str, str], ...]] = ContextVar("otel_agents_waivers", default=())


@contextlib.contextmanager
def waive(rule: str | Invariant, *, reason: str) -> Iterator[None]:
    """Opens the gate of this rule, given itself or its name, for what runs inside the block.

    The rule is still judged. If it does not hold, its verdict is recorded as `waived`, with the reason.
    """
    name = rule.name if isinstance(rule, Invariant) else rule
    if not isinstance(name, str):
        raise TypeError(f"waive() takes one rule or its name, got {rule!r}")
    if not (isinstance(reason, str) and reason.strip()):
        raise ValueError("waive() needs a reason, for the record")
    waiver = {name: reason}
    token = _waivers.set((waiver, *_waivers.get()))
    try:
        yield
    finally:
        waiver.clear()
        with contextlib.suppress(ValueError):  # a generator that holds the block may be closed in another context
            _waivers.reset(token)


def waiver_of(rule: Invariant) -> str | None:
    return next(filter(None, (waiver.get(rule.name) for waiver in _waivers.get())), None)


def waived(rule: Invariant, verdict: Verdict) -> Verdict | None:
    """The verdict as it is recorded, if the rule is waived here."""
    reason = waiver_of(rule)
    return None if reason is None else dataclasses.replace(verdict, action=semconv.ACTION_WAIVED, waiver=reason)
