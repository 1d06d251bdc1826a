"""Sets up and takes down the process's session."""

import multiprocessing
import os
import threading
from collections.abc import Iterable
from typing import Any

from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider

from otel_agents import _semconv as semconv
from otel_agents._adapters.langchain.backstops import can_stop_calls
from otel_agents._adapters.langgraph.patches import can_stop_tasks, tracing_patches
from otel_agents._adapters.plain.pipeline import pipelines
from otel_agents._export.destination import Destination
from otel_agents._guard import guard, logger
from otel_agents._recording.recorder import unfinished
from otel_agents._recording.session import Session, sessions
from otel_agents._settings import ConfigurationError, Settings, load_settings
from otel_agents.invariants._call_judge import about_calls
from otel_agents.invariants._loader import load_invariants
from otel_agents.invariants._processor import RuleProcessor, with_gates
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
            # A file of rules may itself call instrument(), so the arguments are read again after loading it.
            loaded = () if settings.disabled else load_invariants(settings.invariants)
            arguments = {**self._arguments, **given}
            settings = _settings_from(arguments)
            if settings.disabled:
                self.stop()
                self._arguments = arguments
                return
            old = sessions.process
            rules = _combine(arguments.get("invariants", ()), loaded)
            _require_enforceable([*rules, *(rule for each in with_gates for rule in each.invariants)], settings)
            session = Session(settings, RuleProcessor(rules), self._destination(arguments, settings))
            if old is None:
                guard.reset()
                tracing_patches.acquire()
            else:
                _report_dropped_gates(old, rules)
                session.on_run, session.paused = old.on_run, old.paused
                session.applied.update((rule, old.applied[rule]) for rule in rules if rule in old.applied)
            guard.strict = settings.strict
            self._arguments, sessions.process = arguments, session
            if old is not None and old.destination is not session.destination:
                old.destination.close()

    def start_for_gates(self, rules: Iterable[Invariant]) -> None:
        """Follow runs, even if `instrument()` is never called. Until it is, nothing is exported."""
        with self._lock:
            settings = _settings_from(self._arguments)
            if settings.disabled or settings.report_only:
                return
            _require_enforceable(rules, settings)
            if sessions.process is None:
                tracing_patches.acquire()
                nowhere = Destination(NoOpTracerProvider(), NoOpMeterProvider(), settings)
                sessions.process = Session(settings, RuleProcessor(), nowhere, gates_only=True)

    def _destination(self, arguments: dict[str, Any], settings: Settings) -> Destination:
        old = sessions.process if sessions.process and not sessions.process.gates_only else None
        same_providers = all(arguments.get(name) is self._arguments.get(name) for name in _PROVIDERS)
        if old and same_providers and all(getattr(old.settings, name) == getattr(settings, name) for name in _EXPORT):
            return old.destination
        return Destination(arguments.get("tracer_provider"), arguments.get("meter_provider"), settings)

    def stop(self) -> None:
        with self._lock:
            session, sessions.process, self._arguments = sessions.process, None, {}
            with_gates.clear()
            if session is not None:
                tracing_patches.release()
                session.destination.close()
                guard.strict = False
                _report_idle_rules(session)

    def stop_at_exit(self) -> None:
        self.end_unfinished_runs()
        self.stop()

    def end_unfinished_runs(self) -> None:
        # Innermost first, so that each run's span ends before its caller's.
        for recorder in sorted(unfinished.copy(), key=lambda recorder: -recorder.record.start_time):
            if pipeline := pipelines.get(recorder):
                pipeline.end(None, SystemExit())
            else:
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
    return rule.name, origin, rule.before, rule.after, rule.every_step, rule.enforce, rule.on_violation, rule.within


def _require_enforceable(rules: Iterable[Invariant], settings: Settings) -> None:
    gates = [rule for rule in rules if rule.enforce]
    unstoppable = [
        gate.name for gate in gates if not can_stop_tasks() or (about_calls([gate]) and not can_stop_calls())
    ]
    if unstoppable and not settings.report_only:
        raise ConfigurationError(
            f"cannot enforce {', '.join(unstoppable)}: this version of LangGraph starts its tasks or calls where "
            "otel-agents cannot stop them. Upgrade otel-agents, or set OTEL_AGENTS_REPORT_ONLY=1 to run without gates."
        )


def _report_dropped_gates(old: Session, rules: Iterable[Invariant]) -> None:
    """Two modules that each call `instrument(invariants=...)` rarely mean the second to undo the first."""
    kept = {rule.name for rule in rules}
    unused = (rule for rule in old.processor.invariants if rule.enforce and not old.applied.get(rule))
    if dropped := [rule.name for rule in unused if rule.name not in kept]:
        logger.warning(
            "otel-agents: a later instrument(invariants=...) replaced these gates, which no longer hold: %s. "
            "Give all rules in one call.",
            ", ".join(dropped),
        )


def _report_idle_rules(session: Session) -> None:
    idle = [rule.name for rule, applied in session.applied.copy().items() if not applied]
    # A pool's worker is often given no graph to run.
    if idle and multiprocessing.parent_process() is None:
        logger.warning(
            "otel-agents: these invariants never applied to a run, so they checked nothing: %s. "
            "Check the nodes and tools that they name, and graph=.",
            ", ".join(idle),
        )


lifecycle = Lifecycle()

if hasattr(os, "register_at_fork"):
    # A forked child must not end, and so export, the runs that its parent has under way.
    os.register_at_fork(after_in_child=unfinished.clear)
    os.register_at_fork(after_in_child=pipelines.clear)
