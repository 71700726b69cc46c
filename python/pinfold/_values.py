"""Makes plain data of other values. A sandbox gets this file too, so it imports only the standard library."""

import base64
import dataclasses
import datetime
import enum
import os
from collections.abc import Iterator, Mapping
from typing import Any


def plain(value: Any) -> Any:
    """One step towards JSON, for an argument that is to be judged."""
    if isinstance(value, bytes | bytearray | os.PathLike):
        return os.fsdecode(bytes(value) if isinstance(value, bytearray) else value).encode(errors="replace").decode()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return list(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    return str(value)


def plain_result(value: Any) -> Any:
    """The same for a result, which must lose nothing."""
    if isinstance(value, bytes | bytearray):
        return base64.urlsafe_b64encode(value).decode()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, Iterator):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    made = plain(value)
    is_text = isinstance(value, os.PathLike | enum.Enum | datetime.date | datetime.time)
    if isinstance(made, str) and not is_text and type(value).__name__ not in ("Decimal", "UUID"):
        raise TypeError(f"a tool's result must be plain data, which {type(value).__name__} isn't")
    return made
