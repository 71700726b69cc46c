"""The arguments that a framework gives a tool, rather than the model. They are live objects, so a sandbox gets a copy of
their data."""

import types
import typing
from typing import Any

# By the name of each one's type, the attributes that are copied.
_COPIED = {
    "RunContextWrapper": ("context",),
    "ToolContext": ("context", "tool_name", "tool_call_id"),
    "ToolRuntime": ("context", "state", "tool_call_id"),
    "FunctionInvocationContext": ("metadata",),
    "CancellationToken": (),
    "RunnableConfig": (),
}


def kind_of(hint: Any) -> str | None:
    """Which of them an annotation is of."""
    origin = typing.get_origin(hint)
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        return next(filter(None, map(kind_of, typing.get_args(hint))), None)
    name = getattr(origin or hint, "__name__", None)
    return name if name in _COPIED else None


def stand_in(kind: str, value: Any) -> Any:
    if value is None:
        return None
    if kind == "RunnableConfig":
        simple = {name: it for name, it in value.get("configurable", {}).items() if isinstance(it, str | int | float)}
        return {"configurable": simple, "tags": value.get("tags", [])}
    if kind == "CancellationToken":
        # Cancelling kills the sandbox.
        return types.SimpleNamespace(is_cancelled=bool)
    return types.SimpleNamespace(**{name: getattr(value, name, None) for name in _COPIED[kind]})
