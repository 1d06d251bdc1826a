"""What each kind of call records as it begins, and from its result."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Command
from pydantic import ValidationError

from otel_agents import _semconv as semconv
from otel_agents._adapters.langchain import details
from otel_agents._adapters.langchain.internals import (
    arguments_of,
    defaults_of,
    model_settings,
    prompt_of,
    text_prompt_of,
)
from otel_agents._adapters.langchain.messages import Converter, reply_attributes, reply_docs
from otel_agents._adapters.langchain.usage import (
    begin_usage,
    record_completion_usage,
    record_usage,
    record_usage_of_failure,
)
from otel_agents._adapters.outcomes import goto_targets
from otel_agents._record.notes import Failure, ModelCallRecord, RetrievalRecord, ToolCallRecord
from otel_agents._record.run import RUNNING
from otel_agents._recording.open_call import OpenCall
from otel_agents._recording.recorder import OpenNodeRun, Recorder
from otel_agents._values.diff import same
from otel_agents._values.document import MISSING
from otel_agents._values.freeze import freeze

_converters: "weakref.WeakKeyDictionary[Recorder, Converter]" = weakref.WeakKeyDictionary()


class CallKind(NamedTuple):
    #: Takes the attempt, and then the arguments of the wrapped method.
    begin: Callable[..., OpenCall]
    #: Takes the method's result, or a stream's chunks.
    finish: Callable[[OpenCall, Any], None]
    #: Takes what the method raised.
    fail: Callable[[OpenCall, BaseException], None] | None = None


def _where(attempt: OpenNodeRun) -> tuple[str, int, int]:
    return attempt.node.name, attempt.node.step, attempt.recorder.now()


def _begin_model(attempt: OpenNodeRun, model: Any, prompt: Any, options: dict[str, Any]) -> OpenCall:
    model_name, settings = model_settings(model, options)
    call = ModelCallRecord(*_where(attempt), model_name, RUNNING, 0)
    converter = _converters.get(attempt.recorder) or _converters.setdefault(attempt.recorder, Converter())
    if isinstance(prompt, list | tuple) and all(issubclass(cls, BaseMessage) for cls in set(map(type, prompt))):
        call.prompt = converter.prompt(prompt)
    call.tools = converter.tools(options)
    wanted = options.get("ls_structured_output_format") or options.get("response_format")
    call.output_format = wanted and freeze(wanted)
    opened = OpenCall(attempt, call)
    opened.attributes.update((name, value) for name, value in settings.items() if type(value) in (str, int, float))
    details.of_request(opened, options)
    begin_usage(opened, model, options, () if call.prompt is MISSING else prompt)
    return opened


def _begin_generate(attempt: OpenNodeRun, model: Any, /, messages: Any = (), *args: Any, **options: Any) -> OpenCall:
    return _begin_model(attempt, model, messages[0] if messages else None, options)


def _begin_stream(attempt: OpenNodeRun, model: Any, /, input: Any = None, *args: Any, **options: Any) -> OpenCall:
    return _begin_model(attempt, model, prompt_of(model, input), options)


def _begin_events(attempt: OpenNodeRun, model: Any, /, messages: Any = None, *args: Any, **options: Any) -> OpenCall:
    return _begin_model(attempt, model, messages, options)


def _record_replies(opened: OpenCall, prompts: Sequence[Sequence[BaseMessage]]) -> None:
    """`prompts` holds the replies to each prompt."""
    call = opened.call
    assert isinstance(call, ModelCallRecord)
    if prompts and (replies := prompts[0]):
        opened.attributes.update(reply_attributes(replies))
        call.replies, call.reply_ids = reply_docs(replies), tuple(reply.id for reply in replies if reply.id)
        call.finish_reason = opened.attributes.get(semconv.FINISH_REASONS, [""])[0]
    details.of_replies(opened, prompts)
    record_usage(opened, prompts)


def _finish_generate(opened: OpenCall, result: Any) -> None:
    replies = [[each.message for each in choices if hasattr(each, "message")] for choices in result.generations]
    _record_replies(opened, replies)


def _finish_stream(opened: OpenCall, chunks: list[Any]) -> None:
    try:
        replies = [chunks[0] + chunks[1:]] if len(chunks) > 1 else chunks
    except Exception:  # chunks that cannot be joined are the app's to find out about
        replies = chunks[-1:]
    details.of_chunks(opened, chunks)
    _record_replies(opened, [replies])


def _begin_completion(attempt: OpenNodeRun, model: Any, /, prompts: Any = (), *args: Any, **options: Any) -> OpenCall:
    opened = _begin_model(attempt, model, None, options)
    details.of_prompts(opened, lambda: prompts)
    return opened


def _begin_text_stream(attempt: OpenNodeRun, model: Any, /, input: Any = None, *args: Any, **options: Any) -> OpenCall:
    opened = _begin_model(attempt, model, None, options)
    details.of_prompts(opened, lambda: [text_prompt_of(model, input)])
    return opened


def _finish_text_stream(opened: OpenCall, chunks: list[Any]) -> None:
    details.of_completions(opened, chunks)
    details.of_chunks(opened, chunks)


def _finish_completion(opened: OpenCall, result: Any) -> None:
    details.of_completions(opened, result)
    record_completion_usage(opened, getattr(result, "llm_output", None) or {})


def _begin_tool(attempt: OpenNodeRun, tool: Any, /, tool_input: Any = None, *args: Any, **options: Any) -> OpenCall:
    arguments = freeze(arguments_of(tool, tool_input))
    call = ToolCallRecord(*_where(attempt), str(tool.name), RUNNING, 0, arguments, None)
    if isinstance(options.get("tool_call_id"), str):
        call.id = options["tool_call_id"]
    opened = OpenCall(attempt, call)
    opened.tool = tool
    details.of_tool_start(opened, options.get("config"))
    # A wrapper hands its call on once. Any further call, as when it retries, is a new one.
    if (outer := opened.outer) and outer.tool is not tool and _is_same_call(outer, call):
        call.handed_on, outer.tool = True, None
    return opened


def _is_same_call(outer: OpenCall, inner: ToolCallRecord) -> bool:
    """Whether the outer call is of a tool of the same name, and has these arguments once its defaults are filled in."""
    call = outer.call
    if not (outer.tool and isinstance(call, ToolCallRecord) and call.name == inner.name and call.outcome == RUNNING):
        return False
    if not (type(call.arguments) is dict and type(inner.arguments) is dict):
        return same(call.arguments, inner.arguments)
    given = {**defaults_of(outer.tool), **call.arguments}
    return call.arguments.keys() <= inner.arguments.keys() and all(
        name in given
        and (same(given[name], doc) or ({type(given[name]), type(doc)} == {int, float} and given[name] == doc))
        for name, doc in inner.arguments.items()
    )


def _finish_tool(opened: OpenCall, result: Any) -> None:
    call = opened.call
    assert isinstance(call, ToolCallRecord)
    details.of_tool_result(opened, result)
    if isinstance(result, Command):
        call.goto = goto_targets(result.goto)
        call.to_parent = result.graph == Command.PARENT
    if isinstance(result, Command) and isinstance(result.update, dict):
        messages = result.update.get("messages")
        answers = [each for each in messages if isinstance(each, ToolMessage)] if isinstance(messages, list) else []
        result = answers[-1] if answers else result.update
    if call.error or (isinstance(result, ToolMessage) and result.status == "error"):
        call.error = Failure("ToolException", call.error.message if call.error else str(result.text))
        call.error_is_message = True
        opened.end(semconv.ERROR)
    else:
        call.result = freeze(result.content if isinstance(result, ToolMessage) else result)


def _fail_tool(opened: OpenCall, error: BaseException) -> None:
    assert isinstance(opened.call, ToolCallRecord)
    # It quotes the arguments that the model gave.
    opened.call.error_is_message |= isinstance(error, ValidationError)


def _begin_retrieval(
    attempt: OpenNodeRun, retriever: Any, /, input: Any = None, *args: Any, **options: Any
) -> OpenCall:
    query = input if isinstance(input, str) else ""
    opened = OpenCall(attempt, RetrievalRecord(*_where(attempt), str(retriever.get_name()), RUNNING, 0, query, None))
    details.of_query(opened, input, options)
    return opened


def _finish_retrieval(opened: OpenCall, documents: Any) -> None:
    call = opened.call
    assert isinstance(call, RetrievalRecord)
    details.of_documents(opened, documents)
    call.result = [
        {
            "id": str(document.metadata.get("source") or document.id or call.name),
            "content": freeze(document.page_content),
        }
        for document in (documents if isinstance(documents, list | tuple) else ())
        if hasattr(document, "page_content")
    ]


GENERATE = CallKind(_begin_generate, _finish_generate, record_usage_of_failure)
STREAM = CallKind(_begin_stream, _finish_stream, record_usage_of_failure)
EVENTS = CallKind(_begin_events, _finish_stream, record_usage_of_failure)
#: For a model that completes a text, and does not chat. Its text is only in the call's details.
COMPLETION = CallKind(_begin_completion, _finish_completion, record_usage_of_failure)
COMPLETION_STREAM = CallKind(_begin_text_stream, _finish_text_stream, record_usage_of_failure)
TOOL = CallKind(_begin_tool, _finish_tool, _fail_tool)
RETRIEVAL = CallKind(_begin_retrieval, _finish_retrieval)
