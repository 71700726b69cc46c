"""Where the running interpreter is installed. Every sandbox may read that."""

import os
import sys


def prefixes() -> list[str]:
    return list({sys.prefix, sys.base_prefix, sys.base_exec_prefix})


def package_folders() -> list[str]:
    return [folder for folder in sys.path if os.path.basename(folder) in ("site-packages", "dist-packages")]
