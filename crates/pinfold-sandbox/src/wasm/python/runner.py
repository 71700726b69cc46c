"""The `python3` of the WASM executor.

This module is imported when the runtime is built. Only the modules that are imported by then exist in it.
"""

import atexit
import contextlib
import importlib
import os
import pkgutil
import random
import runpy
import sys
import traceback
import types
import warnings

import wit_world  # type: ignore[import-not-found]  # The build generates it.

LEFT_OUT = {"__main__", "antigravity", "ensurepip", "idlelib", "test", "this", "tkinter", "turtle", "turtledemo"}
USAGE = "on WebAssembly, python3 takes `-c CODE`, `-m MODULE`, `FILE` or `-`"


def preload(name: str) -> None:
    if name.rpartition(".")[2] not in LEFT_OUT:
        with contextlib.suppress(Exception):
            for inner in pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", [])):
                preload(f"{name}.{inner.name}")


with warnings.catch_warnings(action="ignore"):
    for module in sorted(sys.stdlib_module_names):
        preload(module)


def execute(source: str | bytes, name: str, **attributes: str) -> None:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(attributes)
    exec(compile(source, name, "exec"), vars(main))  # noqa: S102


def start(arguments: list[str]) -> None:
    os.chdir(os.environ["PWD"])
    sys.path[:] = [os.getcwd(), *filter(None, os.environ.get("PYTHONPATH", "").split(":"))]
    # The rest is as the build has left it.
    sys.path_importer_cache.clear()
    sys.dont_write_bytecode = True
    random.seed()
    vars(os)["_exit"] = lambda code: wit_world.leave(code & 0xFF)
    match arguments:
        case ["-u" | "-B" | "-I" | "-E" | "-s" | "-S", *rest]:
            start(rest)
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            execute(code, "<string>")
        case ["-m", name, *rest]:
            sys.argv = [name, *rest]
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        case [] | ["-", *_]:
            sys.argv = arguments or [""]
            execute(sys.stdin.buffer.read(), "<stdin>")
        case [path, *_] if not path.startswith("-"):
            sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.realpath(path))
            with open(path, "rb") as file:
                source = file.read()
            execute(source, os.path.abspath(path), __file__=os.path.abspath(path))
        case _:
            raise SystemExit(USAGE)


def outcome() -> int:
    # The build's streams have no buffer, and so drop the rest of a write that is taken in part.
    sys.stdout = open(1, "w", buffering=1, encoding="utf-8", errors="surrogateescape", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    try:
        start(sys.argv[1:])
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return (leaving.code or 0) & 0xFF
        print(leaving.code, file=sys.stderr)
        return 1
    except BaseException as error:  # noqa: BLE001
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        traceback.print_exception(error.with_traceback(frames))
        return 1
    return 0


class WitWorld:
    def run(self) -> int:
        code = outcome()
        atexit._run_exitfuncs()
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        return code
