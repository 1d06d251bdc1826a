"""The means by which a test run changes what the app calls, for as long as the run lasts."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from otel_agents._adapters.patches import PatchSet

T = TypeVar("T")


@contextlib.contextmanager
def patched(patches: PatchSet) -> Iterator[None]:
    patches.acquire()
    try:
        yield
    finally:
        patches.release()


@contextlib.contextmanager
def set_to(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def with_swapped_self(swap: Callable[[Any], Any], method: Any) -> Any:
    """Wraps a sync or async method, so that it is called on `swap(self)`."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return method(swap(self), *args, **kwargs)

    async def acall(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await method(swap(self), *args, **kwargs)

    return acall if inspect.iscoroutinefunction(method) else call
