"""Decisions, accounts and callbacks."""

import asyncio
import decimal
import json
import pickle
from pathlib import Path

import pytest
from conftest import OPEN, README, guarding, output

from pinfold import ApprovalRequired, Denied, Guard, PolicyError

TOKEN = "ghp_" + "a1B2" * 9


def test_a_decision_has_its_grounds_and_is_the_commands_own():
    guard = guarding(README, agent="code_agent")
    arguments = {"path": "db/schema/users.sql"}
    denied = guard.check("read_file", arguments)
    assert (denied.verdict, denied.rule.text, denied.rule.line) == ("deny", "file:db/schema", 2)
    assert not denied and guard.check("read_file", {"path": "notes.txt"})
    assert not guard.check("read_file", {"path": Path("db/schema/users.sql")})
    assert not guard.can("network:example.com") and guard.can("file.read:notes.txt")
    call = json.dumps({"tool": "read_file", "arguments": arguments})
    printed = json.loads(output("sh", "-c", "pinfold check --json || true", input=call))
    assert (printed["reason"], tuple(printed["effects"])) == (denied.reason, denied.effects)


def test_bad_input_names_its_cause():
    with pytest.raises(PolicyError, match=r"(?s)dney.*deny"):
        guarding("dney = []")
    with pytest.raises(PolicyError, match="absent.toml"):
        Guard("absent.toml")
    guard = guarding(OPEN)
    with pytest.raises(ValueError, match="file.raed"):
        guard.can("file.raed:a")
    with pytest.raises(TypeError, match="list of words"):
        guard.run("ls -l")
    with pytest.raises(ValueError, match="cobol"):
        guard.run_code("", "cobol")
    with pytest.raises(PolicyError, match="adopt"):
        Guard().run(["true"])


def test_arguments_that_cannot_be_read_are_denied():
    guard, endless = guarding(OPEN), {}
    endless["again"] = endless
    assert "nest deeper than 128" in guard.check("add", endless).reason
    assert "can't be read" in guard.check("add", {"a": "\ud800"}).reason
    assert guard.check("add", {"a": 10**30, "b": {1, 2}, "c": b"\xff"})


def test_a_number_that_json_lacks_does_not_pass_a_condition():
    guard = guarding(OPEN + "deny = [{ on = 'tool:pay', when = 'args.amount > 100' }]")
    verdicts = [
        guard.check("pay", {"amount": it}).verdict for it in (decimal.Decimal(5), 10**30, float("inf"), float("nan"))
    ]
    assert verdicts == ["allow", "deny", "deny", "deny"]


def test_a_definition_is_used_and_its_limits_only_narrow():
    guard = guarding(README)
    schema = {"properties": {"x": {"type": "string", "description": "Path of the file to read"}}}
    tool = {"name": "t", "description": "Read a local file.", "inputSchema": schema}
    for allowed, readable in [(True, ["notes.txt"]), (False, [])]:
        guard.define([tool | {"_meta": {"pinfold": {"allow_filesystem": allowed}}}])
        assert [it for it in ("notes.txt", "db/schema/users.sql") if guard.check("t", {"x": it})] == readable


def test_calls_and_tokens_are_charged_and_results_are_redacted():
    guard = guarding(OPEN + "limits = { max_calls = 2, max_tokens = 100 }")
    authorization = guard.authorize("add", {"a": 1})
    assert TOKEN not in guard.record(authorization, f"it is {TOKEN}", tokens=30)
    with pytest.raises(ValueError, match="recorded already"):
        guard.record(authorization)
    guard.charge_tokens(5)
    assert {it.name: it.remaining for it in guard.status().budgets} == {"calls": 1, "tokens": 65}
    asyncio.run(guard.authorize_async("add"))
    with pytest.raises(Denied, match="max_calls = 2") as raised:
        guard.authorize("add")
    assert pickle.loads(pickle.dumps(raised.value)).decision == raised.value.decision
    assert "add" in output("pinfold", "log")


def test_a_call_waits_in_the_queue_until_it_is_approved():
    guard = guarding(OPEN + "ask = ['tool:pay']")
    with pytest.raises(ApprovalRequired) as raised:
        guard.authorize("pay", {"amount": 1})
    output("pinfold", "approve", raised.value.decision.approval)
    assert guard.authorize("pay", {"amount": 1}).decision


@pytest.mark.parametrize("callback_is_async", [False, True])
@pytest.mark.parametrize("call_is_async", [False, True])
def test_an_approver_is_asked_and_obeyed(callback_is_async, call_is_async):
    answers, asked = [True, False, None, "no", "always"], []

    def approve(request):
        asked.append((request.tool, request.arguments["amount"]))
        return answers.pop(0)

    async def approve_later(request):
        await asyncio.sleep(0)
        return approve(request)

    guard = guarding(OPEN + "ask = ['tool:pay']", approve=approve_later if callback_is_async else approve)

    def pay(amount):
        call = ("pay", {"amount": amount})
        return asyncio.run(guard.authorize_async(*call)) if call_is_async else guard.authorize(*call)

    pay(1)
    for amount, error in [(2, Denied), (3, ApprovalRequired), (4, TypeError)]:
        with pytest.raises(error) as raised:
            pay(amount)
        assert raised.type is error
    pay(5), pay(5), guard.authorize("add")
    assert asked == [("pay", amount) for amount in range(1, 6)]


def test_a_validator_refuses_by_its_answer_or_by_raising():
    async def limit(arguments):
        return arguments["amount"] < 10 or "that is too much"

    guard = guarding(OPEN, validators={"pay": limit, "run": lambda it: it["argv"] != ["false"]})
    assert guard.check("pay", {"amount": 1}) and guard.run(["true"]).exit_code == 0
    assert "that is too much" in guard.check("pay", {"amount": 10}).reason
    with pytest.raises(Denied, match="KeyError"):
        asyncio.run(guard.authorize_async("pay", {}))
    with pytest.raises(Denied, match="refuses its arguments"):
        guard.run(["false"])
    assert "KeyError" in output("pinfold", "log")
