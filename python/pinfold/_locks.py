"""Locks that a forked child finds free. The threads that held them aren't there to release them."""

from __future__ import annotations

import os
import threading
from typing import Literal

_locks: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=_locks.clear)


def lock(purpose: Literal["defining", "pickling"]) -> threading.Lock:
    return _locks.setdefault(purpose, threading.Lock())
