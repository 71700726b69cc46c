"""`Guard.check` beside cedarpy, and `Guard.run` beside a bare spawn and from a large host. See docs/performance.md."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cedarpy

from pinfold import Guard


def seconds(contenders: list[Callable[[], object]], calls: int, rounds: int, pause: float = 0) -> list[float]:
    """The median time of one call of each. They take turns."""
    times: list[list[float]] = [[] for _ in contenders]
    for turn in range(rounds * len(contenders)):
        at = (turn + turn // len(contenders)) % len(contenders)
        time.sleep(pause)
        start = time.perf_counter()
        for _ in range(calls):
            contenders[at]()
        times[at].append((time.perf_counter() - start) / calls)
    return [statistics.median(its) for its in times]


def check(count: int, path: str, is_allowed: bool) -> None:
    folders = [f"area{number}" for number in range(count)]
    Path("pinfold.toml").write_text(f"default = 'allow'\ndeny = {[f'file:{it}' for it in folders]}")
    guard = Guard("pinfold.toml")
    forbids = [f'forbid(principal, action, resource) when {{ context.path like "{it}/*" }};' for it in folders]
    policies = cedarpy.PolicySet.from_str("\n".join(["permit(principal, action, resource);", *forbids]))
    entities = cedarpy.Entities.from_json_str("[]")
    request = {"principal": 'Agent::"a"', "action": 'Action::"read_file"', "resource": 'Tool::"read_file"'}

    def ours() -> bool:
        return bool(guard.check("read_file", {"path": path}))

    def theirs() -> bool:
        return cedarpy.is_authorized({**request, "context": {"path": path}}, policies, entities).allowed

    assert ours() == theirs() == is_allowed
    own, peers = seconds([ours, theirs], 200, 30)
    verdict = "allowed" if is_allowed else "denied"
    print(f"| {count:,} rules, {verdict} | {1 / peers:,.0f} | {1 / own:,.0f} | {peers / own:.1f} |")


HOST = """
import sys, time, pinfold
held, guard = b"x" * int(sys.argv[1]), pinfold.Guard("pinfold.toml", prepare=False)
for line in sys.stdin:
    print(guard.run(["true"]).exit_code, flush=True)
"""


def host(size: int) -> Callable[[], object]:
    process = subprocess.Popen(
        [sys.executable, "-c", HOST, str(size)], 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )

    def run() -> None:
        assert process.stdin and process.stdout
        process.stdin.write(b"\n")
        assert process.stdout.readline() == b"0\n"

    run()
    return run


def main() -> None:
    for folder in ("src", "area7"):
        Path(folder).mkdir()
        Path(folder, "a.txt").touch()
    print("| Calls a second | cedarpy | pinfold | Ratio |")
    for count in (10, 1000):
        check(count, "src/a.txt", True)
        check(count, "area7/a.txt", False)

    Path("pinfold.toml").write_text("default = 'allow'\ndeny = ['file:db/schema', 'network']")
    small, large = seconds([host(0), host(1 << 30)], 1, 500)
    print(f"`run` of `true`: {small * 1e3:.2f} ms, and {large * 1e3:.2f} ms with 1 GiB held: {large / small:.2f}")
    ahead, anew = Guard("pinfold.toml"), Guard("pinfold.toml", prepare=False)
    spawns: list[Callable[[], object]] = [
        lambda: subprocess.run(["/usr/bin/true"], capture_output=True, check=True),
        lambda: ahead.run(["true"]),
        lambda: anew.run(["true"]),
    ]
    bare, *others = seconds(spawns, 1, 200, pause=0.02)
    for name, ours in zip(["built ahead", "built at the call"], others, strict=True):
        print(f"A sandbox {name}: {ours * 1e3:.2f} ms, beside {bare * 1e3:.2f} ms for a bare spawn: {ours / bare:.2f}")
    tool = Guard("pinfold.toml").tool(name="nothing")(lambda: None)
    bare, ours = seconds([lambda: subprocess.run([sys.executable, "-c", ""], check=True), tool], 1, 100)
    print(f"A decorated function: {ours * 1e3:.1f} ms, beside {bare * 1e3:.1f} ms to start Python: {ours / bare:.1f}")


with tempfile.TemporaryDirectory() as workspace, tempfile.TemporaryDirectory() as state:
    os.environ["PINFOLD_STATE_DIR"] = state
    os.chdir(workspace)
    main()
