"""The package as users get it, in a fresh virtual environment outside the checkout."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import PEERS, README, ROOT, output


@pytest.mark.parametrize("source", ["wheel", "from-git"])
def test_the_manuals_example_runs(source, site):
    """`scripts/packages` has built a wheel from the checkout, and has had pip build one from a git URL."""
    (wheel,) = (ROOT / "target/packages" / source).glob("pinfold-*-abi3-*.whl")
    output("/usr/bin/python3", "-m", "venv", "--without-pip", site / "venv")
    python = site / "venv/bin/python"
    output(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "-f", PEERS / "wheels", wheel)
    Path("pinfold.toml").write_text(README)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    Path("example.py").write_text(example)
    assert output(python, "example.py") == "deny\n1\n\n2\n"
    assert output(site / "venv/bin/pinfold", "run", "--policy", "pinfold.toml", "--", "cat", "notes.txt") == "a\nb\n"
    assert list((site / "venv").glob("lib/*/site-packages/pinfold/py.typed"))


@pytest.mark.parametrize("source", ["cargo", "wheel"])
def test_the_readmes_example_runs(source, site):
    """`scripts/packages` has had cargo install from a git URL, and has put the wheel beside this Python."""
    command = ROOT / "target/packages/cargo/bin/pinfold" if source == "cargo" else Path(sys.executable).with_name("pinfold")
    shutil.copytree(ROOT / "examples/shop", site / "shop")
    ran = output(f"{command} run --policy shop/pinfold.toml -- shop/agent.sh 2>&1", shell=True, cwd=site)
    shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert sorted(ran.splitlines()) == sorted(shown.splitlines())
