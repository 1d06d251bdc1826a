"""Sets up and takes down the process's session."""

import os
import threading
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._export.destination import Destination
from otel_agents._guard import guard, logger
from otel_agents._instrumentation.langgraph.seams import hooks
from otel_agents._instrumentation.recorder import unfinished
from otel_agents._instrumentation.session import Session, sessions
from otel_agents._settings import Settings, load_settings
from otel_agents.invariants._loader import load_invariants
from otel_agents.invariants._processor import InvariantSpanProcessor
from otel_agents.invariants._rule import Invariant, as_invariants

_PROVIDERS = ("tracer_provider", "meter_provider")
_NOT_SETTINGS = ("invariants", *_PROVIDERS)
_EXPORT = ("store", "retention_days", "retention_action", "exit_timeout")


class Lifecycle:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._arguments: dict[str, Any] = {}

    def start(self, given: dict[str, Any]) -> None:
        with self._lock:
            if "invariants" in given:
                given["invariants"] = as_invariants(given["invariants"])
            settings = _settings_from({**self._arguments, **given})
            # A file of rules may itself call instrument(), so what is in force is read only afterwards.
            loaded = () if settings.disabled else load_invariants(settings.invariants)
            arguments = {**self._arguments, **given}
            settings = _settings_from(arguments)
            if settings.disabled:
                self.stop()
                self._arguments = arguments
                return
            old = sessions.process
            rules = _combine(arguments.get("invariants", ()), loaded)
            session = Session(settings, InvariantSpanProcessor(rules), self._destination(arguments, settings))
            if old is None:
                guard.reset()
                hooks.acquire()
            else:
                session.on_run, session.paused = old.on_run, old.paused
                session.applied.update((rule, old.applied[rule]) for rule in rules if rule in old.applied)
            guard.strict = settings.strict
            self._arguments, sessions.process = arguments, session
            if old is not None and old.destination is not session.destination:
                old.destination.close()

    def _destination(self, arguments: dict[str, Any], settings: Settings) -> Destination:
        old = sessions.process
        same_providers = all(arguments.get(name) is self._arguments.get(name) for name in _PROVIDERS)
        if old and same_providers and all(getattr(old.settings, name) == getattr(settings, name) for name in _EXPORT):
            return old.destination
        return Destination(arguments.get("tracer_provider"), arguments.get("meter_provider"), settings)

    def stop(self) -> None:
        with self._lock:
            session, sessions.process, self._arguments = sessions.process, None, {}
            if session is not None:
                hooks.release()
                session.destination.close()
                guard.strict = False
                _report_idle_rules(session)

    def stop_at_exit(self) -> None:
        self.end_unfinished_runs()
        self.stop()

    def end_unfinished_runs(self) -> None:
        # Innermost first, so that each run's span ends before its caller's.
        for recorder in sorted(unfinished.copy(), key=lambda recorder: -recorder.log.start_time):
            recorder.finish(semconv.CANCELLED)


def _settings_from(arguments: dict[str, Any]) -> Settings:
    return load_settings(**{name: value for name, value in arguments.items() if name not in _NOT_SETTINGS})


def _combine(given: tuple[Invariant, ...], loaded: tuple[Invariant, ...]) -> tuple[Invariant, ...]:
    """A script that is also the file of rules is loaded twice, and its rules must still count once."""
    places = {_place(rule) for rule in given}
    return (*given, *(rule for rule in loaded if _place(rule) not in places))


def _place(rule: Invariant) -> tuple[object, ...]:
    code = getattr(rule.check, "__code__", None)
    origin = (os.path.abspath(code.co_filename), code.co_firstlineno) if code else rule.check
    return rule.name, origin, rule.before, rule.after, rule.every_step, rule.enforce


def _report_idle_rules(session: Session) -> None:
    if idle := [rule.name for rule, applied in session.applied.copy().items() if not applied]:
        logger.warning(
            "otel-agents: these invariants never applied to a run, so they checked nothing: %s. "
            "Check their node names and graph=.",
            ", ".join(idle),
        )


lifecycle = Lifecycle()

if hasattr(os, "register_at_fork"):
    # The parent's runs are the parent's to end.
    os.register_at_fork(after_in_child=unfinished.clear)
