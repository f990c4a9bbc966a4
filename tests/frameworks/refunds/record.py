"""Record the Java and JavaScript refund agents of this folder into `../recordings/`, so that tests need only Python.

    python -m tests.frameworks.refunds.record BUILD_FOLDER [AGENT ...]

It needs Maven, Java 17 and Node 22 on the PATH. One server on loopback is both the model and the receiver of spans.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.frameworks.record_approvals import recording
from tests.support.spans import merged, to_json

HERE = Path(__file__).parent
ANSWER = "Your refund has been issued."
# What the model says beside its first tool call, which is no answer.
PREAMBLE = "Let me look that up."
# One call a turn. The first `get_policy` fails.
CALLS = [
    ("lookup_order", {"order_id": "A-1001"}),
    ("get_policy", {"topic": "refunds"}),
    ("get_policy", {"topic": "refunds"}),
    ("issue_refund", {"order_id": "A-1001", "amount": 49.5}),
]
USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 20,
    "total_tokens": 120,
    "prompt_tokens_details": {"cached_tokens": 30},
    "completion_tokens_details": {"reasoning_tokens": 5},
}

_MAVEN = "mvn -B -q -Dquarkus.analytics.disabled=true package"
_NPM = "npm install --ignore-scripts --no-audit --no-fund"
# For each build: its source folders, copied one over the other, and the command that builds it.
BUILDS = {
    "spring_ai_1": ("spring_ai", f"{_MAVEN} -Pv1"),
    "spring_ai_2": ("spring_ai", f"{_MAVEN} -Pv2"),
    "quarkus": ("quarkus", _MAVEN),
    "langchain4j": ("langchain4j", _MAVEN),
    "node": ("node", _NPM),
    "mastra_1_10": ("node mastra_1_10", _NPM),
}
_JAVA = "java -XX:TieredStopAtLevel=1 -jar"
_SPRING = f"{_JAVA} target/agent.jar --spring.ai.openai.base-url=SERVER"
# For each agent: its build, and the command that runs it.
AGENTS = {
    "spring-ai-1": ("spring_ai_1", _SPRING),
    "spring-ai-1-stream": ("spring_ai_1", f"{_SPRING} --stream"),
    "spring-ai-1-propagated-stream": (
        "spring_ai_1",
        f"{_SPRING} --stream --spring.reactor.context-propagation=auto"
        " --spring.ai.openai.chat.options.stream-usage=true",
    ),
    "spring-ai-2": ("spring_ai_2", f"{_SPRING}/v1"),
    "spring-ai-2-stream": ("spring_ai_2", f"{_SPRING}/v1 --stream"),
    "quarkus-langchain4j": ("quarkus", f"{_JAVA} target/quarkus-app/quarkus-run.jar"),
    "langchain4j-openinference": ("langchain4j", f"{_JAVA} target/agent.jar openinference"),
    "langchain4j-model-listener": ("langchain4j", f"{_JAVA} target/agent.jar model-listener"),
    "langchain4j-observation": ("langchain4j", f"{_JAVA} target/agent.jar observation"),
    "mastra": ("node", "node with_mastra.js generate"),
    "mastra-stream": ("node", "node with_mastra.js stream"),
    "mastra-1.10": ("mastra_1_10", "node with_mastra.js generate"),
    "vercel-ai-7": ("node", "node with_vercel_ai.js generate"),
    "vercel-ai-7-stream": ("node", "node with_vercel_ai.js stream"),
    "vercel-ai-7-legacy": ("node", "node with_vercel_ai.js generate legacy"),
}
_MACHINE_ATTRIBUTES = ("host.", "process.", "os.")


def completion(request):
    """The scripted reply to a Chat Completions request."""
    turn = sum(message["role"] == "tool" for message in request["messages"])
    message, reason = {"role": "assistant", "content": ANSWER}, "stop"
    if turn < len(CALLS):
        name, arguments = CALLS[turn]
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": f"call_{turn}", "type": "function", "function": function}
        message, reason = message | {"content": None if turn else PREAMBLE, "tool_calls": [call]}, "tool_calls"
    choice = {"index": 0, "finish_reason": reason, "message": message}
    return {"id": f"chatcmpl-{turn}", "created": 1, "model": request["model"], "choices": [choice], "usage": USAGE}


def as_events(reply):
    """As OpenAI streams it: the message, then the reason for stopping, then the usage."""
    (choice,) = reply["choices"]
    head = {key: reply[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    chunks = [
        {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        {"choices": [], "usage": reply["usage"]},
    ]
    return "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


class Server(BaseHTTPRequestHandler):
    def do_POST(self):
        body, reply, kind = self.body(), "", "application/x-protobuf"
        if self.path == "/v1/traces":
            self.server.received.append(ExportTraceServiceRequest.FromString(body))
        elif self.path == "/v1/chat/completions":
            request = json.loads(body)
            reply, kind = json.dumps(completion(request)), "application/json"
            if request.get("stream"):
                reply, kind = as_events(completion(request)), "text/event-stream"
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())

    def body(self):
        if "content-length" in self.headers:
            return self.rfile.read(int(self.headers["content-length"]))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, *_):
        pass


def build(name, folder):
    sources, command = BUILDS[name]
    for source in sources.split():
        shutil.copytree(HERE / source, folder, dirs_exist_ok=True)
    subprocess.run(command.split(), cwd=folder, check=True)


def record(command, folder, content):
    """The agent's spans as one line of OTLP JSON, with nothing in it that names this machine."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        environment = {"PATH": os.environ["PATH"], "SERVER": address, "CONTENT": json.dumps(content)}
        environment |= {"DO_NOT_TRACK": "1", "MASTRA_TELEMETRY_DISABLED": "1"}
        subprocess.run(command.replace("SERVER", address).split(), env=environment, cwd=folder, check=True, timeout=300)
        server.shutdown()
    request = to_json(merged(server.received))
    for resource in (each["resource"] for each in request["resourceSpans"]):
        resource["attributes"] = [a for a in resource["attributes"] if not a["key"].startswith(_MACHINE_ATTRIBUTES)]
    return json.dumps(request, separators=(",", ":")).replace(str(folder), "/app") + "\n"


def main(builds, agents):
    """Each agent is recorded with content. One that does not stream is also recorded without."""
    for name in dict.fromkeys(AGENTS[agent][0] for agent in agents):
        build(name, builds / name)
    for agent in agents:
        name, command = AGENTS[agent]
        for content in (True,) if agent.endswith("-stream") else (True, False):
            text = record(command, builds / name, content)
            recording(agent if content else f"{agent}-no-content").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:] or list(AGENTS))
