"""Commands and code in a sandbox."""

import asyncio
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import OPEN, README, Sleeper, eventually, guarding, output

import pinfold
from pinfold import Denied, ToolSafetyPolicy


def test_a_run_has_its_streams_and_its_exit_code():
    guard = guarding(README)
    assert guard.run(["python3", "-c", "print(1)"]).stdout == "1\n"
    outcome = guard.run(["sh", "-c", "cat; echo é >&2; exit 3"], input=b"\xff")
    assert (outcome.stdout_bytes, outcome.stderr, outcome.exit_code, outcome.status) == (b"\xff", "é\n", 3, "exited")
    assert guard.run(["absent"]).status == "not_found"
    with pytest.raises(Denied) as raised:
        guard.run(["cat", Path("db/schema/users.sql")])
    assert raised.value.decision.rule.text == "file:db/schema"


def test_a_safety_policy_means_the_same_on_each_executor(executor, port):
    guard = guarding(OPEN + executor)
    safety = ToolSafetyPolicy(allow_network=False, allow_filesystem="read-only", max_memory="96MiB")
    for code, exit_code in [
        ("open(input(), 'w')", 1),
        (f"exec('import socket; socket.create_connection((\"127.0.0.1\", {port}))'[::-1][::-1])", 1),
        ("held = b'x' * (150 << 20); import time; time.sleep(1)", 137),
    ]:
        assert guard.run_code(code, input="new\n", safety=safety).exit_code == exit_code
        assert guard.run_code(code, input="new\n").exit_code == 0


def test_threads_run_at_once():
    guard = guarding(OPEN)
    meet = "touch $0; until [ -e a -a -e b -a -e c ]; do sleep 0.01; done; printf $0"
    safety = ToolSafetyPolicy(timeout="60s")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda it: guard.run(["sh", "-c", meet, it], safety=safety).stdout, "abc")) == list("abc")


def test_cancelling_ends_the_process():
    guard, sleeper = guarding(OPEN), Sleeper()

    async def main():
        task = asyncio.create_task(guard.run_async(sleeper.command))
        await asyncio.to_thread(eventually, sleeper.runs)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not sleeper.runs()

    asyncio.run(main())


# With the main thread deaf to it, the signal goes to another one.
DEAF = """threading.Thread(target=threading.Event().wait, daemon=True).start()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])"""


@pytest.mark.parametrize("number, first", [(signal.SIGINT, ""), (signal.SIGINT, DEAF), (signal.SIGKILL, "")])
def test_no_process_outlives_its_host(number, first):
    guarding(OPEN)
    sleeper = Sleeper()
    code = f"""import pinfold, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
{first}
pinfold.Guard('pinfold.toml').run({sleeper.command})"""
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as host:
        eventually(sleeper.runs)
        host.send_signal(number)
        try:
            assert ("KeyboardInterrupt" in host.communicate(timeout=60)[1]) == (number == signal.SIGINT)
        finally:
            host.kill()
    eventually(lambda: not sleeper.runs())


def test_the_package_is_sealed():
    guard = guarding(OPEN)
    package = Path(pinfold.__file__).parent
    assert not guard.can(f"file.write:{package}/_guard.py")
    assert guard.can(f"file.write:{package.parent}/other.py")


HOST = """
import os, sys, time, pinfold
def read(path):
    try:
        return open(path).read()
    except OSError:
        return ""
def inits(thread=""):
    tasks = [f"/proc/self/task/{it}" for it in os.listdir("/proc/self/task")]
    ids = " ".join(read(f"{it}/children") for it in tasks if read(f"{it}/comm").startswith(thread)).split()
    return [it for it in ids if read(f"/proc/{it}/cmdline") == "pinfold-init\\0"]
def soon(find):
    deadline = time.monotonic() + 15
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found
def namespace(guard):
    return guard.run(["readlink", "/proc/self/ns/pid"]).stdout.strip()
plain, guard = pinfold.Guard("pinfold.toml", prepare=False), pinfold.Guard("pinfold.toml")
namespace(plain)
# The kernel lists a thread for a moment after it has been joined.
soon(lambda: len(os.listdir("/proc/self/task")) == 1)
assert not inits()
namespace(guard)
spare = os.readlink(f"/proc/{soon(lambda: inits('pinfold-spare'))[0]}/ns/pid")
if os.fork() == 0:
    sys.exit(namespace(guard) == spare)
assert os.wait()[1] == 0 and namespace(guard) == spare
print(soon(lambda: inits("pinfold-spare"))[0])
"""


def test_a_run_finds_its_sandbox_built_and_neither_a_fork_nor_the_exit_leaves_one():
    Path("pinfold.toml").write_text(OPEN)
    assert not Path("/proc", output(sys.executable, "-c", HOST, timeout=60).strip()).exists()
