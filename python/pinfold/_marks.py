"""How an adapter knows a function that guards itself, hears why it has failed, and ends it."""

import dataclasses
import types
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ._native import Control


@dataclasses.dataclass
class Made:
    """A function that `Guard.tool` has made."""

    body: Callable[..., Any]
    name: str
    # What tells its guard from all others.
    owner: object


@dataclasses.dataclass
class Watch:
    """What happens within one call of a framework's."""

    failures: list[Exception] = dataclasses.field(default_factory=list)
    running: set[Control] = dataclasses.field(default_factory=set)
    is_cancelled: bool = False


MADE: weakref.WeakKeyDictionary[Callable[..., Any], Made] = weakref.WeakKeyDictionary()
WATCH: ContextVar[Watch | None] = ContextVar("watch", default=None)


def made_as(function: object) -> Made | None:
    return MADE.get(function) if isinstance(function, types.FunctionType) else None
