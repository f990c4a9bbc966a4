"""A user's MCP server with no SDK, so that it starts at once, and the function that reads its state."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

PAID = {"type": "object", "properties": {"paid": {"type": "integer"}, "memo": {"type": "string"}}, "required": ["paid"]}
CENTS = {"type": "object", "properties": {"cents": {"type": "integer"}, "currency": {"default": "EUR"}}}
PICTURE = {
    "content": [{"type": "text", "text": "A receipt"}, {"type": "image", "data": "AA==", "mimeType": "image/png"}]
}
TOOLS = [
    {
        "name": "pay",
        "description": "Pay once.",
        "inputSchema": CENTS,
        "outputSchema": PAID | {"additionalProperties": False},
        "annotations": {"destructiveHint": True},
    },
    *({"name": name, "inputSchema": {"type": "object"}} for name in ("total", "draw", "refuse", "hang", "die")),
]


def snapshot(folder):
    return {"payments": json.loads((folder / "state.json").read_text()).get("payments", [])}


def shared_snapshot():
    return snapshot(Path.cwd())


def setup(folder, state):
    Path("state.json").write_text(json.dumps(state))


def call(name, arguments):
    folder = Path(os.environ["SANDBOX_DIR"])
    payments = snapshot(folder)["payments"]
    if name == "pay":
        (folder / "state.json").write_text(json.dumps({"payments": [*payments, arguments]}))
        paid = {"paid": arguments["cents"], "memo": "ok"}
        return {"content": [{"type": "text", "text": json.dumps(paid)}], "structuredContent": paid}
    if name == "hang":
        child = subprocess.Popen(["sleep", "120"])
        Path("pids").write_text(f"{os.getpid()} {child.pid}")
        time.sleep(120)
    if name == "die":
        sys.exit("out of paper")
    if name == "refuse":
        return {"content": [{"type": "text", "text": "The till is locked"}], "isError": True}
    total = json.dumps({"total": sum(payment["cents"] for payment in payments)})
    return PICTURE if name == "draw" else {"content": [{"type": "text", "text": total}]}


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}, "resources": {}},
            "serverInfo": {"name": "till", "version": "1"},
            "instructions": "Count twice.",
        }
    if method == "tools/list":
        return {"tools": TOOLS[1:]} if params.get("cursor") else {"tools": TOOLS[:1], "nextCursor": "more"}
    if method == "resources/read":
        return {"contents": [{"uri": params["uri"], "text": "Open at nine"}]}
    return call(params["name"], params["arguments"])


if __name__ == "__main__":
    print("starting", flush=True)
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
