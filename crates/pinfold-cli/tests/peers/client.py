"""The official Python client: `client.py legacy|auto COMMAND... < steps.json` prints what came of each step.

A step is ["list"], ["read", uri], ["prompt", name] or ["call", tool, arguments]. It says yes to every form.
In place of a command it takes a URL.
"""

import json
import os
import sys

import anyio
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ElicitResult

mode, program, *arguments = sys.argv[1:]


async def elicit(_, params):
    print(f"asked: {params.message}", file=sys.stderr)
    fields = params.requested_schema["properties"]
    content = {key: value for key, value in {"approve": True, "name": "tester"}.items() if key in fields}
    return ElicitResult(action="accept", content=content)


async def main():
    server, results = StdioServerParameters(command=program, args=arguments, env=dict(os.environ)), []
    async with Client(program if program.startswith("http:") else server, mode=mode, elicitation_callback=elicit) as client:
        print(f"revision: {client.protocol_version}", file=sys.stderr)
        actions = {
            "list": client.list_tools,
            "read": client.read_resource,
            "prompt": client.get_prompt,
            "call": client.call_tool,
        }
        for action, *given in json.load(sys.stdin):
            try:
                results.append((await actions[action](*given)).model_dump(mode="json", by_alias=True))
            except MCPError as error:
                results.append({"isError": True, "error": str(error)})
    print(json.dumps(results))


anyio.run(main)
