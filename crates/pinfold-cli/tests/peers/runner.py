"""Anthropic's tool runner, which uses a thread: `runner.py BASE_URL [whole|streamed] < tools.json` prints the tools that
it has run. With a way, it asks for structured output, and also prints why the last message has stopped.
"""

import json
import sys

import anthropic
import pydantic

ran = []


class Answer(pydantic.BaseModel):
    answer: str


def runnable(tool):
    def run(**_):
        ran.append(tool["name"])
        return "done"

    return anthropic.beta_tool(run, **tool) if "input_schema" in tool else tool


client = anthropic.Anthropic(base_url=sys.argv[1], api_key="dummy-key", max_retries=0)
tools, messages = [runnable(tool) for tool in json.load(sys.stdin)], [{"role": "user", "content": "go"}]
way = {"output_format": Answer, "stream": sys.argv[2] == "streamed"} if sys.argv[2:] else {}
runner = client.beta.messages.tool_runner(model="scripted", max_tokens=100, tools=tools, messages=messages, **way)
last = runner.until_done()
print(json.dumps([ran, last.stop_reason, last.stop_details.explanation] if way else ran))
