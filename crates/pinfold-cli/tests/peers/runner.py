"""Anthropic's tool runner, which uses a thread: `runner.py BASE_URL < tools.json` prints the tools that it has run."""

import json
import sys

import anthropic

ran = []


def runnable(tool):
    def run(**_):
        ran.append(tool["name"])
        return "done"

    return anthropic.beta_tool(run, **tool) if "input_schema" in tool else tool


client = anthropic.Anthropic(base_url=sys.argv[1], api_key="dummy-key", max_retries=0)
tools, messages = [runnable(tool) for tool in json.load(sys.stdin)], [{"role": "user", "content": "go"}]
client.beta.messages.tool_runner(model="scripted", max_tokens=100, tools=tools, messages=messages).until_done()
print(json.dumps(ran))
