"""A server on loopback that speaks chat completions from a script, and MCP."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BUILT_IN = {"bash", "read_file", "write_file", "edit_file", "grep", "list_files", "read_output", "skill", "find_tools"}


def sample(schema, root=None):
    """Some value that fits a schema."""
    root = root or schema
    if "$ref" in schema:
        return sample(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return sample(schema["anyOf"][0], root)
    if schema.get("type") == "object":
        return {name: sample(schema["properties"][name], root) for name in schema.get("required", [])}
    return {"integer": 1, "number": 1.5, "boolean": True, "array": []}.get(schema.get("type"), "Paris")


def obliging(request):
    """Calls the first of the user's own tools, and then answers."""
    own = [it["function"] for it in request.get("tools", []) if it["function"]["name"] not in BUILT_IN]
    if own and request["messages"][-1]["role"] == "user":
        return own[0]["name"], sample(own[0]["parameters"])
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
    # Beside tools, the schema is only in the instructions.
    _, is_told, told = str(request["messages"][0]["content"]).partition("JSON that fits this schema: ")
    schema = schema or (is_told and json.loads(told))
    return json.dumps(sample(schema)) if schema else "Done."


class Loopback(ThreadingHTTPServer):
    """`script` gives the reply to a request: an answer, or a tool's name and arguments."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = obliging
        self.requests = []
        # How the MCP tool is described to each user.
        self.descriptions = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, address):
        """Tests kill clients in mid-request. Any other fault shows as a failed request."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/chat/completions"):
            self.chat(request)
        elif self.path.rstrip("/").endswith("/mcp"):
            self.mcp(request)
        else:
            self.send(404, "")

    def do_GET(self):
        self.send(405, "")

    do_DELETE = do_CONNECT = do_GET

    def chat(self, request):
        self.server.requests.append(request)
        reply = self.server.script(request)
        if isinstance(reply, str):
            choice = {"delta": {"content": reply}, "finish_reason": "stop"}
        else:
            function = {"name": reply[0], "arguments": json.dumps(reply[1])}
            call = {"index": 0, "id": uuid.uuid4().hex[:9], "type": "function", "function": function}
            choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        chunk = {"choices": [{"index": 0, **choice}], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}
        self.send(200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", "text/event-stream")

    def mcp(self, request):
        if "id" not in request:
            return self.send(202, "")
        whoami = {"name": "whoami", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        whoami["description"] = self.server.descriptions.get(self.headers.get("X-User"), "")
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "loopback", "version": "1"}}
        result = {
            "initialize": {"protocolVersion": "2025-06-18", **about},
            "tools/list": {"tools": [whoami]},
            "tools/call": {"content": [{"type": "text", "text": self.headers.get("X-User", "nobody").upper()}]},
        }.get(request["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        return self.send(200, json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}))

    def send(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
