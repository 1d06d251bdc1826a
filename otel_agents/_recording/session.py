"""What runs are recorded under: settings, rules and a destination."""

import contextlib
import functools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from opentelemetry.context import Context

from otel_agents._export.destination import Destination
from otel_agents._export.instruments import Instruments
from otel_agents._record.notes import Verdict
from otel_agents._record.run import RunRecord
from otel_agents._record.thread_memory import PausedThreads
from otel_agents._semconv import WHOLE_STATE_KEYS
from otel_agents._settings import Settings
from otel_agents._spans.sent_states import SentStates
from otel_agents._values.privacy import CapturePolicy, parse_pattern
from otel_agents.invariants._evaluate import is_evaluating
from otel_agents.invariants._processor import RuleProcessor, rules_on
from otel_agents.invariants._rule import Invariant


@dataclass(eq=False)
class Session:
    settings: Settings
    processor: RuleProcessor
    destination: Destination
    #: Called with each top-level run as it ends.
    on_run: Callable[[RunRecord], None] | None = None
    #: The `Interceptor` of the LangGraph adapter, which `otel_agents.testing` sets.
    interceptor: Any = None
    #: Whether each rule seen so far has had a verdict.
    applied: dict[Invariant, bool] = field(init=False)
    paused: PausedThreads = field(default_factory=PausedThreads)
    #: Whether it stands in for `instrument()` only so that a processor's gates hold, and traces nothing.
    gates_only: bool = False

    def __post_init__(self) -> None:
        self.applied = dict.fromkeys(self.processor.invariants, False)
        self.sent_states = SentStates(every) if (every := self.settings.full_state_every) > 1 else None
        policy = CapturePolicy(
            shape_only=self.settings.capture == "shape",
            patterns=tuple(map(parse_pattern, self.settings.redact)),
            max_string_length=self.settings.max_string_length,
            max_event_size=self.settings.max_event_size,
            max_prompt_size=self.settings.max_prompt_size,
            whole_state_keys=WHOLE_STATE_KEYS,
        )
        self.policy = functools.cache(lambda message_text: replace(policy, message_text=message_text))

    def rules(self) -> list[Invariant]:
        """Its own rules, and those of the app's span processors. A test's run gets no gates from other providers."""
        provider = None
        with contextlib.suppress(Exception):  # reported when the run's span is started
            provider = self.destination.spans().provider
        return [*self.processor.invariants, *rules_on(provider, unplaced_gates=self.interceptor is None)]

    def gates(self) -> list[Invariant]:
        return [] if self.settings.report_only else [rule for rule in dict.fromkeys(self.rules()) if rule.enforce]

    def count_verdict(
        self, instruments: Instruments, graph: str, context: Context, rule: Invariant | None, verdict: Verdict
    ) -> None:
        if rule:
            self.applied[rule] = True
        instruments.verdict(graph, verdict, context)

    def ignores(self, kind: str, key: str) -> bool:
        ignored = self.settings.ignore_hazards
        return kind in ignored or f"{kind}:{key}" in ignored


class Sessions:
    def __init__(self) -> None:
        #: The session that `instrument()` set up.
        self.process: Session | None = None
        #: A session for a single call, as in a test. It takes precedence over `process`.
        self.scoped: ContextVar[Session | None] = ContextVar("otel_agents_session", default=None)

    def active(self) -> Session | None:
        # A graph that a rule runs, such as a judging model, must not set off the rules again.
        return None if is_evaluating() else self.scoped.get() or self.process


sessions = Sessions()
