"""Stands in for a model, so that the examples need no key. For a real one, give the client its URL and key instead."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Reply = str | tuple[str, dict[str, Any]]


def serve(*replies: Reply) -> str:
    """The base URL of a Chat Completions server that gives these texts and calls, and then repeats each tool result."""
    pending = list(replies)

    def message(history: list[dict[str, Any]]) -> dict[str, Any]:
        reply = pending.pop(0) if pending else "\n".join(str(it["content"]) for it in history if it["role"] == "tool")
        if isinstance(reply, str):
            return {"content": reply}
        function = {"name": reply[0], "arguments": json.dumps(reply[1])}
        return {
            "content": None,
            "tool_calls": [{"id": f"call{len(pending)}", "type": "function", "function": function}],
        }

    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            said = {"role": "assistant", **message(request["messages"])}
            choice = {"index": 0, "message": said, "finish_reason": "tool_calls" if "tool_calls" in said else "stop"}
            usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
            about = {"id": f"reply{len(request['messages'])}", "object": "chat.completion", "created": 0}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps({**about, "model": request["model"], "choices": [choice], "usage": usage}).encode()
            )

        def log_message(self, format: str, *args: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def reader() -> str:
    """One that reads an open file, and then a denied one."""
    return serve(("read_file", {"path": "src/prices.csv"}), ("read_file", {"path": "db/schema/customers.sql"}))
