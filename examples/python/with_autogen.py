"""Run it in examples/shop, with `pinfold[autogen]`, `autogen-agentchat` and `autogen-ext[openai]`."""

import asyncio
from pathlib import Path

import scripted_model
from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
from autogen_core.tools import FunctionTool, StaticWorkbench
from autogen_ext.models.openai import OpenAIChatCompletionClient
from pinfold import Guard
from pinfold.autogen import PinfoldCodeExecutor, PinfoldWorkbench

guard = Guard("pinfold.toml")


@guard.tool(allow_filesystem="read-only", max_memory="256MiB")
def read_file(path: str) -> str:
    """Read a local file."""
    return Path(path).read_text()


async def main() -> None:
    model = OpenAIChatCompletionClient(model="gpt-4o-2024-08-06", base_url=scripted_model.reader(), api_key="none")
    workbench = PinfoldWorkbench(guard, StaticWorkbench([FunctionTool(read_file, "Read a local file.")]))
    assistant = AssistantAgent("assistant", model, workbench=workbench, max_tool_iterations=5)
    print((await assistant.run(task="What do we sell, and to whom?")).messages[-1].to_text())

    runner = CodeExecutorAgent("runner", PinfoldCodeExecutor(guard))
    print((await runner.run(task="```python\nprint(6 * 7)\n```")).messages[-1].to_text())


asyncio.run(main())
