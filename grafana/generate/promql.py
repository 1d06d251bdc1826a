"""The library's metrics as Prometheus names them, and a count that includes short-lived processes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import indent
from typing import Self

from otel_agents import _semconv as semconv

# collector/base.yaml copies these from the resource.
SERVICE = "service_name"
PROCESS = "service_instance_id"

# A series unseen for longer than this counts as new again.
MEMORY = "1h"


def name(dotted: str) -> str:
    return dotted.replace(".", "_")


ACTION = name(semconv.INVARIANT_ACTION)
# A call is judged again once a person has answered, and `asked` has counted it already.
NOT_AN_ANSWER = f'{ACTION}!~"{semconv.ACTION_APPROVED}|{semconv.ACTION_REJECTED}"'


@dataclass(frozen=True)
class Counter:
    name: str
    # What tells one count from another. Scrape labels are left out: they change when a Collector is replaced.
    identity: Sequence[str]
    matchers: Sequence[str] = ()

    def where(self, *matchers: str) -> Self:
        return replace(self, matchers=(*self.matchers, *matchers))

    @property
    def selector(self) -> str:
        return f"{self.name}{{{', '.join(self.matchers)}}}" if self.matchers else self.name

    @property
    def now(self) -> str:
        return self._merged(self.selector)

    def growth(self, window: str) -> str:
        """How much was counted in the window. increase() gives 0 for a series that starts at 1; this gives 1."""
        now = self._merged(f"last_over_time({self.selector}[{window}])")
        before = self._merged(f"last_over_time({self.selector}[{MEMORY}] offset {window})")
        return f"{now}\n  - {before} >= 0\nor {now}"

    def grew(self, window: str) -> str:
        samples = f"{self.selector}[{window}]"
        # growth() misses a counter that was reset and then climbed back to its old value.
        climbed = self._merged(f"increase({samples}) and resets({samples}) > 0")
        return f"{block(self.growth(window))} > 0\nor {climbed} > 0"

    def _merged(self, expression: str) -> str:
        return f"max by ({', '.join(self.identity)}) ({expression})"


def library_counter(metric: str, suffix: str = "_total", *extra_labels: str) -> Counter:
    labels = map(name, semconv.METRIC_LABELS[metric])
    return Counter(name(metric) + suffix, (SERVICE, PROCESS, *labels, *extra_labels))


def block(expression: str) -> str:
    return f"(\n{indent(expression, '  ')}\n)"


def total(expression: str, *by: str) -> str:
    return f"sum by ({', '.join(by)}) {block(expression)}" if by else f"sum{block(expression)}"


def relabelled(expression: str, **sources: str) -> str:
    """The sum by the source labels, under the names that the keywords give them."""
    renames = "\n".join(f', "{label}", "$1", "{source}", "(?s)(.*)")' for label, source in sources.items())
    return total(f"{'label_replace(' * len(sources)}\n{indent(expression, '  ')}\n{renames}", *sources)
