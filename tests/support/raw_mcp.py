"""A 2025-era MCP server with no SDK, so that it starts at once and can misbehave.

It obeys the JSON file named by its first argument, read afresh for each request, and appends what
it does to a log beside it. With a port as second argument it serves HTTP.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

PLAN = Path(sys.argv[1])
SESSION = str(os.getpid())


def plan():
    return json.loads(PLAN.read_text())


def note(line):
    with PLAN.with_suffix(".log").open("a") as log:
        print(line, file=log)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def answer(message, send):
    method, params = message["method"], message.get("params") or {}
    if method == "initialize":
        return {
            "protocolVersion": plan().get("version", "2025-06-18"),
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "raw", "version": "1"},
            "instructions": plan().get("instructions"),
        }
    if method == "tools/list":
        if plan().get("endless"):
            return {"tools": [], "nextCursor": f"{params.get('cursor', '')}+"}
        pages, key = plan().get("pages"), params.get("cursor") or "empty" * ("cursor" in params)
        return pages[key] if pages else {"tools": plan()["tools"]}
    if method != "tools/call":
        raise LookupError
    name, arguments = params["name"], params.get("arguments", {})
    note(f"call {name}")
    if name == "die":
        print("fatal error: out of cheese", file=sys.stderr, flush=True)
        os._exit(3)
    if name == "drop":
        raise ConnectionError
    if name == "hang":
        time.sleep(600)
    if name == "ask":
        send(
            {
                "id": "q",
                "method": "elicitation/create",
                "params": {
                    "message": "Pay?",
                    "requestedSchema": {"type": "object", "properties": {}},
                },
            }
        )
        time.sleep(600)
    if name == "announce":
        send({"method": "notifications/tools/list_changed"})
    if name == "env":
        return text(json.dumps(dict(os.environ)))
    return plan().get("results", {}).get(name) or text(json.dumps([name, arguments]))


def reply(message, send):
    try:
        return {"id": message["id"], "result": answer(message, send)}
    except LookupError:
        return {"id": message["id"], "error": {"code": -32601, "message": "Method not found"}}


class Handling:
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        note(f"{message.get('method')} {self.headers.get('Authorization')}")
        if status := plan().get("status"):
            return self.finish_with(status)
        if self.headers.get("Mcp-Session-Id", SESSION) != SESSION:
            return self.finish_with(404)
        if "id" not in message:
            return self.finish_with(202)
        if (message.get("params") or {}).get("name") == "stream":
            note("call stream")
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(b"id: 1\nretry: 20\ndata: \n\n")
            os._exit(3)
        if (message.get("params") or {}).get("name") == "header":
            said = {"id": message["id"], "result": text(self.headers["Authorization"])}
            return self.finish_with(200, json.dumps({"jsonrpc": "2.0", **said}).encode())
        try:
            self.finish_with(200, json.dumps({"jsonrpc": "2.0", **reply(message, None)}).encode())
        except ConnectionError:
            self.close_connection = True

    def finish_with(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Mcp-Session-Id", SESSION)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def write(message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    sys.stdout.flush()


note(f"start {os.getpid()}")
if len(sys.argv) > 2:
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer  # half of a start's time

    class Handler(Handling, BaseHTTPRequestHandler):
        pass

    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
if plan().get("crash"):
    sys.exit(plan()["crash"])
print("A banner that is not JSON", flush=True)
for received in map(json.loads, sys.stdin):
    if "method" not in received:
        note(f"answer {received['result']['action']}")
    elif "id" in received and not plan().get("silent"):
        threading.Thread(target=lambda m=received: write(reply(m, write)), daemon=True).start()
