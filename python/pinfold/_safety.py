"""The constraints on one tool."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Literal, TypedDict

Network = bool | Sequence[str]
Filesystem = bool | Literal["read-only"] | Sequence[str | PathLike[str]]


@dataclass(frozen=True, kw_only=True)
class ToolSafetyPolicy:
    """A tool's constraints. Each is the policy's setting of that name, and holds beside the policy's own.

    Sizes and durations have units, such as `"256MiB"` and `"30s"`. Relative paths start at the workspace.
    """

    allow_network: Network | None = None
    allow_filesystem: Filesystem | None = None
    allow_subprocess: bool | None = None
    requires_approval: bool | None = None
    timeout: str | None = None
    max_memory: str | None = None
    max_cpus: float | None = None
    max_processes: int | None = None
    max_file_size: str | None = None
    max_output: str | None = None
    executor: str | None = None
    image: str | None = None


class Constraints(TypedDict, total=False):
    """The same, as keyword arguments."""

    allow_network: Network
    allow_filesystem: Filesystem
    allow_subprocess: bool
    requires_approval: bool
    timeout: str
    max_memory: str
    max_cpus: float
    max_processes: int
    max_file_size: str
    max_output: str
    executor: str
    image: str
