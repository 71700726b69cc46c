"""Runs a tool's body. This is the sandbox's program, and its Python may be another than the host's."""

import importlib.util
import json
import marshal
import os
import pickle
import sys
import types
from typing import Any, TextIO


def code_of(magic: bytes, compiled: bytes, source: str | None, name: str, file: str, line: int) -> types.CodeType:
    """A function's code. Another version of Python must compile it anew."""
    if magic == importlib.util.MAGIC_NUMBER:
        found = [marshal.loads(compiled)]
    elif source is None:
        raise RuntimeError(f"`{name}` has no source, so it runs only on the same version of Python as its host's")
    else:
        found = [compile(source, file, "exec")]
        for code in found:
            found += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        found = [code for code in found if (code.co_name, code.co_firstlineno) == (name, line)]
    if len(found) != 1:
        raise RuntimeError(f"`{name}` can't be told apart in line {line} of {file}; give it a `def` of its own")
    return found[0]  # type: ignore[no-any-return]


def cached(function: Any, options: dict[str, Any]) -> Any:
    import functools

    return functools.lru_cache(**options)(function)


def install(name: str, source: str) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(module))  # noqa: S102
    return module


def take_output() -> TextIO:
    """Keeps the standard output for the reply. What the body prints goes to the standard error."""
    reply, sys.stdout = sys.stdout, sys.stderr
    if sys.platform != "wasi":
        reply = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    return reply


def finish(coroutine: Any) -> Any:
    if sys.platform != "wasi":
        import asyncio

        return asyncio.run(coroutine)
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise RuntimeError("there is no event loop on WebAssembly")


def answer(request: dict[str, Any]) -> str:
    if sys.executable == request["interpreter"]:
        sys.path[:] = request["path"]
    if importlib.util.find_spec("cloudpickle") is None:
        install("cloudpickle", "__path__ = []")
        install("cloudpickle.cloudpickle", request["cloudpickle"])
    install("pinfold", "__path__ = []")
    sys.modules["pinfold._inside"] = sys.modules[__name__]
    function, args, kwargs = pickle.loads(request["call"])
    value = function(*args, **kwargs)
    value = finish(value) if isinstance(value, types.CoroutineType) else value
    is_plain = value is None or type(value) in (str, int, float, bool)
    return json.dumps([value if is_plain else install("pinfold._values", request["values"]).encode(value)])


def main() -> int:
    reply = take_output()
    try:
        text, status = answer(pickle.load(sys.stdin.buffer)), 0
    except BaseException as error:  # noqa: BLE001
        import traceback

        traceback.print_exc()
        text, status = json.dumps({"kind": type(error).__name__, "message": str(error)}), 1
    reply.write(text)
    reply.flush()
    return status


if __name__ == "__main__":
    sys.exit(main())
