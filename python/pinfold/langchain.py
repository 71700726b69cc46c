"""LangChain and LangGraph: middleware that guards an agent's tools."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Command

from ._guard import Guard
from ._mediator import Call, Mediator
from ._waiting import Awaiting, Blocking, now

__all__ = ["PinfoldMiddleware"]

_Result = ToolMessage | Command[Any]


class _Results:
    def __init__(self, request: ToolCallRequest) -> None:
        self.call = request.tool_call

    def refusal(self, text: str) -> _Result:
        return ToolMessage(text, tool_call_id=self.call["id"], name=self.call["name"], status="error")

    def is_error(self, result: _Result) -> bool:
        return isinstance(result, ToolMessage) and result.status == "error"

    def map_texts(self, result: Any, change: Callable[[str], str]) -> Any:
        def block(part: Any) -> Any:
            if isinstance(part, dict) and isinstance(part.get("text"), str):
                return part | {"text": change(part["text"])}
            return change(part) if isinstance(part, str) else part

        if isinstance(result, ToolMessage) and result.tool_call_id == self.call["id"]:
            content = [block(part) for part in result.content] if isinstance(result.content, list) else None
            return result.model_copy(update={"content": block(result.content) if content is None else content})
        if isinstance(result, Command):
            return dataclasses.replace(result, update=self.map_texts(result.update, change))
        if isinstance(result, dict):
            return {key: self.map_texts(part, change) for key, part in result.items()}
        return [self.map_texts(part, change) for part in result] if isinstance(result, list) else result


def _call(request: ToolCallRequest) -> Call[_Result]:
    tool = request.tool
    functions = [it for it in (getattr(tool, "func", None), getattr(tool, "coroutine", None)) if it]
    definitions = [convert_to_openai_tool(tool)] if tool else []
    return Call(request.tool_call["name"], request.tool_call["args"], definitions, functions, _Results(request))


class PinfoldMiddleware(AgentMiddleware):
    """Judges each call by its tool's definition, and screens the result. Put it last, so that it sees what runs.

    For LangGraph, give its two methods to `ToolNode` under their own names.
    """

    def __init__(self, guard: Guard) -> None:
        super().__init__()
        self._mediator = Mediator(guard)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]) -> _Result:
        async def proceed() -> _Result:
            return handler(request)

        return now(self._mediator.mediate(Blocking(), _call(request), proceed))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        return await self._mediator.mediate(Awaiting(), _call(request), lambda: handler(request))
