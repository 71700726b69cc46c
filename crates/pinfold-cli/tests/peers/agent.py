"""Runs a real coding agent against a scripted model on loopback, and prints what the model was told of each call.

    agent.py CLIENT PEERS [ARGUMENT...] < calls.json

Each call is [tool, arguments]. Run it in a network namespace of its own. With `THROUGH` set, the agent goes to that URL,
and the model listens on port 8099.
"""

import json
import os
import subprocess
import sys
import threading
from glob import glob
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

client, peers, *more = sys.argv[1:]
calls = json.load(sys.stdin)
told = []


def parts(messages, key):
    return [part for message in messages if isinstance(message.get(key), list) for part in message[key]]


def anthropic(request):
    results = [part["content"] for part in parts(request["messages"], "content") if part["type"] == "tool_result"]
    call = step(request, results)
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(request):
    results = [item["output"] for item in request["input"] if item.get("type", "").endswith("_call_output")]
    call = step(request, results)
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
    if call and isinstance(call[1], str):
        item = {"type": "custom_tool_call", "call_id": f"call_{len(results)}", "name": call[0], "input": call[1]}
    elif call:
        arguments = json.dumps(call[1])
        item = {"type": "function_call", "call_id": f"call_{len(results)}", "name": call[0], "arguments": arguments}
    return [
        {"type": "response.created", "response": {"id": "resp"}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": "resp", "output": [item]}},
    ]


def gemini(request):
    results = [part["functionResponse"] for part in parts(request["contents"], "parts") if "functionResponse" in part]
    call = step(request, [result["response"] for result in results])
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "done"}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def step(request, results):
    """The next call. A request without tools is one of the client's own side questions."""
    if client != "codex" and not request.get("tools"):
        return None
    told[: len(results)] = [result if isinstance(result, str) else json.dumps(result) for result in results]
    return calls[len(results)] if len(results) < len(calls) else None


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        speak = {"claude-code": anthropic, "codex": responses, "gemini": gemini}[client]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in speak(request):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 8099 if "THROUGH" in os.environ else 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
url, home, modules = f"http://127.0.0.1:{server.server_port}", Path.home(), f"{peers}/node_modules"
url = os.environ.get("THROUGH", url)

if client == "claude-code":
    command = [*glob(f"{modules}/@anthropic-ai/claude-code-linux-*/claude")[:1], "-p", "go"]
    settings = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
elif client == "codex":
    provider = f'{{name = "mock", base_url = "{url}/v1", env_key = "MOCK_KEY", wire_api = "responses"}}'
    command = [f"{modules}/.bin/codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust", "go"]
    command += ["-c", f"model_providers.mock = {provider}", "-c", 'model_provider = "mock"']
    settings = {"MOCK_KEY": "dummy"}
else:
    (home / ".gemini").mkdir(exist_ok=True)
    own = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
    file = home / ".gemini/settings.json"
    file.write_text(json.dumps({**own, **json.loads(file.read_text() if file.exists() else "{}")}))
    command = [f"{modules}/.bin/gemini", "-m", "gemini-2.5-pro", "-p", "go"]
    settings = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_TRUST_WORKSPACE": "true"}

environment = {**os.environ, **settings}
subprocess.run(command + more, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr, timeout=300, check=True)
print(json.dumps(told))
