"""What the adapters share: a framework's call of a tool, between `authorize` and `record`."""

import asyncio
import dataclasses
import functools
import inspect
import json
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, TypeVar

from ._calls import Desk, name_of
from ._errors import Denied, ToolError
from ._guard import Guard, authorize
from ._marks import WATCH, Watch, made_as
from ._native import Engine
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

    def _desk(self, desk: Desk, definitions: str) -> Desk:
        """What has been given to `Guard.define` comes before the framework's word."""
        unknown = [it for it in json.loads(definitions) if name_of(it) not in self.guard._defined]
        return dataclasses.replace(desk, engine=desk.engine.with_tools(unknown)) if unknown else desk

    def guards_itself(self, call: Call[R]) -> bool:
        """Whether this guard has made the tool under this very name, so that it is judged when its body is called."""
        made = [made_as(inspect.unwrap(it) if callable(it) else it) for it in call.functions]
        return bool(made) and all(it and (it.owner, it.name) == (self.guard._blank, call.name) for it in made)

    async def mediate(self, waiter: Waiter, call: Call[R], proceed: Callable[[], Awaitable[R]]) -> R:
        """A refusal is a result for the model, so that the loop goes on."""
        if self.guards_itself(call):
            result = await self.hear(call, proceed)
            return result if all(map(made_as, call.functions)) else self.screen(call, result)
        try:
            desk = self.desk(self.guard._desk, json.dumps(call.definitions, default=str))
            authorization = await authorize(desk, waiter, call.name, call.arguments)
        except Denied as denial:
            return call.results.refusal(f"pinfold: {denial}")
        try:
            result = await self.hear(call, proceed)
        except BaseException as error:
            # A framework also raises to pause a run, or to hand it over.
            self.guard.record(authorization, error=isinstance(error, Exception))
            raise
        await waiter.work(lambda _: self.guard.record(authorization, error=call.results.is_error(result)))
        return self.screen(call, result, authorization._engine)

    async def hear(self, call: Call[R], proceed: Callable[[], Awaitable[R]]) -> R:
        """Lets the model know why a decorated function has failed, and ends its sandbox if the call is cancelled."""
        watch = Watch()
        token = WATCH.set(watch)
        try:
            result = await proceed()
            # Any other function may have caught the failure and gone on.
            if not (watch.failures and call.functions and all(map(made_as, call.functions))):
                return result
            failure = watch.failures[-1]
        except (Denied, ToolError, TypeError) as error:
            if isinstance(error, TypeError) and error not in watch.failures:
                raise
            failure = error
        except asyncio.CancelledError:
            watch.is_cancelled = True
            for control in list(watch.running):
                control.cancel()
            while watch.running:
                await asyncio.sleep(0.001)
            raise
        finally:
            WATCH.reset(token)
        return call.results.refusal(f"{'' if isinstance(failure, ToolError) else 'pinfold: '}{failure}")

    def screen(self, call: Call[R], result: R, engine: Engine | None = None) -> R:
        texts: list[str] = []
        call.results.map_texts(result, lambda text: texts.append(text) or text)  # type: ignore[func-returns-value]
        clean, excess, _ = (engine or self.guard._desk.engine).screen(call.name, json.dumps(texts))
        if excess:
            return call.results.refusal(f"pinfold: {excess}")
        shown = iter(json.loads(clean))
        return call.results.map_texts(result, lambda _: next(shown))
