"""Lets faults strike LangChain tools, inside the tool's own error handling and callbacks."""

from typing import Any

from langchain_core.tools import BaseTool

from otel_agents._adapters.patches import Hooks, Seam
from otel_agents.testing._body import error_for, fresh_copy
from otel_agents.testing._task import current_task


def _run(original: Any) -> Any:
    def run(tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        return original(_steered(tool), *args, **kwargs)

    return run


def _arun(original: Any) -> Any:
    async def arun(tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        return await original(_steered(tool), *args, **kwargs)

    return arun


tool_hooks = Hooks(lambda: [Seam(BaseTool, "run", _run, "tool faults"), Seam(BaseTool, "arun", _arun, "tool faults")])


def _steered(tool: BaseTool) -> BaseTool:
    """The tool, or a broken copy of it for this one call."""
    visit = current_task.get()
    if visit is None:
        return tool
    visit.tools.add(tool.name)
    kinds = ("time_out", "fail", "return_nothing", "force")
    fault = next(visit.injector.strike(visit, *kinds, only=lambda fault: fault.tool == tool.name), None)
    if fault is None:
        return tool

    def run(*args: Any, **kwargs: Any) -> Any:
        if fault.kind in ("time_out", "fail"):
            raise error_for(fault)
        result = fresh_copy(fault.value)
        return (result, None) if tool.response_format == "content_and_artifact" else result

    async def arun(*args: Any, **kwargs: Any) -> Any:
        return run()

    broken = tool.model_copy()
    vars(broken).update(_run=run, _arun=arun)
    return broken
