"""The `python3` of the WASM executor.

This module is imported when the runtime is built. Only the modules that are imported by then exist in it.
"""

import asyncio.selector_events
import atexit
import contextlib
import gc
import importlib
import importlib.util
import io
import os
import pkgutil
import random
import runpy
import sys
import traceback
import types
import warnings

import wit_world  # type: ignore[import-not-found]  # The build generates it.

LEFT_OUT = {"antigravity", "ensurepip", "idlelib", "test", "this", "tkinter", "turtle", "turtledemo"}
USAGE = "on WebAssembly, python3 takes `-c CODE`, `-m MODULE`, `FILE` or `-`"
# The source of each standard module that `-m` can run, with its package. The runtime has no files.
PROGRAMS: dict[str, tuple[str, str]] = {}


def preload(name: str) -> None:
    package, _, last = name.rpartition(".")
    if last in LEFT_OUT:
        return
    with contextlib.suppress(Exception):
        if last != "__main__":
            for inner in pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", [])):
                preload(f"{name}.{inner.name}")
        source = importlib.util.find_spec(name).loader.get_source(name)  # type: ignore[union-attr]
        if last == "__main__" or "__main__" in source:
            PROGRAMS.setdefault(package if last == "__main__" else name, (source, package))


with warnings.catch_warnings(action="ignore"):
    for module in sorted(sys.stdlib_module_names):
        preload(module)
# With no threads and no signals, nothing has to wake an event loop, and it has no sockets to be woken by.
for method in "_make_self_pipe", "_close_self_pipe", "_write_to_self":
    setattr(asyncio.selector_events.BaseSelectorEventLoop, method, lambda _: None)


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
        case ["--version" | "-V"]:
            print("Python", sys.version.split()[0])
        case ["-m", name, *rest] if name in PROGRAMS:
            sys.argv = [name, *rest]
            execute(PROGRAMS[name][0], f"<{name}>", __package__=PROGRAMS[name][1])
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
    vars(sys).update(__stdout__=sys.stdout, __stderr__=sys.stderr)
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
        # The interpreter is never shut down, which would close the files that a program has left open.
        left_open = [it for it in gc.get_objects() if issubclass(type(it), io.IOBase)]
        for stream in left_open[::-1] + left_open:
            with contextlib.suppress(Exception):
                stream.flush()
        return code


# What the build has made is never looked through again.
gc.collect()
gc.freeze()
