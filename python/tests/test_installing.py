"""The package as users get it, in a fresh virtual environment outside the checkout."""

import re
import sys
from pathlib import Path

import pytest
from conftest import PEERS, README, ROOT, output


@pytest.mark.parametrize("source", ["wheel", "from-git"])
def test_the_manuals_example_runs(source, site):
    """`scripts/wheels` has built a wheel from the checkout, and has had pip build one from a git URL."""
    (wheel,) = (ROOT / "target/wheels" / source).glob("pinfold-*-abi3-*.whl")
    output("/usr/bin/python3", "-m", "venv", "--without-pip", site / "venv")
    python = site / "venv/bin/python"
    output(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "-f", PEERS / "wheels", wheel)
    Path("pinfold.toml").write_text(README)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    Path("example.py").write_text(example)
    assert output(python, "example.py") == "deny\n1\n\n2\n"
    assert output(site / "venv/bin/pinfold", "run", "--policy", "pinfold.toml", "--", "cat", "notes.txt") == "a\nb\n"
    assert list((site / "venv").glob("lib/*/site-packages/pinfold/py.typed"))
