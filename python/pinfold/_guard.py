"""A policy, applied to one agent's calls."""

from __future__ import annotations

import atexit
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from . import _installation, _native
from ._calls import Approver, Desk, Validator, name_of
from ._locks import lock
from ._results import Decision, Outcome, Standing, outcome_of, standing_of
from ._safety import Constraints, ToolSafetyPolicy
from ._waiting import Awaiting, Blocking, Waiter, now

if TYPE_CHECKING:
    from typing_extensions import Unpack

F = TypeVar("F", bound=Callable[..., Any])
Command = Sequence[str | os.PathLike[str]]
Arguments = Mapping[str, Any]

atexit.register(_native.stop_preparing)
# No Python code runs in these, so Ctrl-C can't stop one halfway.
os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=functools.partial(_native.after_fork, False),
    after_in_child=functools.partial(_native.after_fork, True),
)


@dataclasses.dataclass(frozen=True)
class Authorization:
    """A call that has been allowed and charged. Give it to `Guard.record` once it has run."""

    decision: Decision
    _engine: _native.Engine = dataclasses.field(repr=False)
    _ticket: _native.Ticket = dataclasses.field(repr=False)


class Guard:
    """A policy, applied to one agent's calls. Any thread or task may use it.

    Without `policy` it is `PINFOLD_POLICY`, or the nearest `pinfold.toml` upward from `folder`, or `preset:coding`.
    Relative paths in calls start at `folder`.

    `approve` is given each call that needs a person. It returns `True`, `"always"`, `False`, or `None` to leave the
    call in the queue. A tool's entry in `validators` is given its arguments, and refuses the call by returning `False`
    or a reason, or by raising. Either may be a coroutine function.

    Each run leaves a sandbox ready for the next, which takes a thread and two processes, unless `prepare` is false.
    """

    def __init__(
        self,
        policy: str | os.PathLike[str] | None = None,
        *,
        agent: str = "default",
        session: str = "default",
        folder: str | os.PathLike[str] = ".",
        approve: Approver | None = None,
        validators: Mapping[str, Validator] | None = None,
        prepare: bool = True,
    ) -> None:
        _native.embed(None, [os.path.realpath(os.path.dirname(__file__))])
        interpreter = (_installation.prefixes(), _installation.package_folders())
        engine = _native.Engine(policy, (agent, session, folder), interpreter, prepare)
        # The first knows no tool's definition.
        self._blank = self._desk = Desk(engine, approve, dict(validators or {}))
        self._defined: frozenset[str] = frozenset()

    def define(self, definitions: Iterable[Mapping[str, Any]]) -> None:
        """Has later calls of these tools judged by their definitions, as MCP, Anthropic or OpenAI write them."""
        listed = list(definitions)
        with lock("defining"):
            self._desk = dataclasses.replace(self._desk, engine=self._desk.engine.with_tools(listed))
            self._defined |= set(map(name_of, listed))

    def can(self, effect: str) -> Decision:
        """Judges one effect, such as `file.read:src/main.py`."""
        return self._desk.engine.can(effect)

    def check(self, tool: str, arguments: Arguments | None = None) -> Decision:
        """Judges a call that would run with no sandbox. Nothing is charged or recorded."""
        desk = self._desk
        objection = now(desk.objection(Blocking(), tool, arguments or {})) if tool in desk.validators else None
        return desk.engine.check(tool, arguments, objection)

    def authorize(self, tool: str, arguments: Arguments | None = None) -> Authorization:
        """Decides on a call that you are about to run yourself, charges it and logs it. Raises `Denied` if it mustn't."""
        return now(authorize(self._desk, Blocking(), tool, arguments))

    async def authorize_async(self, tool: str, arguments: Arguments | None = None) -> Authorization:
        """As `authorize`."""
        return await authorize(self._desk, Awaiting(), tool, arguments)

    def record(self, authorization: Authorization, output: str = "", *, error: bool = False, tokens: int = 0) -> str:
        """Charges and logs what came of a call. Returns its output as the model may see it."""
        return authorization._engine.record(authorization._ticket, output, error, tokens)

    def charge_tokens(self, count: int) -> None:
        """Charges tokens that belong to no one call, such as those of a model's reply."""
        self._desk.engine.charge_tokens(count)

    def status(self) -> Standing:
        """The agent's usage, remaining budgets, trust and locks."""
        return standing_of(self._desk.engine.status())

    def run(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        tool: str = "run",
        safety: ToolSafetyPolicy | None = None,
    ) -> Outcome:
        """Decides on a command and runs it in a sandbox. No shell reads its words. Raises `Denied` if it mustn't."""
        return now(self._run(Blocking(), None, command, input, tool, safety))

    async def run_async(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        tool: str = "run",
        safety: ToolSafetyPolicy | None = None,
    ) -> Outcome:
        """As `run`. Cancelling it ends the process."""
        return await self._run(Awaiting(), None, command, input, tool, safety)

    def run_code(
        self,
        code: str,
        language: str = "python",
        *,
        input: str | bytes | None = None,
        tool: str = "run",
        safety: ToolSafetyPolicy | None = None,
    ) -> Outcome:
        """As `run`, for source code in `python`, `sh` or `javascript`."""
        return now(self._run(Blocking(), (language, code), [], input, tool, safety))

    async def run_code_async(
        self,
        code: str,
        language: str = "python",
        *,
        input: str | bytes | None = None,
        tool: str = "run",
        safety: ToolSafetyPolicy | None = None,
    ) -> Outcome:
        """As `run_code`. Cancelling it ends the process."""
        return await self._run(Awaiting(), (language, code), [], input, tool, safety)

    async def _run(
        self,
        waiter: Waiter,
        code: tuple[str, str] | None,
        command: Command,
        given: str | bytes | None,
        tool: str,
        safety: ToolSafetyPolicy | None,
    ) -> Outcome:
        if isinstance(command, str | bytes):
            raise TypeError("a command is a list of words; for a shell's line, use `run_code(line, 'sh')`")
        desk, words = self._desk, [os.fsdecode(word) for word in command]
        engine = desk.engine.with_constraints(tool, vars(safety)) if safety else desk.engine
        data = given.encode() if isinstance(given, str) else given
        arguments = {"language": code[0], "code": code[1]} if code else {"argv": words}
        return outcome_of(
            *await desk.admit(waiter, tool, arguments, lambda it: engine.run(tool, (code, words), data, it))
        )

    @overload
    def tool(self, function: F, /) -> F: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        safety: ToolSafetyPolicy | None = None,
        validate: Validator | None = None,
        **constraints: Unpack[Constraints],
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        safety: ToolSafetyPolicy | None = None,
        validate: Validator | None = None,
        **constraints: Unpack[Constraints],
    ) -> F | Callable[[F], F]:
        """Makes a function a tool. Each call is judged, and its body then runs in a sandbox under these constraints.

        A call raises `Denied` if it is refused, and `ToolError` if its body fails.
        """
        from ._function import Function, definition_of

        limits = vars(dataclasses.replace(safety or ToolSafetyPolicy(), **constraints))

        def decorate(function: F) -> F:
            if not (callable(function) and (name or hasattr(function, "__name__"))):
                raise TypeError(f"`tool` takes a function, below any framework's decorator, and not {function!r:.80}")
            known_as = name or function.__name__
            definition, blank = definition_of(function, known_as), self._blank
            engine = blank.engine.with_tools([definition]).with_constraints(known_as, limits)
            validators = {**blank.validators, **({known_as: validate} if validate else {})}
            made = Function(function, known_as, Desk(engine, blank.approve, validators)).wrapper(blank)
            made.__name__ = known_as
            with lock("defining"):
                engine = self._desk.engine.with_tools([definition]).with_constraints(known_as, limits)
                self._desk = Desk(engine, blank.approve, {**self._desk.validators, **validators})
            return cast(F, made)

        return decorate if function is None else decorate(function)


async def authorize(desk: Desk, waiter: Waiter, tool: str, arguments: Arguments | None) -> Authorization:
    engine = desk.engine
    decision, ticket = await desk.admit(waiter, tool, arguments or {}, lambda it: engine.authorize(tool, arguments, it))
    return Authorization(decision, engine, ticket)
