"""Packs a call for a sandbox. Only what goes in is pickled, never what comes back."""

import functools
import importlib.util
import inspect
import io
import linecache
import marshal
import os
import pickle
import sys
import sysconfig
import types
from collections import ChainMap
from collections.abc import Callable
from typing import Any, ClassVar

import cloudpickle  # type: ignore[import-untyped]

from . import _inside, _values
from ._installation import package_folders
from ._locks import lock
from ._marks import made_as


@functools.cache
def _source(module: types.ModuleType) -> str:
    return inspect.getsource(module)


@functools.cache
def _is_own(file: str) -> bool:
    """Whether it is the host's own code, which a sandbox may not be let to read, and which mustn't run twice."""
    installed = (sysconfig.get_path("stdlib"), os.path.dirname(__file__), *package_folders())
    return file.endswith(".py") and not file.startswith(tuple(folder + os.sep for folder in installed))


def _reduce_code(code: types.CodeType) -> tuple[Any, ...]:
    source = sys.intern("".join(linecache.getlines(code.co_filename))) or None
    place = (code.co_name, code.co_filename, code.co_firstlineno)
    return _inside.code_of, (importlib.util.MAGIC_NUMBER, marshal.dumps(code), source, *place)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    dispatch_table: ClassVar = ChainMap({types.CodeType: _reduce_code}, cloudpickle.Pickler.dispatch_table)

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.registered: list[types.ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        # A tool that another calls runs in the caller's sandbox.
        if made := made_as(value):
            return next, (iter([made.body]),)
        if isinstance(value, functools._lru_cache_wrapper):
            return _inside.cached, (value.__wrapped__, value.cache_parameters())
        is_defined = isinstance(value, type | types.FunctionType)
        module = sys.modules.get(value.__module__) if is_defined else value
        if (
            isinstance(module, types.ModuleType)
            and _is_own(vars(module).get("__file__") or "")
            and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)
        return super().reducer_override(value)


def stripped(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function without its annotations, which may name packages that the sandbox has no use for."""
    if not isinstance(function, types.FunctionType):
        return function
    parts = (function.__code__, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    copy = types.FunctionType(*parts)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def pack(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[str], str, bytes]:
    """The command that makes the call, the host's own interpreter, and the command's input."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    # cloudpickle's list of the modules that go by value is the whole process's.
    with lock("pickling"):
        try:
            pickler.dump((function, args, kwargs))
        finally:
            for module in pickler.registered:
                cloudpickle.unregister_pickle_by_value(module)
    sources = {"cloudpickle": _source(cloudpickle.cloudpickle), "values": _source(_values)}
    request = {"call": file.getvalue(), "interpreter": sys.executable, "path": sys.path, **sources}
    # Without `-I`, a file in the workspace could take the place of a module that the program starts with.
    return ["python3", "-I", "-B", "-c", _source(_inside)], sys.executable, pickle.dumps(request, protocol=5)
