"""Microsoft Agent Framework: middleware that guards an agent's functions and MCP tools."""

import copy
from collections.abc import Awaitable, Callable
from typing import Any

from agent_framework import Content, FunctionInvocationContext, FunctionMiddleware

from ._guard import Guard
from ._mediator import Call, Mediator, definition
from ._waiting import Awaiting

__all__ = ["PinfoldMiddleware"]


class _Results:
    def refusal(self, text: str) -> Any:
        return [Content.from_text(text)]

    def is_error(self, result: Any) -> bool:
        return False

    def map_texts(self, result: Any, change: Callable[[str], str]) -> Any:
        if isinstance(result, str):
            return change(result)
        if isinstance(result, list | tuple):
            return [self.map_texts(part, change) for part in result]
        if isinstance(result, dict):
            return {key: self.map_texts(part, change) for key, part in result.items()}
        if isinstance(result, Content) and result.text is not None:
            result = copy.copy(result)
            result.text = change(result.text)
        return result


class PinfoldMiddleware(FunctionMiddleware):
    """Judges each call by its tool's definition, and screens the result. Put it last, so that it sees what runs."""

    def __init__(self, guard: Guard) -> None:
        self._mediator = Mediator(guard)

    async def process(self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]) -> None:
        async def proceed() -> Any:
            await call_next()
            return context.result

        tool = context.function
        known = definition(tool.name, tool.description, tool.parameters())
        call = Call(tool.name, dict(context.arguments), [known], [tool.func], _Results())
        context.result = await self._mediator.mediate(Awaiting(), call, proceed)
