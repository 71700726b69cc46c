"""The official model SDKs: `sdk.py BASE_URL < steps.json` prints what each step's reply came to.

A step is [api, streams, tools], with each tool as Anthropic writes it. Every reply goes through the SDK's own models.
"""

import json
import sys

import anthropic
import openai

base = sys.argv[1]
claude = anthropic.Anthropic(base_url=base, api_key="dummy-key", max_retries=0)
gpt = openai.OpenAI(base_url=f"{base}/v1", api_key="dummy-key", max_retries=0)
ask = [{"role": "user", "content": "go"}]


def final(manager, method):
    with manager as stream:
        for _ in stream:
            pass
        return getattr(stream, method)()


def messages(streams, tools):
    request = {"model": "scripted", "max_tokens": 100, "messages": ask, "tools": tools}
    reply = final(claude.messages.stream(**request), "get_final_message") if streams else claude.messages.create(**request)
    anthropic.types.Message.model_validate(reply.to_dict())
    calls = [[block.name, block.input] for block in reply.content if block.type == "tool_use"]
    return "".join(block.text for block in reply.content if block.type == "text"), calls, reply.stop_reason


def chat(streams, tools):
    tools = [{"type": "function", "function": function(tool)} for tool in tools]
    request, api = {"model": "scripted", "messages": ask, "tools": tools}, gpt.chat.completions
    reply = final(api.stream(**request), "get_final_completion") if streams else api.create(**request)
    [choice] = openai.types.chat.ChatCompletion.model_validate(reply.to_dict()).choices
    calls = [[call.function.name, json.loads(call.function.arguments)] for call in choice.message.tool_calls or []]
    return choice.message.content or "", calls, choice.finish_reason


def responses(streams, tools):
    request = {"model": "scripted", "input": ask, "tools": [{"type": "function", **function(tool)} for tool in tools]}
    reply = final(gpt.responses.stream(**request), "get_final_response") if streams else gpt.responses.create(**request)
    openai.types.responses.Response.model_validate(reply.to_dict())
    calls = [[item.name, json.loads(item.arguments)] for item in reply.output if item.type == "function_call"]
    return reply.output_text, calls, reply.status


def function(tool):
    return {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"], "strict": True}


results = []
for api, *step in json.load(sys.stdin):
    try:
        text, calls, stop = {"Anthropic": messages, "Chat": chat, "Responses": responses}[api](*step)
        results.append({"text": text, "calls": calls, "stop": stop})
    except (anthropic.APIStatusError, openai.APIStatusError) as error:
        results.append({"error": type(error).__name__, "text": error.message})
print(json.dumps(results))
