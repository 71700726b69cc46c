"""A firewall and sandbox for AI agents' tool calls."""

from ._errors import ApprovalRequired, Denied, PinfoldError, PolicyError, SandboxError, ToolError
from ._guard import Authorization, Guard
from ._results import Decision, Gauge, Outcome, Request, Rule, Standing, Usage, Violation
from ._safety import ToolSafetyPolicy

__all__ = [
    "ApprovalRequired",
    "Authorization",
    "Decision",
    "Denied",
    "Gauge",
    "Guard",
    "Outcome",
    "PinfoldError",
    "PolicyError",
    "Request",
    "Rule",
    "SandboxError",
    "Standing",
    "ToolError",
    "ToolSafetyPolicy",
    "Usage",
    "Violation",
]
