"""Real agents of each framework. Only the model is scripted."""

import asyncio
import functools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import OPEN, PEERS, README, ROOT, Sleeper, eventually, guarding, output
from scripted_model import serve

TOKEN = "ghp_" + "a1B2" * 9


def autogen_model(url):
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    return OpenAIChatCompletionClient(model="gpt-4o-2024-08-06", base_url=url, api_key="none")


async def autogen(guard, tool, url):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core import CancellationToken
    from autogen_core.tools import FunctionTool, StaticWorkbench

    from pinfold.autogen import PinfoldWorkbench

    workbench = PinfoldWorkbench(guard, StaticWorkbench([FunctionTool(tool, tool.__doc__)]))
    agent = AssistantAgent("a", autogen_model(url), workbench=workbench, max_tool_iterations=9)
    # Its tools run in tasks of their own, which only the token cancels.
    token = CancellationToken()
    try:
        return (await agent.run(task="go", cancellation_token=token)).messages[-1].to_text()
    finally:
        token.cancel()


async def agent_framework(guard, tool, url):
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatCompletionClient

    from pinfold.agent_framework import PinfoldMiddleware

    client = OpenAIChatCompletionClient(model="m", base_url=url, api_key="none")
    return (await Agent(client=client, tools=[tool], middleware=[PinfoldMiddleware(guard)]).run("go")).text


async def langchain(guard, tool, url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from pinfold.langchain import PinfoldMiddleware

    agent = create_agent(
        ChatOpenAI(model="m", base_url=url, api_key="none"), [tool], middleware=[PinfoldMiddleware(guard)]
    )
    return (await agent.ainvoke({"messages": "go"}))["messages"][-1].text


async def langgraph(guard, tool, url):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    from pinfold.langchain import PinfoldMiddleware

    model, graph = ChatOpenAI(model="m", base_url=url, api_key="none").bind_tools([tool]), StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([tool], wrap_tool_call=PinfoldMiddleware(guard).wrap_tool_call))
    graph.set_entry_point("model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile().invoke({"messages": "go"})["messages"][-1].text


async def openai_agents(guard, tool, url):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
    from openai import AsyncOpenAI

    from pinfold.openai_agents import guard_tools

    model = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key="none"))
    agent = Agent(name="a", model=model, tools=guard_tools(guard, [function_tool(tool)]))
    return (await Runner.run(agent, "go", run_config=RunConfig(tracing_disabled=True))).final_output


@pytest.mark.parametrize("is_decorated", [False, True])
@pytest.mark.parametrize("framework", [autogen, agent_framework, langchain, langgraph, openai_agents])
def test_a_denial_goes_back_to_the_model_and_the_loop_goes_on(framework, is_decorated):
    def show(path: str) -> str:
        """Read a local file."""
        return Path(path).read_text()

    def told(policy):
        guard = guarding(policy + "limits.max_calls = 9", session=str(len(policy)))
        url = serve(("show", {"path": "db/schema/users.sql"}), ("show", {"path": "notes.txt"}))
        heard = asyncio.run(framework(guard, guard.tool(show) if is_decorated else show, url))
        return heard, guard.status().budgets[0].used

    Path("notes.txt").write_text(f"plain {TOKEN}")
    heard, calls = told(README)
    assert "file.read:db/schema/users.sql is denied by `file:db/schema`" in heard
    assert "plain" in heard and TOKEN not in heard and "SECRET" not in heard and calls == 1
    heard, calls = told(OPEN)
    assert "SECRET" in heard and calls == 2


FRAMEWORKS = pytest.mark.parametrize("framework", [autogen, agent_framework, langchain, openai_agents])


@FRAMEWORKS
def test_a_decorated_tool_is_held_to_the_name_and_the_guard_that_it_is_called_under(framework):
    def add(a: int) -> str:
        """Add one to a number."""
        return f"got {a + 1}"

    def told(guard, tool, name="add"):
        @functools.wraps(tool)
        def logged(*args, **kwargs):
            return tool(*args, **kwargs)

        logged.__name__ = name
        return asyncio.run(framework(guard, logged, serve((name, {"a": 1}))))

    asked = []
    guard = guarding(OPEN + "deny = ['tool:wipe']\nask = ['tool:add']", approve=lambda it: not asked.append(it))
    assert "got 2" in told(guard, guard.tool(add)) and len(asked) == 1
    assert "`tool:wipe`" in told(guard, guard.tool(add), "wipe")
    assert "`tool:add`" in told(guarding(OPEN + "deny = ['tool:add']"), guard.tool(add))

    guard = guarding(OPEN)
    assert "got 2" in told(guard, add)
    guard.define([{"name": "add", "inputSchema": {}, "_meta": {"pinfold": {"requires_approval": True}}}])
    assert "requires_approval" in told(guard, add)


