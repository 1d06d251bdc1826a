"""Makes an exception like a recorded one. No module is imported, and no `__init__` is run."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import MemberDescriptorType
from typing import Any, NoReturn

from pydantic import ValidationError

from otel_agents._adapters.langchain.details import HEADERS, INVALID, RETRY_HEADERS
from otel_agents._values.document import class_name
from otel_agents.testing._playback.recording import RecordedError

#: Is called with the name of what the app reads of the error, if the recording does not hold that.
_OnLack = Callable[[str], NoReturn]


def rebuilt_error(recorded: RecordedError, build: Callable[[Any], Any], on_lack: _OnLack) -> Exception:
    """Raises TypeError for a class that cannot be made so, such as an ExceptionGroup."""
    error = _error(recorded, build, on_lack)
    if recorded.cause:
        with contextlib.suppress(TypeError):  # few apps read it, so it is no reason for a miss
            error.__cause__ = _error(recorded.cause, build, lambda name: on_lack(f"__cause__.{name}"))
    return error


def _error(recorded: RecordedError, build: Callable[[Any], Any], on_lack: _OnLack) -> Exception:
    if INVALID in recorded.attributes:
        return _validation_error(recorded, **build(recorded.attributes[INVALID]))
    loaded = list(_with_subclasses(Exception))
    found = [_named(name, loaded) for name in recorded.classes]
    # A class that only the tool's own code imports is not loaded, so the app can catch it only by a base.
    base = next(filter(None, found), Exception)
    error = _instance(base, recorded, build)
    if found[0] and not recorded.not_kept and _reads_as(error, recorded):
        return error

    def lacking(self: Any, name: str) -> Any:
        if name in recorded.not_kept and not _is_read_by_langchain():
            on_lack(name)
        raise AttributeError(name)

    module, _, name = recorded.classes[0].rpartition(".")
    members = {"__module__": module or "builtins", "__getattr__": lacking, "__str__": lambda self: recorded.message}
    members["__repr__"] = lambda self: recorded.repr or recorded.message
    # `__getattr__` is not asked for a name that the class has a default for.
    members.update({each: _Lacking(each) for each in recorded.not_kept if hasattr(base, each)})
    error = _instance(type(name, (base,), members), recorded, build)
    if "args" in recorded.not_kept:  # the journal of a task reads the `args` of an error that has no attributes
        vars(error)["__lacks_args__"] = True
    if recorded.response_status is not None:
        vars(error)["response"] = _RecordedResponse(recorded, on_lack)
    return error


class _Lacking:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, error: Any, cls: Any = None) -> NoReturn:
        raise AttributeError(self._name)


def _validation_error(recorded: RecordedError, title: str, errors: list[Any]) -> ValidationError:
    for each in errors:
        each["loc"] = tuple(each["loc"])
        if each["type"] == "value_error":  # from a validator, whose own error was stored as its text
            each["ctx"] = {"error": ValueError(each["ctx"]["error"])}
    made = (ValidationError.from_exception_data(title, errors, input_type) for input_type in ("json", "python"))
    if error := next((each for each in made if str(each) == recorded.message), None):
        return error
    raise TypeError("its ValidationError would not read as it did")


def _instance(cls: type[Exception], recorded: RecordedError, build: Callable[[Any], Any]) -> Exception:
    args = tuple(build(recorded.args))
    error = cls.__new__(cls, *args)
    vars(BaseException)["args"].__set__(error, args)
    for name, value in build({name: it for name, it in recorded.attributes.items() if name != HEADERS}).items():
        if isinstance(slot := getattr(cls, name, None), MemberDescriptorType):
            slot.__set__(error, value)
        else:
            vars(error)[name] = value
    return error


def _reads_as(error: Exception, recorded: RecordedError) -> bool:
    """Its text matters, since an agent hands it to the model."""
    try:
        return str(error) == recorded.message and recorded.repr in ("", repr(error))
    except Exception:
        return False


def _with_subclasses(cls: type[Exception]) -> Iterator[type[Exception]]:
    yield cls
    for child in type.__subclasses__(cls):
        # Those made here have the recorded class's name, and must not be taken for it.
        if getattr(vars(child).get("__getattr__"), "__module__", "") != __name__:
            yield from _with_subclasses(child)


def _named(name: str, loaded: list[type[Exception]]) -> type[Exception] | None:
    exact = [cls for cls in loaded if class_name(cls) == name]
    # The app's file was a script when it was recorded, or is loaded under another name now.
    if not exact and name.startswith(("__main__.", "_otel_agents_")):
        exact = [cls for cls in loaded if cls.__qualname__ == name.partition(".")[2]]
    elif not exact:
        own = (cls for cls in loaded if cls.__module__.startswith("_otel_agents_"))
        exact = [cls for cls in own if name.endswith(f".{cls.__qualname__}")]
    return exact[-1] if exact else None


def _is_read_by_langchain() -> bool:
    """For a `__getattr__`. LangChain looks into a model's error for its callbacks, and does without what is missing."""
    reader = sys._getframe(2).f_globals.get("__name__", "")  # noqa: SLF001
    return bool(reader == "langchain_core.language_models.chat_models")


class _RecordedResponse:
    def __init__(self, recorded: RecordedError, on_lack: _OnLack) -> None:
        self.status_code, self._recorded, self._on_lack = recorded.response_status, recorded, on_lack

    def __bool__(self) -> bool:
        """A failed response of `requests` is false, and LangGraph's default retry policy depends on that."""
        is_requests = any(name.startswith("requests.") for name in self._recorded.classes)
        return not (is_requests and (self.status_code or 0) >= 400)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or _is_read_by_langchain():
            raise AttributeError(name)
        if name != "headers":
            self._on_lack(f"response.{name}")
        return _RecordedHeaders(self._recorded.attributes.get(HEADERS, {}), self._on_lack)


class _RecordedHeaders(Mapping[str, str]):
    def __init__(self, kept: Mapping[str, str], on_lack: _OnLack) -> None:
        self._kept, self._on_lack = kept, on_lack

    def __getitem__(self, name: str) -> str:
        if name.lower() not in RETRY_HEADERS:
            self._on_lack(f"header {name}")
        return self._kept[name.lower()]

    def __iter__(self) -> Iterator[str]:
        self._on_lack("list of headers")

    def __len__(self) -> int:
        self._on_lack("list of headers")

    def __bool__(self) -> bool:
        return True
