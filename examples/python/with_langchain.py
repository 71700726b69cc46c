"""Run it in examples/shop, with `pinfold[langchain]` and `langchain-openai`."""

from pathlib import Path

import scripted_model
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pinfold import Guard
from pinfold.langchain import PinfoldMiddleware
from pydantic import SecretStr

guard = Guard("pinfold.toml")


@guard.tool(allow_filesystem="read-only", max_memory="256MiB")
def read_file(path: str) -> str:
    """Read a local file."""
    return Path(path).read_text()


model = ChatOpenAI(model="scripted", base_url=scripted_model.reader(), api_key=SecretStr("none"))
agent = create_agent(model, tools=[read_file], middleware=[PinfoldMiddleware(guard)])
print(agent.invoke({"messages": [{"role": "user", "content": "What do we sell, and to whom?"}]})["messages"][-1].text)
