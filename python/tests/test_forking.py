"""A guard in a host that forks."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import OPEN, eventually, guarding, output

COUNTED = OPEN + "limits.max_calls = 1_000_000\n"


def in_a_child(work):
    """The exit code that `work` gives. One that hangs is ended by SIGALRM."""
    if (child := os.fork()) == 0:
        try:
            signal.alarm(120)
            os._exit(work())
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, site):
    """The lines of a policy that choose one."""
    if request.param == "sqlite":
        yield ""
        return
    programs, data = max(Path("/usr/lib/postgresql").glob("*/bin")), site / "database"
    data.mkdir()
    site.chmod(0o755)
    data.chmod(0o777)
    # The server refuses to run as root.
    how = {"cwd": data} | ({"user": 65534, "group": 65534} if os.geteuid() == 0 else {})
    output(programs / "initdb", "--no-sync", "-U", "test", "-A", "trust", "-E", "UTF8", "data", **how)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"postgres://test@127.0.0.1:{port}/postgres?sslmode=disable"
    command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **how) as server:
        try:
            eventually(lambda: subprocess.call([programs / "pg_isready", "-q", "-d", url]) == 0)
            yield f"store.url = '{url}'\n"
        finally:
            server.send_signal(signal.SIGINT)


def test_a_child_runs_commands(executor):
    guard = guarding(COUNTED + executor)
    guard.run_code("pass", "python")
    assert in_a_child(lambda: guard.run_code("raise SystemExit(7)", "python").exit_code) == 7
    assert guard.status().budgets[0].used == 2


@pytest.mark.parametrize("executor", ["wasm"], indirect=True)
def test_forks_amid_wasm_runs_carry_no_lock_of_wasmtimes(executor):
    guard = guarding(OPEN + executor)
    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(lambda: [guard.run_code("pass", "python").exit_code for _ in range(15)])
        for _ in range(15):
            guard.run_code("pass", "python")
            assert in_a_child(lambda: guard.run_code("raise SystemExit(7)", "python").exit_code) == 7
    assert beside.result() == [0] * 15


def test_forks_amid_other_threads_calls_count_and_log_each_call_once(store):
    guard, done, allowed = guarding(COUNTED + store), threading.Event(), []

    def call():
        return guard.authorize("read_file", {"path": "notes.txt"}).decision.verdict == "allow"

    def keep_calling():
        while not done.is_set():
            allowed.append(call())

    threads = [threading.Thread(target=keep_calling) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        eventually(lambda: allowed)
        for _ in range(10):
            assert in_a_child(lambda: 7 if call() else 1) == 7
    finally:
        done.set()
        for thread in threads:
            thread.join()
    logged = output("pinfold", "log", "--policy", "pinfold.toml", "--json", "-n", "1000000").splitlines()
    ids = [json.loads(line)["id"] for line in logged]
    assert all(allowed) and guard.status().budgets[0].used == len(ids) == len(set(ids)) == len(allowed) + 10
    output("pinfold", "log", "verify", "--policy", "pinfold.toml")


def test_a_child_defines_and_calls_a_tool_while_another_thread_was_doing_so():
    guard, done = guarding(OPEN), threading.Event()

    class Slow(dict):
        def __reduce__(self):
            is_pickling.set()
            done.wait()
            return dict, ()

    def keep_defining():
        while not done.is_set():
            guard.define([{"name": "a", "inputSchema": {"type": "object"}}])

    def seven(unused: object = None) -> int:
        return 7

    is_pickling, tool = threading.Event(), guard.tool(seven)
    threads = [threading.Thread(target=keep_defining), threading.Thread(target=tool, args=[Slow()])]
    for thread in threads:
        thread.start()
    try:
        eventually(is_pickling.is_set)
        for _ in range(3):
            assert in_a_child(lambda: guard.tool(seven)()) == 7
    finally:
        done.set()
        for thread in threads:
            thread.join()


DAEMON = """
import os, sys, time, pinfold
guard, parent = pinfold.Guard("pinfold.toml", session="one"), os.getpid()
guard.authorize("read_file", {"path": "notes.txt"})
if os.fork():
    del guard
    sys.exit()
while os.getppid() == parent:
    time.sleep(0.01)
guard.authorize("read_file", {"path": "notes.txt"})
os._exit(0)
"""


def test_a_child_that_outlives_its_parent_is_still_counted():
    guard = guarding(COUNTED, session="one")
    output(sys.executable, "-c", DAEMON)
    assert guard.status().budgets[0].used == 2
