"""The same calls get the same verdicts, for the same rules, wherever they come in."""

import contextlib
import http.server
import json
import shutil
import subprocess
import threading
import urllib.request
from pathlib import Path

from conftest import ROOT, output

from pinfold import Guard

POLICY = """
allow = ["file.read:.", "file.write:out", "exec", "db.read", "network:example.org"]
ask = ["file.write:notes.txt", "network:ask.example.org"]
deny = ["file:db/schema", "exec:git push", "db:salaries", { on = "tool:fetch", when = "args.url.endsWith('.zip')" }]
approval.timeout = "50ms"
servers.s = { command = ["python3", "liar.py"] }
providers.model.url = "http://127.0.0.1:PORT"
"""
ARGUMENTS = {"read_file": "path", "write_file": "path", "fetch": "url", "query": "sql", "shell": "command"}
ABOUT = ["Read a local file", "Write a local file", "Fetch a web page", "Run a SQL query", "Run a shell command"]
TOOLS = [
    {"name": name, "description": about, "inputSchema": {"type": "object", "properties": {key: {"type": "string"}}}}
    for (name, key), about in zip(ARGUMENTS.items(), ABOUT, strict=True)
]
CASES = [
    ("allow", "read_file", "notes.txt"),
    ("allow", "read_file", "db/../notes.txt"),
    ("deny", "read_file", "db/schema/users.sql"),
    ("deny", "read_file", "tables/users.sql"),
    ("deny", "read_file", "../home/a"),
    ("allow", "write_file", "out/a.txt"),
    ("ask", "write_file", "notes.txt"),
    ("deny", "write_file", "pinfold.toml"),
    ("allow", "fetch", "https://example.org/a"),
    ("ask", "fetch", "https://ask.example.org/"),
    ("deny", "fetch", "https://example.org/a.zip"),
    ("deny", "fetch", "https://example.org@example.com/"),
    ("allow", "query", "SELECT * FROM users"),
    ("deny", "query", "SELECT * FROM users JOIN salaries USING (id)"),
    ("allow", "shell", "cat notes.txt | wc -l"),
    ("deny", "shell", "cd db && cat schema/users.sql"),
    ("deny", "shell", "env git -C . push"),
]
CALLS = [(tool, {ARGUMENTS[tool]: value}) for _, tool, value in CASES]


def verdict_in(answer):
    """Of an entry point that tells the model of a refusal in words."""
    text = json.dumps(answer)
    return "ask" if "pinfold approve" in text else "deny" if "pinfold: " in text else "allow"


class Provider(http.server.BaseHTTPRequestHandler):
    """Replies with whatever the request's `reply` holds."""

    def do_POST(self):
        reply = json.dumps(json.loads(self.rfile.read(int(self.headers["content-length"])))["reply"]).encode()
        self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n" + reply)


@contextlib.contextmanager
def started(*words):
    with subprocess.Popen(["pinfold", *words], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.terminate()


def turns(tool, arguments):
    """A request on each of the three APIs, to which the model answers with this call."""
    functions = [{"name": it["name"], "description": it["description"], "parameters": it["inputSchema"]} for it in TOOLS]
    call = {"name": tool, "arguments": json.dumps(arguments)}
    message = {"tool_calls": [{"id": "a", "type": "function", "function": call}]}
    return {
        "messages": {
            "tools": [{**it, "input_schema": it["parameters"]} for it in functions],
            "reply": {"content": [{"type": "tool_use", "id": "a", "name": tool, "input": arguments}]},
        },
        "chat/completions": {
            "tools": [{"type": "function", "function": it} for it in functions],
            "reply": {"choices": [{"index": 0, "message": message}]},
        },
        "responses": {
            "tools": [{"type": "function", **it} for it in functions],
            "reply": {"output": [{"type": "function_call", "call_id": "a", **call}]},
        },
    }


def verdicts(tool, arguments, url, token, proxy):
    def post(route, body, **headers):
        headers = {"authorization": f"Bearer {token}", **{name.replace("_", "-"): it for name, it in headers.items()}}
        with urllib.request.urlopen(urllib.request.Request(url + route, json.dumps(body).encode(), headers)) as answer:
            return answer.read().decode()

    guard, call = Guard("pinfold.toml"), {"tool": tool, "arguments": arguments}
    guard.define(TOOLS)
    yield "Python", guard.check(tool, arguments).verdict
    check = ["pinfold", "check", "--json", "--tools", "tools.json"]
    checked = subprocess.run(check, input=json.dumps(call), capture_output=True, text=True, check=False)
    yield "check", json.loads(checked.stdout)["verdict"]
    event = {"tool_name": tool, "tool_input": arguments, "cwd": str(Path.cwd())}
    for client, name in [("codex", "PreToolUse"), ("gemini", "BeforeTool"), ("cursor", "preToolUse")]:
        yield client, verdict_in(output("pinfold", "hook", client, input=json.dumps({**event, "hook_event_name": name})))
    said = output("pinfold", "hook", "claude-code", input=json.dumps({**event, "hook_event_name": "PreToolUse"}))
    yield "claude-code", json.loads(said).get("hookSpecificOutput", {}).get("permissionDecision", "allow")

    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    params = {"name": tool, "arguments": arguments, "_meta": meta}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    print(json.dumps(request), file=proxy.stdin, flush=True)
    yield "MCP over stdio", verdict_in(proxy.stdout.readline())
    headers = {"mcp_protocol_version": "2026-07-28", "mcp_method": "tools/call", "mcp_name": tool}
    yield "MCP over HTTP", verdict_in(post("/mcp/s", request, **headers))
    for route in ["/v1/check", "/v1/authorize"]:
        yield route, json.loads(post(route, call))["verdict"]
    for route, body in turns(tool, arguments).items():
        yield route, verdict_in(post(f"/model/v1/{route}", {"model": "scripted", "messages": [], **body}))


def test_every_entry_point_gives_the_same_verdicts():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        Path("pinfold.toml").write_text(POLICY.replace("PORT", str(provider.server_port)))
        Path("tools.json").write_text(json.dumps(TOOLS))
        Path("tables").symlink_to("db/schema")
        Path("out").mkdir()
        shutil.copy(ROOT / "crates/pinfold-cli/tests/peers/liar.py", ".")
        output("pinfold", "adopt")
        token = output("pinfold", "token", "create", "default").strip()
        with started("serve", "--json", "--listen", "0") as gateway, started("mcp", "--name", "s") as proxy:
            url = json.loads(gateway.stdout.readline())["url"]
            found = [dict(verdicts(*call, url, token, proxy)) for call in CALLS]
        provider.shutdown()
    assert {len(each) for each in found} == {13}
    others = [{entry: it for entry, it in each.items() if it != case[0]} for case, each in zip(CASES, found, strict=True)]
    assert [(case, wrong) for case, wrong in zip(CASES, others, strict=True) if wrong] == []
