"""The OpenAI Agents SDK: guarded copies of an agent's tools."""

import copy
import json
from collections.abc import Callable, Iterable
from typing import Any

from agents import FunctionTool, Tool, ToolOutputFileContent, ToolOutputImage, ToolOutputText
from agents.tool_context import ToolContext

from ._guard import Guard
from ._mediator import Call, Mediator, definition
from ._waiting import Awaiting

__all__ = ["guard_tools"]


def _is_media(part: Any) -> bool:
    is_spelled = isinstance(part, dict) and part.get("type") in ("image", "file")
    return is_spelled or isinstance(part, ToolOutputImage | ToolOutputFileContent)


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


class _Results:
    def refusal(self, text: str) -> Any:
        return text

    def is_error(self, result: Any) -> bool:
        return False

    def map_texts(self, result: Any, change: Callable[[str], str]) -> Any:
        if isinstance(result, ToolOutputText):
            return ToolOutputText(text=change(result.text))
        if _is_text(result):
            return result | {"text": change(result["text"])}
        if _is_media(result):
            return result
        is_rich = isinstance(result, list) and all(
            isinstance(part, ToolOutputText) or _is_text(part) or _is_media(part) for part in result
        )
        if is_rich and result:
            return [self.map_texts(part, change) for part in result]
        # The model is shown any other value as its text.
        shown = change(str(result))
        return result if shown == str(result) else shown


def guard_tools(guard: Guard, tools: Iterable[Tool]) -> list[Tool]:
    """Copies of function tools, whose calls are judged by their definitions and whose results are screened.

    Any other tool runs where this can't see it, and is a `TypeError`.
    """
    mediator = Mediator(guard)

    def guarded(tool: Tool) -> Tool:
        if not isinstance(tool, FunctionTool):
            raise TypeError(f"only a FunctionTool can be guarded here; for {type(tool).__name__}, use the model proxy")
        known = definition(tool.name, tool.description, tool.params_json_schema)

        async def invoke(context: ToolContext[Any], text: str) -> Any:
            try:
                arguments = json.loads(text or "{}")
            except (ValueError, RecursionError):
                arguments = text
            call = Call(tool.name, arguments, [known], [getattr(tool, "__wrapped__", None)], _Results())
            return await mediator.mediate(Awaiting(), call, lambda: tool.on_invoke_tool(context, text))

        twin = copy.copy(tool)
        twin.on_invoke_tool = invoke
        return twin

    return [guarded(tool) for tool in tools]
