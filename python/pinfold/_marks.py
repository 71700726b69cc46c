"""How an adapter knows a function that guards itself, and hears why it has failed."""

import types
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ._errors import PinfoldError

# Not an attribute, which `functools.wraps` would copy to a function that does more.
BODIES: weakref.WeakKeyDictionary[Callable[..., Any], Callable[..., Any]] = weakref.WeakKeyDictionary()
# Some frameworks hide an exception's text from the model.
FAILURES: ContextVar[list[PinfoldError] | None] = ContextVar("failures", default=None)


def body_of(function: object) -> Callable[..., Any] | None:
    """What a function that `Guard.tool` has made runs in its sandbox."""
    return BODIES.get(function) if isinstance(function, types.FunctionType) else None
