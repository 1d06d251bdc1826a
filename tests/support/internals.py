"""The private names that tests of public behaviour need, each with the reason why no public name serves."""

from unittest import mock

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from otel_agents import Run
from otel_agents._adapters.langgraph import adapter
from otel_agents._guard import guard
from otel_agents._model.run import unwrap
from otel_agents._recording.session import sessions
from otel_agents._spans.reader import read_runs
from otel_agents._spans.stored import from_otlp
from otel_agents._spans.unchecked import TESTED_SDK as TESTED_SDK
from otel_agents.invariants._judge import judge_finished

#: Limits that have no setting. To reach one at its real size, a test would need minutes or gigabytes.
LIMITS = {
    "first_retry_delay": "otel_agents._export.sender._FIRST_DELAY",
    "longest_retry_delay": "otel_agents._export.sender._MAX_DELAY",
    "fork_wait": "otel_agents._export.worker._FORK_WAIT",
    "checkpoints_read": "otel_agents._adapters.langgraph.checkpoint_chain.MAX_CHECKPOINTS",
    "document_bytes": "otel_agents._storage.MAX_DOCUMENT_BYTES",
    "trace_bytes": "otel_agents._storage.MAX_TRACE_BYTES",
    "traces_searched": "otel_agents._storage.backend.MAX_SCANNED",
    "json_budget": "otel_agents._views.run_json._BUDGET",
}


def set_limits(monkeypatch, **values):
    for name, value in values.items():
        monkeypatch.setattr(LIMITS[name], value)


def set_export_clock(monkeypatch, clock):
    """Ages the queued spans by `clock.monotonic()`. To patch `time` itself would also stop every timeout."""
    monkeypatch.setattr("otel_agents._export.span_queue.time", clock)


def read_back(spans):
    """The top-level runs in these SDK spans, oldest first, each without the history of its thread.

    `load_runs` needs a file and takes five times as long, and most tests read their runs back.
    """
    return [Run(record) for record in read_runs(from_otlp(encode_spans(spans).resource_spans))]


def judge(run, rules):
    """The verdicts that `otel-agents check` gives on a stored run. The command takes rules only from a module."""
    return judge_finished(unwrap(run).record, rules)


def own_hazards(run):
    """Those of one invocation. `run.hazards` also needs the earlier ones, which `read_back` does not link."""
    return unwrap(run).record.hazards()


def failure_counts():
    """Our failures since `instrument()`, by source. The metric that has them cannot leave while the export fails."""
    return guard.counts.copy()


def untraced():
    """A block that another process seems to run. Unlike after `uninstrument()`, ours remembers its paused threads."""
    return mock.patch.object(sessions, "process", None)


def without_plain_steps():
    """A block in which every step is recorded the long way. Its mock counts those that could have been plain."""
    plain_result, found = adapter.plain_result, mock.Mock()

    def never_plain(*arguments):
        if plain_result(*arguments):
            found()

    return mock.patch.object(adapter, "plain_result", mock.Mock(side_effect=never_plain, found=found))


def worker_switches(count):
    """A function for each of `count` workers, which makes this process remember only what that worker saw.

    Real processes are too slow for a property test.
    """
    session = sessions.process
    memories = [type(session.paused)() for _ in range(count)]
    return [lambda memory=memory: setattr(session, "paused", memory) for memory in memories]
