"""What pinfold raises."""

from ._results import Decision, Outcome


class PinfoldError(Exception):
    """The base of the others. By itself it means that the state or the audit log can't be used."""


class PolicyError(PinfoldError):
    """The policy can't be loaded, or was found rather than named and has not been adopted."""


class SandboxError(PinfoldError):
    """The sandbox can't be set up, or can't enforce a rule. Nothing was run."""


class Denied(PinfoldError):
    """The call was refused, and nothing was run. Its text is meant for the model."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return self.decision.reason


class ApprovalRequired(Denied):
    """The call waits for a person. Once `decision.approval` has been approved, the same call passes."""


class ToolError(PinfoldError):
    """A tool's body raised, was stopped by a limit, or gave a result that can't be used.

    `kind` is the name of the exception's class, if it raised one. The traceback is in `outcome.stderr`.
    """

    def __init__(self, message: str, outcome: Outcome, kind: str | None = None) -> None:
        super().__init__(message, outcome, kind)
        self.outcome = outcome
        self.kind = kind

    def __str__(self) -> str:
        return str(self.args[0])
