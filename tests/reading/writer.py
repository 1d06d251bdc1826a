"""A process that writes runs to the store: `python -m tests.reading.writer TEMPLATE STORE COUNT`.

It serves the tests of the private `Store`, and calls that directly, so it starts quickly and can give a run any age.
It prints each trace's id once the store has taken it.
"""

import os
import sys
import time
from pathlib import Path

from otel_agents._storage.store import Store, TraceChunk


def copies(folder, count, age_days=0):
    """(chunk, summary) for copies of the last run in the store in `folder`, each with ids of its own."""
    template = Store(folder)
    (run,) = template.runs(1)
    otlp = b"".join(part.SerializeToString() for part in template.trace(run.trace_id))
    for _ in range(count):
        trace_id, run_id, end = os.urandom(16), os.urandom(8), time.time_ns() - int(age_days * 86_400e9)
        copy = otlp.replace(bytes.fromhex(run.trace_id), trace_id).replace(bytes.fromhex(run.run_id), run_id)
        summary = run._replace(run_id=run_id.hex(), trace_id=trace_id.hex(), start_time=end, end_time=end)
        yield TraceChunk(trace_id.hex(), end, copy), summary


if __name__ == "__main__":
    store = Store(Path(sys.argv[2]))
    print("ready", flush=True)
    sys.stdin.read()
    for chunk, summary in copies(Path(sys.argv[1]), int(sys.argv[3])):
        store.write([chunk], [summary])
        print(summary.trace_id, flush=True)
