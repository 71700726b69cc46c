"""A call's way through the engine, with the host's callbacks."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ._errors import ApprovalRequired, Denied
from ._native import Control, Engine
from ._results import Decision, Request, load
from ._waiting import Waiter

Answer = bool | Literal["always"] | None
Approver = Callable[[Request], Answer | Awaitable[Answer]]
Objection = bool | str | None
Validator = Callable[[Mapping[str, Any]], Objection | Awaitable[Objection]]
Said = tuple[str | None, bool, Control]
T = TypeVar("T", bound=tuple[Any, ...])


def name_of(definition: Mapping[str, Any]) -> str:
    return str(definition.get("function", definition).get("name"))


@dataclass(frozen=True, eq=False)
class Desk:
    engine: Engine
    approve: Approver | None
    validators: Mapping[str, Validator]

    async def objection(self, waiter: Waiter, tool: str, arguments: Any) -> str | None:
        if tool not in self.validators:
            return None
        try:
            said = await waiter.ask(self.validators[tool], arguments, None)
        except Exception as error:  # noqa: BLE001
            return f"the validator of `{tool}` raised {type(error).__name__}: {error}"
        if said is None or getattr(said, "tolist", lambda: said)() is True:
            return None
        return said if said and isinstance(said, str) else f"the validator of `{tool}` refuses its arguments"

    async def admit(self, waiter: Waiter, tool: str, arguments: Any, attempt: Callable[[Said], T]) -> T:
        """The result of an attempt that was allowed, if need be after a person has been asked."""
        objection = await self.objection(waiter, tool, arguments)
        patience = self.engine.patience() if self.approve else None
        result = await waiter.work(lambda control: attempt((objection, patience is not None, control)))
        if result[0].verdict == "ask" and patience is not None and await self.put(waiter, result[0], patience):
            result = await waiter.work(lambda control: attempt((objection, True, control)))
        if not result[0]:
            raise (ApprovalRequired if result[0].verdict == "ask" else Denied)(result[0])
        return result

    async def put(self, waiter: Waiter, asked: Decision, patience: float) -> bool:
        """Puts a call to the approver, and says whether it has got an answer."""
        import asyncio

        approval = asked.approval or ""
        request = json.loads(await waiter.work(lambda _: self.engine.waiting(approval)))
        if request is None or self.approve is None:
            return True
        try:
            answer = await waiter.ask(self.approve, load(Request, request), patience)
        except asyncio.TimeoutError:
            return False
        if answer is not None:
            # Any text is true, "no" among them.
            if not isinstance(answer, bool) and answer != "always":
                raise TypeError(f'`approve` must return True, False, "always" or None, not {answer!r}')
            await waiter.work(lambda _: self.engine.answer(approval, bool(answer), answer == "always"))
        return answer is not None
