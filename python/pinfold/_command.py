"""The `pinfold` command."""

import os
import signal
import sys

from . import _native


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Whatever is in a virtual environment runs before the command does, so all of that counts as its binary.
    parts = [os.path.dirname(__file__), *([sys.prefix] if sys.prefix != sys.base_prefix else [])]
    _native.embed(os.path.realpath(sys.argv[0]), [os.path.realpath(part) for part in parts])
    return _native.main(sys.argv)
