"""Finds the states that runs began from, where they sent only their changes."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping

from otel_agents._semconv import MAX_RUNS_BETWEEN_STATES
from otel_agents._spans.reader import last_state
from otel_agents._spans.run_reader import TraceFormatError
from otel_agents._spans.stored import StoredSpan
from otel_agents._storage import StorageError
from otel_agents._values.document import Recorded

_RUN = re.compile(r"([0-9a-f]{32})/([0-9a-f]{16})")


class BaseStates:
    def __init__(self, spans_of: Callable[[str], Iterable[StoredSpan]]) -> None:
        self._spans_of = spans_of
        self._depth = 0
        self.of = functools.lru_cache(4 * MAX_RUNS_BETWEEN_STATES)(self._read)

    def _read(self, run: str) -> Mapping[str, Recorded] | None:
        # Only a damaged trace has a longer chain, which may be a circle.
        if not (named := _RUN.fullmatch(run)) or self._depth > MAX_RUNS_BETWEEN_STATES:
            return None
        self._depth += 1
        try:
            return last_state(self._spans_of(named[1]), named[2], self.of)
        except (StorageError, TraceFormatError):
            return None
        finally:
            self._depth -= 1
