"""Fills a page's template. Whatever comes from a trace is escaped, and only our own script may run."""

import base64
import functools
import hashlib
import operator
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any, NamedTuple, Protocol, TypeVar
from urllib.parse import quote, urlencode

import jinja2

from otel_agents._provenance.wording import listed
from otel_agents._values.privacy import utf8_safe
from otel_agents._values.render import brief
from otel_agents._views import wording
from otel_agents._views.account import failed_calls, merge_writers
from otel_agents._views.provenance import chain_rows

# Of a long list, how many items stay in sight at its start, at its end, and for being notable.
_FIRST, _LAST, _NOTABLE = 6, 10, 12
_LEAST_FOLD, _MAX_FOLDS, _MOST_UNFOLDED = 25, 12, 80


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


_T = TypeVar("_T", bound=_Sized)


class Addresses(NamedTuple):
    """Where the other pages are. A report has none."""

    served: bool = False
    #: Whether a run's address needs its trace's id, because finding it by its own would take a search.
    by_trace: bool = False

    def run(self, run_id: str, trace_id: str, page: str = "", **query: str) -> str:
        return self.page(f"/runs/{quote(run_id, safe='')}{page}", trace=trace_id if self.by_trace else "", **query)

    def thread(self, thread_id: str) -> str:
        # A browser or a proxy would take these for parts of the path, even when they are escaped.
        is_plain = thread_id.strip(".") and thread_id.isprintable() and not {"/", "\\"} & set(thread_id)
        return f"/threads/{quote(thread_id, safe='')}" if is_plain else self.page("/threads/", id=thread_id)

    def page(self, path: str, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
        return f"{path}?{given}" if given else path


OFFLINE = Addresses()


def render(template: str, addresses: Addresses, notes: Sequence[str] = (), **values: Any) -> str:
    """`notes` are things to know beside the result, such as that a search was cut short."""
    page = _environment().get_template(template).render(addresses=addresses, notes=notes, **values)
    return utf8_safe(page)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=visible,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters.update(brief=brief, listed=listed, utc=_utc)
    script, style = (resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.js", "page.css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(wording=wording, folded=folded, script=script, script_hash=digest, style=style)
    environment.globals.update(failed_calls=failed_calls, merge_writers=merge_writers, chain_rows=chain_rows)
    return environment


def visible(value: Any) -> Any:
    if type(value) is not str or value.isprintable():
        return value
    return wording.visible(value.replace("\r\n", "\n"), keep="\n\t")


def _utc(nanoseconds: int) -> str:
    return wording.iso_time(nanoseconds)[:19].replace("T", " ")


def folded(items: Sequence[_T], is_notable: Callable[[_T], object] | str) -> list[tuple[bool, Sequence[_T]]]:
    """Stretches of the items, each with whether to fold it away. A long list then takes few presses of Tab.

    `is_notable` is a function, or the name of an attribute. An item's `size` counts it with all that is inside it.
    """
    is_notable = operator.attrgetter(is_notable) if isinstance(is_notable, str) else is_notable
    total = sum(item.size for item in items)
    if len(items) <= _LEAST_FOLD + _FIRST and total <= _MOST_UNFOLDED:
        return [(False, items)]
    first, last, half = (max(2, count * len(items) // total) for count in (_FIRST, _LAST, _NOTABLE // 2))
    notable = [index for index, item in enumerate(items) if is_notable(item)]
    kept = {*range(first), *range(len(items) - last, len(items)), *notable[:half], *notable[-half:]}
    size, stretches = max(_LEAST_FOLD, len(items) // _MAX_FOLDS), list[tuple[bool, list[_T]]]()
    for index, item in enumerate(items):
        is_folded = index not in kept
        if not stretches or stretches[-1][0] != is_folded or (is_folded and len(stretches[-1][1]) == size):
            stretches.append((is_folded, []))
        stretches[-1][1].append(item)
    return [(is_folded and len(stretch) > 1, stretch) for is_folded, stretch in stretches]
