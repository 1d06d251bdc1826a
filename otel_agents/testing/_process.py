"""What a test takes over from `instrument()`, if the process has called it."""

from otel_agents._recording.session import sessions
from otel_agents._settings import Settings, load_settings
from otel_agents.invariants._rule import Invariant


def instrumented_rules() -> tuple[Invariant, ...]:
    return sessions.process.processor.invariants if sessions.process else ()


def current_settings() -> Settings:
    return sessions.process.settings if sessions.process else load_settings()
