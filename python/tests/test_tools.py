"""Decorated functions."""

import asyncio
import dataclasses
import datetime
import decimal
import functools
import inspect
import os
import socket
import subprocess
import sys
import threading
import time
import typing
from pathlib import Path

import pydantic
import pytest
from conftest import OPEN, README, Sleeper, eventually, guarding, output

from pinfold import ApprovalRequired, Denied, ToolError, ToolSafetyPolicy

TOOL = """
from pinfold import Guard
guard = Guard("pinfold.toml")
OFFSET = 10

def helper(path):
    return len(open(path[::-1]).readlines()) + OFFSET

@guard.tool(allow_network=False, allow_filesystem="read-only", max_memory="256MiB")
def count_lines(backwards: str) -> int:
    return helper(backwards)
"""
USE = """
print(count_lines("notes.txt"[::-1]))
try:
    count_lines("db/schema/users.sql"[::-1])
except Exception as error:
    print(error.kind)
"""


def test_it_keeps_its_signature_and_is_judged_by_it():
    def count_lines(path: str, /, skip: int = 0) -> int:
        """Count the lines of a file."""
        return len(Path(path).read_text().splitlines()) - skip

    tool = guarding(README).tool(count_lines)
    assert inspect.signature(tool) == inspect.signature(count_lines)
    assert (tool.__name__, tool.__doc__, inspect.unwrap(tool)) == ("count_lines", count_lines.__doc__, tool)
    assert tool("notes.txt", skip=1) == 1
    with pytest.raises(Denied, match="file.read:db/schema/users.sql"):
        tool("db/schema/users.sql")
    with pytest.raises(TypeError, match="path"):
        tool()


def test_its_body_is_held_to_its_constraints_on_each_executor(executor, port):
    guard = guarding(OPEN + executor)

    def attempt(number: int) -> str:
        if number == 0:
            Path("new").write_text("")
        elif number == 1:
            socket.create_connection(("127.0.0.1", port))
        elif number == 2:
            held = b"x" * (150 << 20)
            time.sleep(len(held[:1]))
        return "done"

    free = guard.tool(name="free")(attempt)
    bound = guard.tool(allow_network=False, allow_filesystem="read-only", max_memory="96MiB")(attempt)
    for number, cause in enumerate(["PermissionError|Read-only", "allow_network = false", "max_memory"]):
        with pytest.raises(ToolError, match=cause):
            bound(number)
        assert free(number) == "done"
    assert bound(3) == "done"


def test_constraints_cannot_widen_the_policy():
    def peek(backwards: str) -> str:
        return Path(backwards[::-1]).read_text()

    tool = guarding(README + "sandbox.timeout = '60s'").tool(allow_filesystem=True)(peek)
    assert tool("notes.txt"[::-1]) == "a\nb\n"
    with pytest.raises(ToolError, match="PermissionError"):
        tool("db/schema/users.sql"[::-1])
    with pytest.raises(ToolError, match="timeout"):
        guarding(OPEN + "sandbox.timeout = '1s'").tool(timeout="1h", name="nap")(lambda: time.sleep(600))()


def test_a_guess_at_what_it_does_is_left_to_its_sandbox():
    guard = guarding(OPEN)

    @guard.tool(allow_network=False)
    def search(query: str) -> str:
        """Search the web."""
        return query

    assert search("tea") == "tea"
    # With no sandbox behind it, the guess is all there is.
    assert not guard.check("search", {"query": "tea"})


def test_a_bad_constraint_is_an_error_where_it_is_written():
    guard = guarding(OPEN)
    with pytest.raises(ValueError, match="max_memory"):
        guard.tool(max_memory="256")(lambda: 1)
    with pytest.raises(TypeError, match="allow_netwrok"):
        guard.tool(allow_netwrok=False)


def test_approval_and_validation_come_before_the_body():
    def touch(name: str) -> None:
        Path(name).touch()

    safety = ToolSafetyPolicy(requires_approval=True)
    with pytest.raises(ApprovalRequired):
        guarding(OPEN).tool(safety=safety)(touch)("a")
    tool = guarding(OPEN, approve=lambda _: True).tool(safety=safety, validate=lambda it: it["name"] != "b")(touch)
    with pytest.raises(Denied, match="validator"):
        tool("b")
    tool("c")
    assert [name for name in "abc" if Path(name).exists()] == ["c"]


