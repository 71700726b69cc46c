"""Run it in examples/shop, with `pinfold[agent-framework]` and `agent-framework-openai`."""

import asyncio
from pathlib import Path

import scripted_model
from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient
from pinfold import Guard
from pinfold.agent_framework import PinfoldMiddleware

guard = Guard("pinfold.toml")


@guard.tool(allow_filesystem="read-only", max_memory="256MiB")
def read_file(path: str) -> str:
    """Read a local file."""
    return Path(path).read_text()


model = OpenAIChatCompletionClient(model="scripted", base_url=scripted_model.reader(), api_key="none")
agent = Agent(client=model, tools=[read_file], middleware=[PinfoldMiddleware(guard)])


async def main() -> None:
    print((await agent.run("What do we sell, and to whom?")).text)


asyncio.run(main())
