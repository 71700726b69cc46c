"""A Python function as a tool, whose body runs in a sandbox."""

import functools
import inspect
import json
import logging
from collections.abc import Callable
from typing import Any, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from ._calls import Desk
from ._errors import PinfoldError, ToolError
from ._marks import BODIES, FAILURES
from ._results import Outcome, outcome_of, remarks
from ._shipping import pack, stripped
from ._waiting import Awaiting, Blocking, Waiter, now

_log = logging.getLogger("pinfold")


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function, include_extras=True)
    except (NameError, TypeError):
        return {}


def _adapter(hint: Any) -> TypeAdapter[Any]:
    """For a list of one such value. A type that pydantic doesn't know is taken as any."""
    try:
        return TypeAdapter(tuple[hint], config=ConfigDict(val_json_bytes="base64"))
    except PydanticUserError:
        return _adapter(Any)


def definition_of(function: Callable[..., Any], name: str) -> dict[str, Any]:
    """As MCP writes one."""
    hints, parameters = _hints(function), inspect.signature(function).parameters
    named = {name: it for name, it in parameters.items() if it.kind is not it.VAR_KEYWORD}
    kinds = {name: hints.get(name, Any) for name in named}
    kinds |= {name: list[kinds[name]] for name, it in named.items() if it.kind is it.VAR_POSITIONAL}  # type: ignore[valid-type]
    properties: dict[str, Any] = {}
    models: dict[str, Any] = {}
    for parameter, kind in kinds.items():
        try:
            schema = _adapter(kind).json_schema()
        except PydanticUserError:
            schema = {"prefixItems": [{}]}
        properties[parameter] = schema["prefixItems"][0]
        models |= schema.get("$defs", {})
    required = [name for name, it in named.items() if it.default is it.empty and it.kind is not it.VAR_POSITIONAL]
    schema = {"type": "object", "properties": properties, "required": required, "$defs": models}
    return {"name": name, "description": inspect.getdoc(function) or "", "inputSchema": schema}


class Function:
    def __init__(self, function: Callable[..., Any], name: str, desk: Desk) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"`{name}` is a generator; a tool returns its whole result")
        self.function, self.body, self.name, self.desk = function, stripped(function), name, desk
        self.signature = inspect.signature(function)

    @functools.cached_property
    def returns(self) -> TypeAdapter[Any]:
        """Its annotation may name a class that is defined after it."""
        return _adapter(_hints(self.function).get("return", Any))

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """By name, as a model would have given them, with the defaults too."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named, others = dict(bound.arguments), {}
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                others = named.pop(name)
            elif named[name] is None and parameter.default is None:
                del named[name]
        return others | named

    async def call(self, waiter: Waiter, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments, engine = self.arguments(args, kwargs), self.desk.engine
        try:
            body = pack(self.body, args, kwargs)
        except Exception as error:
            advice = "make what it needs, such as a client or a connection, inside its body"
            raise TypeError(f"`{self.name}` can't be sent to a sandbox ({error}); {advice}") from error
        try:
            ran = await self.desk.admit(
                waiter, self.name, arguments, lambda said: engine.call(self.name, arguments, body, said)
            )
            return self.result(ran[1], outcome_of(ran[0], b"", *ran[2:]))
        except PinfoldError as error:
            if (failures := FAILURES.get()) is not None:
                failures.append(error)
            raise

    def result(self, reply: bytes, outcome: Outcome) -> Any:
        """The reply is a sandbox's. It is only ever read as JSON, and held to the function's annotation."""

        def failure(what: str, kind: str | None = None) -> ToolError:
            return ToolError("\n".join([f"`{self.name}` {what}", *remarks(outcome)]), outcome, kind)

        if outcome.stderr:
            _log.info("%s printed %r", self.name, outcome.stderr)
        if outcome.status != "exited":
            raise failure(f"was ended (exit code {outcome.exit_code})")
        try:
            text, excess = self.desk.engine.screen(self.name, reply.decode())
            if excess:
                raise failure(f"has no result: {excess}")
            if outcome.exit_code == 0:
                return self.returns.validate_json(text)[0]
            error = json.loads(text)
            raise failure(f"raised {error['kind']}: {error['message']}", str(error["kind"]))
        except ValidationError as misfit:
            first = misfit.errors()[0]
            if first["type"] != "json_invalid":
                raise failure(f"returned what its annotation doesn't allow: {first['msg']}") from None
        except (ValueError, LookupError, TypeError, RecursionError):
            pass
        raise failure(f"exited with code {outcome.exit_code} and no result. {outcome.stderr[-500:]}".strip())

    def wrapper(self) -> Callable[..., Any]:
        def blocking(*args: Any, **kwargs: Any) -> Any:
            return now(self.call(Blocking(), args, kwargs))

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await self.call(Awaiting(), args, kwargs)

        made: Any = awaiting if inspect.iscoroutinefunction(self.function) else blocking
        # Some frameworks look for the names in its annotations among the wrapper's globals.
        functools.update_wrapper(made, self.function).__annotations__ = _hints(self.function) or made.__annotations__
        # One that unwraps a function must still not get past the sandbox.
        del made.__wrapped__
        made.__signature__ = self.signature
        BODIES[made] = self.body
        return made  # type: ignore[no-any-return]