@pytest.mark.parametrize("where", ["script", "module", "command line", "notebook"])
def test_it_may_be_defined_anywhere(where, site):
    guarding("allow = ['file:.', 'exec']\ndeny = ['file:db/schema']")
    # No sandbox may read this folder.
    (site / "home/tools.py").write_text(TOOL + USE * (where == "script"))
    if where == "notebook":
        from jupyter_client.manager import run_kernel

        heard = []
        with run_kernel() as kernel:
            for cell in (TOOL, USE):
                kernel.execute_interactive(cell, output_hook=lambda it: heard.append(it["content"].get("text", "")))
        printed = "".join(heard)
    elif where == "script":
        printed = output(sys.executable, site / "home/tools.py")
    else:
        code = TOOL if where == "command line" else "from tools import count_lines"
        printed = output(sys.executable, "-c", code + USE, env=os.environ | {"PYTHONPATH": str(site / "home")})
    assert printed == "12\nPermissionError\n"


class Order(pydantic.BaseModel):
    item: str
    due: datetime.date


@dataclasses.dataclass
class Receipt:
    order: Order
    seal: bytes


def test_values_come_back_as_its_annotation_says():
    guard = guarding(OPEN)

    @guard.tool
    def confirm(order: Order) -> list[Receipt]:
        print("this is no part of the result")
        return [Receipt(order, b"\xff")]

    @guard.tool
    def lie() -> int:
        return "one"

    order = Order(item="tea", due=datetime.date(2030, 1, 2))
    assert confirm(order) == [Receipt(order, b"\xff")]
    with pytest.raises(ToolError, match="annotation"):
        lie()


class Account(pydantic.BaseModel):
    name: str = pydantic.Field(alias="userName")
    password: pydantic.SecretStr
    hidden: int = pydantic.Field(0, exclude=True)
    seal: bytes


class Price(pydantic.BaseModel):
    cents: typing.Annotated[int, pydantic.AfterValidator(lambda euros: 100 * euros)]


def test_a_result_loses_nothing_or_is_an_error():
    guard = guarding(OPEN)

    def same(value, annotation):
        def give(unused: "OnlyWhileChecking" = None):  # noqa: F821
            return value

        give.__annotations__["return"] = annotation
        return guard.tool(give)()

    day = datetime.date(2030, 1, 2)
    for value, annotation in [
        (Account(userName="a", password="tea", hidden=5, seal=b"\xff"), "Account"),
        (b"hello", str | bytes),
        ({day: 1}, dict[datetime.date, int]),
        ({"a": (b"\0", {day}, decimal.Decimal("0.10"), 10**30), "$pinfold": [Path("a"), day - day]}, typing.Any),
    ]:
        assert same(value, annotation) == value
    with pytest.raises(ToolError, match="change `cents`"):
        same([Price(cents=2)], list[Price])
    with pytest.raises(ToolError, match="userName: Field required"):
        same({}, Account)


def test_what_comes_back_is_never_unpickled():
    guard = guarding(OPEN + "sandbox.allow_filesystem = 'read-only'")

    class Trap:
        def __reduce__(self):
            return os.mkdir, ("trapped",)

    def forge() -> None:
        import pickle

        os.write(3, pickle.dumps(Trap()))
        os._exit(0)

    with pytest.raises(ToolError, match="plain data"):
        guard.tool(name="give")(lambda: Trap())()
    with pytest.raises(ToolError, match="no result"):
        guard.tool(forge)()
    assert not Path("trapped").exists()


def test_a_result_is_redacted_and_bounded():
    guard = guarding(OPEN)
    assert "ghp_a1B2a1B2" not in guard.tool(name="leak")(lambda: {"key": "ghp_" + "a1B2" * 9})()["key"]
    with pytest.raises(ToolError, match="64 MiB"):
        guard.tool(name="flood")(lambda: "x" * (65 << 20))()
    repeat = guard.tool(name="repeat", max_output="200B")(lambda item, count: item * count)
    assert repeat([1], 9) == [1] * 9 and len(repeat("x", 999)) < 300
    with pytest.raises(ToolError, match="the limit is 200"):
        repeat([1], 999)


def test_what_cannot_be_sent_says_what_to_do():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="inside its body"):
        guarding(OPEN).tool(name="locked")(lambda: lock.locked())()


@functools.cache
def fibonacci(number):
    return number if number < 2 else fibonacci(number - 1) + fibonacci(number - 2)


def test_a_tool_may_call_another_and_be_a_method():
    guard = guarding(OPEN)
    double = guard.tool(name="double")(lambda number: 2 * number)

    @dataclasses.dataclass
    class Shop:
        url: str = "https://example.org"

        @guard.tool(allow_network=False)
        def total(self, count: int) -> int:
            return double(count) * fibonacci(4)

    assert Shop().total(2) == 12


def test_an_async_tool_is_awaited_and_cancelled():
    sleeper = Sleeper()

    @guarding(OPEN).tool
    async def wait(is_long: bool) -> str:
        await asyncio.to_thread(subprocess.run, sleeper.command if is_long else ["true"])
        return "done"

    async def main():
        assert await wait(False) == "done"
        task = asyncio.create_task(wait(True))
        await asyncio.to_thread(eventually, sleeper.runs)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and not sleeper.runs()

    asyncio.run(main())