@FRAMEWORKS
def test_a_decorated_tool_may_take_its_frameworks_context(framework):
    from agent_framework import FunctionInvocationContext
    from agents.tool_context import ToolContext
    from autogen_core import CancellationToken
    from langchain.tools import ToolRuntime

    def with_token(a: int, cancellation_token: CancellationToken) -> str:
        return f"got {a} {cancellation_token.is_cancelled()}"

    def with_context(a: int, context: FunctionInvocationContext) -> str:
        return f"got {a} {context.metadata is None}"

    def with_runtime(a: int, runtime: ToolRuntime) -> str:
        return f"got {a} {runtime.tool_call_id != 'call0'}"

    def with_wrapper(context: ToolContext[None], a: int) -> str:
        return f"got {a} {context.tool_name != 'add'}"

    tool = {autogen: with_token, agent_framework: with_context, langchain: with_runtime}.get(framework, with_wrapper)
    guard, tool.__doc__ = guarding(OPEN), "Add numbers."
    assert "got 1 False" in asyncio.run(framework(guard, guard.tool(name="add")(tool), serve(("add", {"a": 1}))))


@FRAMEWORKS
def test_cancelling_an_agent_ends_a_plain_functions_sandbox(framework):
    guard, sleeper = guarding(OPEN), Sleeper()

    @guard.tool
    def wait() -> None:
        """Wait."""
        subprocess.run(sleeper.command, check=True)

    async def main():
        task = asyncio.create_task(framework(guard, wait, serve(("wait", {}))))
        await asyncio.to_thread(eventually, sleeper.runs)
        task.cancel()
        await asyncio.to_thread(eventually, lambda: not sleeper.runs())

    asyncio.run(main())


def coded(guard, *blocks):
    """What a `CodeExecutorAgent` gets of the code that its model writes."""
    from autogen_agentchat.agents import CodeExecutorAgent

    from pinfold.autogen import PinfoldCodeExecutor

    model = autogen_model(serve("".join(f"```{language}\n{code}\n```\n" for language, code in blocks), "done"))
    agent = CodeExecutorAgent("a", PinfoldCodeExecutor(guard), model_client=model)

    async def results():
        return [it.result async for it in agent.run_stream(task="go") if hasattr(it, "result")]

    return asyncio.run(results())[0]


@pytest.mark.filterwarnings("ignore:No approval function")
class TestCodeExecutor:
    def test_code_is_stopped_by_the_memory_limit_and_the_network_rule(self, executor, port):
        hog = "import time; held = b'x' * (150 << 20); time.sleep(1); print('ran')"
        dial = f"import socket; socket.create_connection(('127.0.0.1', {port})); print('ran')"
        hidden = f"exec({dial[::-1]!r}[::-1])"
        guard = guarding(OPEN + executor + "[tools.code_executor]\nmax_memory = '96MiB'\nallow_network = false")
        for code, exit_code, cause in [
            (hog, 137, "max_memory"),
            (dial, 1, "allow_network"),
            (hidden, 1, "allow_network"),
        ]:
            result = coded(guard, ("python", code), ("python", "print('next')"))
            assert result.exit_code == exit_code and cause in result.output and "next" not in result.output
        assert coded(guarding(OPEN + executor), *[("python", it) for it in (hog, dial, hidden)]).output == "ran\n" * 3

    @pytest.mark.parametrize("is_the_systems", [False, True])
    def test_a_session_keeps_what_pip_has_installed(self, is_the_systems, monkeypatch):
        if is_the_systems:
            monkeypatch.setenv("PATH", "/usr/bin:/bin")
        (wheel,) = (PEERS / "wheels").glob("typing_inspection*")
        shutil.copy(wheel, ".")
        install = ("sh", f"pip install --quiet --no-deps --no-index {wheel.name}")
        use = ("python", "import os, typing_inspection as it; print(it.__file__.startswith(os.environ['HOME']))")
        policy = "allow = ['file:.', 'exec']\nsandbox.home = 'session'"
        installed = coded(guarding(policy), install)
        assert installed.exit_code == 0, installed.output
        assert coded(guarding(policy), use).output == "True\n"
        assert coded(guarding(policy, session="other"), use).output != "True\n"

    def test_its_token_cancels_it(self):
        from autogen_core import CancellationToken
        from autogen_core.code_executor import CodeBlock

        from pinfold.autogen import PinfoldCodeExecutor

        sleeper, token, executor = Sleeper(), CancellationToken(), PinfoldCodeExecutor(guarding(OPEN))

        async def main():
            task = asyncio.create_task(
                executor.execute_code_blocks([CodeBlock(" ".join(sleeper.command), "bash")], token)
            )
            await asyncio.to_thread(eventually, sleeper.runs)
            token.cancel()
            await asyncio.wait([task])
            assert task.cancelled() and not sleeper.runs()

        asyncio.run(main())


@pytest.mark.parametrize("example", [*sorted((ROOT / "examples/python").glob("with_*")), None], ids=str)
def test_an_example_runs(example):
    shutil.copytree(ROOT / "examples/shop", "shop")
    printed = output(*[sys.executable, example] if example else [ROOT / "target/debug/examples/guard"], cwd="shop")
    assert "tea,3" in printed and "is denied by `file:db/schema`" in printed and "CREATE TABLE" not in printed
