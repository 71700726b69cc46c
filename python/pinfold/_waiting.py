"""The two ways to wait. A call's steps are written once, as a coroutine that is given one of these."""

import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, Protocol, TypeVar

from ._marks import WATCH, Watch
from ._native import Control

T = TypeVar("T")


class Waiter(Protocol):
    async def work(self, step: Callable[[Control], T]) -> T:
        """Does a step in the engine. If the caller is interrupted, its process has ended when this raises."""

    async def ask(self, callback: Callable[[Any], Any], argument: Any, seconds: float | None) -> Any:
        """Calls one of the user's callbacks."""


def _start(step: Callable[[], T], future: Future[T]) -> Future[T]:
    """A pool won't do: a sandbox may last long, and lives only as long as the thread that has started it."""

    def work() -> None:
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(step())
        except BaseException as error:  # noqa: BLE001
            future.set_exception(error)

    threading.Thread(target=work, name="pinfold", daemon=True).start()
    return future


def _result(future: Future[T]) -> T:
    """A signal that comes just before a wait, or to another thread, is handled only when that wait ends."""
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()


class Blocking:
    async def work(self, step: Callable[[Control], T]) -> T:
        control = Control()
        # Only the main thread hears of signals.
        if threading.current_thread() is not threading.main_thread():
            # A framework may have moved a task's work here.
            watch = WATCH.get() or Watch()
            watch.running.add(control)
            try:
                if watch.is_cancelled:
                    control.cancel()
                return step(control)
            finally:
                watch.running.remove(control)
        future: Future[T] = Future()
        try:
            return _result(_start(lambda: step(control), future))
        finally:
            if not (future.done() or future.cancel()):
                control.cancel()
                future.exception()

    async def ask(self, callback: Callable[[Any], Any], argument: Any, seconds: float | None) -> Any:
        answer = callback(argument)
        if not inspect.isawaitable(answer):
            return answer
        import asyncio

        return _result(_start(lambda: asyncio.run(asyncio.wait_for(answer, seconds)), Future()))


class Awaiting:
    async def work(self, step: Callable[[Control], T]) -> T:
        import asyncio

        control = Control()
        future = asyncio.wrap_future(_start(lambda: step(control), Future()))
        try:
            return await asyncio.shield(future)
        finally:
            if not future.done():
                control.cancel()
                await asyncio.gather(future, return_exceptions=True)

    async def ask(self, callback: Callable[[Any], Any], argument: Any, seconds: float | None) -> Any:
        import asyncio
        import contextvars

        context = contextvars.copy_context()
        asked = _start(lambda: context.run(callback, argument), Future())
        answer = await asyncio.wait_for(asyncio.wrap_future(asked), seconds)
        return await asyncio.wait_for(answer, seconds) if inspect.isawaitable(answer) else answer


def now(steps: Coroutine[Any, Any, T]) -> T:
    """The result of steps that were given `Blocking`, and so never suspend."""
    try:
        steps.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking call has suspended")
