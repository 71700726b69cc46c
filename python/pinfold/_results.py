"""What pinfold answers with. Each has the fields of the command line's JSON, and is made by pinfold alone."""

import json
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

Verdict = Literal["allow", "ask", "deny"]
T = TypeVar("T")


@dataclass(slots=True)
class Rule:
    """A rule or a setting, and where it is written."""

    text: str
    file: str
    line: int


@dataclass(slots=True)
class Decision:
    """A verdict with its grounds. It is true only if the call is allowed."""

    verdict: Verdict
    reason: str
    effects: tuple[str, ...]
    rule: Rule | None
    approval: str | None
    retry_after_ms: int | None
    observed: Verdict | None

    def __bool__(self) -> bool:
        return self.verdict == "allow"


@dataclass(slots=True)
class Violation:
    """Something that a running program tried and was refused."""

    effect: str
    reason: str
    rule: Rule | None


@dataclass(slots=True)
class Usage:
    """What a run used."""

    wall_ms: int
    cpu_ms: int
    peak_memory_bytes: int | None
    output_bytes: int


@dataclass(slots=True)
class Outcome:
    """What came of a run."""

    status: Literal["exited", "signaled", "timeout", "out_of_memory", "stopped", "denied", "not_found"]
    exit_code: int
    reason: str | None
    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: bool
    usage: Usage
    violations: list[Violation]
    hints: list[str]
    enforced: dict[str, Any] | None
    decision: Decision

    @property
    def stdout(self) -> str:
        """Its standard output. Bytes that aren't UTF-8 become U+FFFD."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """Its standard error, likewise."""
        return self.stderr_bytes.decode(errors="replace")


@dataclass(slots=True)
class Request:
    """A call that is put to a person. Its text is the agent's own: escape it before showing it."""

    id: str
    agent: str
    tool: str
    arguments: Any
    effects: list[str]
    asked: list[str]
    reason: str


@dataclass(slots=True)
class Gauge:
    """One budget or rate."""

    name: str
    per: str
    limit: int
    used: int
    remaining: int
    utilisation: float


@dataclass(slots=True)
class Standing:
    """An agent's usage, remaining budgets, trust and locks."""

    agent: str
    session: str
    budgets: list[Gauge]
    rates: list[Gauge]
    trust: float | None
    locks: list[str]
    after: list[str]


def load(kind: type[T], data: dict[str, Any], **others: Any) -> T:
    given = data | others
    return kind(*(given[field.name] for field in fields(kind)))  # type: ignore[arg-type]


def outcome_of(decision: Decision, stdout: bytes, stderr: bytes, rest: str) -> Outcome:
    data = json.loads(rest)
    violations = [load(Violation, it, rule=it["rule"] and load(Rule, it["rule"])) for it in data["violations"]]
    parts = {"usage": load(Usage, data["usage"]), "violations": violations, "decision": decision}
    return load(Outcome, data, stdout_bytes=stdout, stderr_bytes=stderr, **parts)


def standing_of(text: str) -> Standing:
    data = json.loads(text)
    return load(Standing, data, **{key: [load(Gauge, it) for it in data[key]] for key in ("budgets", "rates")})


def remarks(outcome: Outcome) -> list[str]:
    """What pinfold has to say of a run, each thing once."""
    said = [outcome.reason, *(violation.reason for violation in outcome.violations), *outcome.hints]
    return [f"pinfold: {remark}" for remark in dict.fromkeys(said) if remark]
