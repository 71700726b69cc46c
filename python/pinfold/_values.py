"""Makes plain data of other values. A sandbox gets this file too, so it imports only the standard library."""

import dataclasses
import datetime
import decimal
import enum
import os
import pathlib
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

# A result's value that JSON lacks is an object with this one key, which holds its kind and its content.
_TAG = "$pinfold"


class Fields(dict[str, Any]):
    """What a model or a dataclass has held."""


_KINDS: dict[str, Callable[[Any], Any]] = {
    # Its text is redacted like any other.
    "bytes": lambda text: text.encode("latin-1", "replace"),
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
    "path": pathlib.Path,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "fields": Fields,
}


def _fields(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value) if hasattr(type(value), "model_fields") else None


def plain(value: Any) -> Any:
    """One step towards JSON, for an argument that is to be judged."""
    if isinstance(value, bytes | bytearray | os.PathLike):
        return os.fsdecode(bytes(value) if isinstance(value, bytearray) else value).encode(errors="replace").decode()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return list(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "tolist"):
        return value.tolist()
    return _fields(value) if dataclasses.is_dataclass(value) else str(value)


def encode(value: Any) -> Any:
    """A result as JSON's values, from which `decode` makes it again."""

    def tagged(kind: str, content: Any) -> Any:
        return {_TAG: [kind, content]}

    if isinstance(value, enum.Enum):
        return encode(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray):
        return tagged("bytes", value.decode("latin-1"))
    for kind in (datetime.datetime, datetime.date, datetime.time, decimal.Decimal, uuid.UUID):
        if isinstance(value, kind):
            return tagged(kind.__name__, str(value))
    if isinstance(value, datetime.timedelta):
        return tagged("timedelta", [value.days, value.seconds, value.microseconds])
    if isinstance(value, os.PathLike):
        return tagged("path", os.fsdecode(value))
    for group in (tuple, set, frozenset):
        if isinstance(value, group):
            return tagged(group.__name__, [encode(item) for item in value])
    if isinstance(value, Mapping) and all(type(key) is str and key != _TAG for key in value):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, Mapping):
        return tagged("dict", [[encode(key), encode(item)] for key, item in value.items()])
    if hasattr(value, "tolist") or hasattr(value, "get_secret_value"):
        return encode(value.tolist() if hasattr(value, "tolist") else value.get_secret_value())
    if getattr(value, "__pydantic_root_model__", False):
        return encode(value.root)
    if (fields := _fields(value)) is not None:
        return tagged("fields", {name: encode(item) for name, item in fields.items()})
    if isinstance(value, list | range | Iterator) or type(value).__name__ in ("deque", "dict_keys", "dict_values"):
        return [encode(item) for item in value]
    if type(value).__module__.partition(".")[0] in ("ipaddress", "pydantic", "pydantic_core"):
        return str(value)
    raise TypeError(f"a tool's result must be plain data, which {type(value).__name__} isn't")


def decode(data: dict[str, Any]) -> Any:
    """For each object of a result's JSON, which may hold anything."""
    if _TAG not in data:
        return data
    kind, content = data[_TAG]
    return _KINDS[kind](content)


def altered(sent: Any, rebuilt: Any, field: str | None = None) -> str | None:
    """A field that a model's validators have changed, though they had seen it in the sandbox already."""
    if isinstance(sent, Fields) and (fields := _fields(rebuilt)) is not None:
        inner: list[tuple[Any, Any, str | None]] = [(item, fields.get(name), name) for name, item in sent.items()]
    elif isinstance(sent, dict) and isinstance(rebuilt, dict):
        inner = [(item, rebuilt.get(key), field) for key, item in sent.items()]
    elif isinstance(sent, list | tuple) and isinstance(rebuilt, list | tuple):
        inner = [(*pair, field) for pair in zip(sent, rebuilt)]
    else:
        return field if type(sent) is type(rebuilt) and repr(sent) != repr(rebuilt) and sent != rebuilt else None
    return next(filter(None, (altered(*each) for each in inner)), None)
