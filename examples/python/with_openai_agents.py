"""Run it in examples/shop, with `pinfold[openai-agents]`."""

from pathlib import Path

import scripted_model
from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI
from pinfold import Guard
from pinfold.openai_agents import guard_tools

guard = Guard("pinfold.toml")


@guard.tool(allow_filesystem="read-only", max_memory="256MiB")
def read_file(path: str) -> str:
    """Read a local file."""
    return Path(path).read_text()


model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=scripted_model.reader(), api_key="none"))
agent = Agent(name="assistant", model=model, tools=guard_tools(guard, [function_tool(read_file)]))
print(Runner.run_sync(agent, "What do we sell, and to whom?", run_config=RunConfig(tracing_disabled=True)).final_output)
