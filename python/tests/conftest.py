import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from pinfold import Guard

ROOT = Path(__file__).parents[2]
PEERS = ROOT / "target/peers"
OPEN = "default = 'allow'\n"
README = OPEN + "deny = ['file:db/schema', 'network']\n"
sys.path.append(str(ROOT / "examples/python"))


@pytest.fixture(autouse=True)
def site(monkeypatch):
    """A workspace to be in, with a home and a state folder beside it."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root:
        root = Path(root)
        for name, text in {"work/db/schema/users.sql": "SECRET\n", "work/notes.txt": "a\nb\n", "home/a": ""}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        for name in [name for name in os.environ if name.startswith("XDG_") or name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(root / "home"))
        monkeypatch.setenv("PINFOLD_STATE_DIR", str(root / "state"))
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/bin:/bin")
        monkeypatch.chdir(root / "work")
        yield root


def guarding(policy, **options):
    Path("pinfold.toml").write_text(policy)
    return Guard("pinfold.toml", **options)


@pytest.fixture(params=["native", "docker", "wasm", "qemu"])
def executor(request, site, monkeypatch):
    """The lines of a policy that choose one."""
    if request.param == "docker":
        monkeypatch.setenv("DOCKER_HOST", f"unix://{os.environ['PINFOLD_TEST_DOCKER']}")
    if built := {"wasm": "wasm", "qemu": "microvm"}.get(request.param):
        (site / "state").mkdir()
        (site / "state" / built).symlink_to(PEERS / "state" / built)
    return f"sandbox.executor = '{request.param}'\n" + "sandbox.image = 'pinfold-test:1'\n" * (
        request.param == "docker"
    )


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


class Sleeper:
    """A command that lasts, and whose process can be told from all others."""

    def __init__(self):
        self.seconds = f"600.{uuid.uuid4().int % 10**12}"
        self.command = ["sleep", self.seconds]
        self.ends_by_itself = time.monotonic() + 600

    def runs(self):
        assert time.monotonic() < self.ends_by_itself
        for file in Path("/proc").glob("*[0-9]/cmdline"):
            with contextlib.suppress(OSError):
                if file.read_bytes() == f"sleep\0{self.seconds}\0".encode():
                    return True
        return False


def eventually(has_happened):
    deadline = time.monotonic() + 60
    while not has_happened():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def output(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout
