"""A Python function as a tool, whose body runs in a sandbox."""

import contextlib
import functools
import inspect
import json
import logging
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ._calls import Desk
from ._contexts import kind_of, stand_in
from ._errors import PinfoldError, ToolError
from ._marks import MADE, WATCH, Made
from ._results import Outcome, outcome_of, remarks
from ._shipping import pack, stripped
from ._values import altered, decode
from ._waiting import Awaiting, Blocking, Waiter, now

_log = logging.getLogger("pinfold")


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    """Those of its annotations that can be resolved."""
    hints: dict[str, Any] = {}
    inner = inspect.unwrap(function)
    names = dict(getattr(inner, "__globals__", {}))
    with contextlib.suppress(TypeError, ValueError):
        names |= inspect.getclosurevars(inner).nonlocals
    for name, annotation in getattr(function, "__annotations__", {}).items():
        with contextlib.suppress(NameError, TypeError, AttributeError):
            hints |= get_type_hints(SimpleNamespace(__annotations__={name: annotation}), names, include_extras=True)
    return hints


def _adapter(hint: Any) -> TypeAdapter[Any]:
    """For a list of one such value. A type that pydantic doesn't know is taken as any."""
    try:
        return TypeAdapter(tuple[hint])
    except PydanticUserError:
        return _adapter(Any)


def _is_given(name: str, hints: dict[str, Any]) -> bool:
    """Whether a model gives this argument."""
    return name not in ("self", "cls") and not kind_of(hints.get(name))


def definition_of(function: Callable[..., Any], name: str) -> dict[str, Any]:
    """As MCP writes one."""
    hints, parameters = _hints(function), inspect.signature(function).parameters
    named = {name: it for name, it in parameters.items() if it.kind is not it.VAR_KEYWORD and _is_given(name, hints)}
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
        self.signature, self.hints = inspect.signature(function), _hints(function)

    @functools.cached_property
    def returns(self) -> TypeAdapter[Any]:
        """Its annotation may name a class that is defined after it."""
        return _adapter(_hints(self.function).get("return", Any))

    def arguments(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        """By name, as a model would have given them."""
        named, others = dict(bound.arguments), {}
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                others = named.pop(name)
            elif not _is_given(name, self.hints) or (named[name] is None and parameter.default is None):
                del named[name]
        return others | named

    def pack(self, bound: inspect.BoundArguments) -> tuple[list[str], str, bytes]:
        for name, value in bound.arguments.items():
            if kind := kind_of(self.hints.get(name)):
                bound.arguments[name] = stand_in(kind, value)
        try:
            return pack(self.body, bound.args, bound.kwargs)
        except Exception as error:
            advice = "make what it needs, such as a client or a connection, inside its body"
            raise TypeError(f"`{self.name}` can't be sent to a sandbox ({error}); {advice}") from error

    async def call(self, waiter: Waiter, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        bound, engine = self.signature.bind(*args, **kwargs), self.desk.engine
        bound.apply_defaults()
        try:
            arguments, body = self.arguments(bound), self.pack(bound)
            ran = await self.desk.admit(
                waiter, self.name, arguments, lambda said: engine.call(self.name, arguments, body, said)
            )
            return self.result(ran[1], outcome_of(ran[0], b"", *ran[2:]))
        except (PinfoldError, TypeError) as error:
            # Some frameworks hide an exception's text from the model.
            if watch := WATCH.get():
                watch.failures.append(error)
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
            text, _, limit = self.desk.engine.screen(self.name, reply.decode())
            sent = json.loads(text, object_hook=decode)
            if outcome.exit_code != 0:
                raise failure(f"raised {sent['kind']}: {sent['message']}", str(sent["kind"]))
            (value,) = sent
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
            raise failure(
                f"exited with code {outcome.exit_code} and no result. {outcome.stderr[-500:]}".strip()
            ) from None
        # A text has been cut to the limit. Anything else would be wrong without a part of it.
        if limit is not None and not isinstance(value, str | bytes) and len(text) > limit:
            raise failure(f"has a result of {len(text)} characters, and the limit is {limit}")
        try:
            (rebuilt,) = self.returns.validate_python([value], by_name=True)
        except ValidationError as misfit:
            first = misfit.errors()[0]
            place = "".join(f"{part}: " for part in first["loc"][1:])
            raise failure(f"returned what its annotation doesn't allow: {place}{first['msg']}") from None
        if field := altered(value, rebuilt):
            raise failure(f"returned a model whose validators change `{field}` each time that they run")
        return rebuilt

    def wrapper(self, owner: object) -> Callable[..., Any]:
        def blocking(*args: Any, **kwargs: Any) -> Any:
            return now(self.call(Blocking(), args, kwargs))

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await self.call(Awaiting(), args, kwargs)

        made: Any = awaiting if inspect.iscoroutinefunction(self.function) else blocking
        # Some frameworks look for the names in its annotations among the wrapper's globals.
        functools.update_wrapper(made, self.function)
        made.__annotations__ = made.__annotations__ | self.hints
        # One that unwraps a function must still not get past the sandbox.
        del made.__wrapped__
        made.__signature__ = self.signature
        MADE[made] = Made(self.body, self.name, owner)
        return made  # type: ignore[no-any-return]
