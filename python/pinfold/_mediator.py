"""What the adapters share: a framework's call of a tool, between `authorize` and `record`."""

import dataclasses
import functools
import json
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, TypeVar

from ._calls import Desk
from ._errors import Denied, PinfoldError, ToolError
from ._guard import Authorization, Guard, authorize
from ._marks import FAILURES, body_of
from ._waiting import Waiter

R = TypeVar("R")


class Results(Protocol[R]):
    """How a framework holds a tool's result."""

    def refusal(self, text: str) -> R: ...

    def is_error(self, result: R) -> bool: ...

    def map_texts(self, result: R, change: Callable[[str], str]) -> R:
        """The result with each text that the model would see changed."""


@dataclasses.dataclass
class Call(Generic[R]):
    name: str
    arguments: Any
    # The definitions of this tool and its fellows, and the functions behind it.
    definitions: list[dict[str, Any]]
    functions: list[object]
    results: Results[R]


def definition(name: str, description: str | None, schema: Any) -> dict[str, Any]:
    return {"name": name, "description": description or "", "inputSchema": schema or {"type": "object"}}


class Mediator:
    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.desk = functools.lru_cache(1024)(self._desk)

    def _desk(self, definitions: str) -> Desk:
        blank = self.guard._blank
        return dataclasses.replace(blank, engine=blank.engine.with_tools(json.loads(definitions)))

    async def mediate(self, waiter: Waiter, call: Call[R], proceed: Callable[[], Awaitable[R]]) -> R:
        """A refusal is a result for the model, so that the loop goes on."""
        if call.functions and all(map(body_of, call.functions)):
            return await self.hear(call, proceed)
        try:
            desk = self.desk(json.dumps(call.definitions, default=str))
            authorization = await authorize(desk, waiter, call.name, call.arguments)
        except Denied as denial:
            return call.results.refusal(f"pinfold: {denial}")
        try:
            result = await self.hear(call, proceed)
        except BaseException as error:
            # A framework also raises to pause a run, or to hand it over.
            self.guard.record(authorization, error=isinstance(error, Exception))
            raise
        return await waiter.work(lambda _: self.settle(call, authorization, result))

    async def hear(self, call: Call[R], proceed: Callable[[], Awaitable[R]]) -> R:
        """Lets the model know why a function that guards itself has failed."""
        failures: list[PinfoldError] = []
        token = FAILURES.set(failures if call.functions and all(map(body_of, call.functions)) else None)
        try:
            result = await proceed()
        except (Denied, ToolError) as error:
            failures.append(error)
        finally:
            FAILURES.reset(token)
        if not failures:
            return result
        return call.results.refusal(f"{'' if isinstance(failures[-1], ToolError) else 'pinfold: '}{failures[-1]}")

    def settle(self, call: Call[R], authorization: Authorization, result: R) -> R:
        texts: list[str] = []
        call.results.map_texts(result, lambda text: texts.append(text) or text)  # type: ignore[func-returns-value]
        self.guard.record(authorization, error=call.results.is_error(result))
        clean, excess = authorization._engine.screen(call.name, json.dumps(texts))
        if excess:
            return call.results.refusal(f"pinfold: {excess}")
        shown = iter(json.loads(clean))
        return call.results.map_texts(result, lambda _: next(shown))
