"""A user's project: a sandbox, and an agent whose request says how to behave. It is also a command and a server."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

from opentelemetry import propagate, trace

from spangate import instrument
from spangate.evals import Trial


class Till:
    def __init__(self, state):
        self.payments, self.customers = state.get("payments", []), [{"name": "ana"}]

    def pay(self, cents):
        self.payments.append({"cents": cents})
        return {"paid": cents}

    def total(self):
        return sum(payment["cents"] for payment in self.payments)

    def wipe(self):
        self.customers.clear()

    def snapshot(self):
        return {"payments": self.payments, "customers": self.customers}


_SHARED = Till({})


def shared(state):
    return _SHARED


class Edited(Till):
    """Its one row is on the class, so every sandbox has the same."""

    row: ClassVar = {"cents": 0}

    def pay(self, cents):
        self.row["cents"] = cents

    def snapshot(self):
        return {"payments": [self.row]}


def wait_for(condition):
    while not condition():
        time.sleep(0.01)


def agent(trial):
    habits = trial.request.split()
    tools = {name: tool if "untraced" in habits else instrument.tool(tool) for name, tool in trial.tools.items()}
    with Path("started").open("a") as log:
        print(trial.run_id, file=log)
    if "meets" in habits:
        wait_for(lambda: len(Path("started").read_text().split()) >= 3)
    if "looks" in habits:
        instrument.tool(trial.tools["total"])()
    if "wipes" in habits and not Path("go").exists():
        tools["wipe"]()
    if "own-run" in habits:
        with instrument.run("mine", release="other"):
            tools["pay"](cents=5)
    if "threads" in habits:
        thread = threading.Thread(target=tools["pay"], kwargs={"cents": 5})
        thread.start()
        thread.join()
    for _ in range(habits.count("pays")):
        try:
            tools["pay"](cents=5)
        except TimeoutError:
            continue
    if "waits" in habits:
        trace.get_tracer_provider().force_flush()
        Path("waiting").touch()
        wait_for(Path("go").exists)
    if "hangs" in habits:
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"], stdout=subprocess.DEVNULL)
        Path("child").write_text(str(child.pid))
        child.wait()
    if "raises" in habits:
        raise RuntimeError("no [bold]luck\x1b[2J")
    if "dies" in habits:
        os._exit(7)
    if "prints" in habits:
        print("chatter")
    return None if "mute" in habits else "Sorry." if "apologises" in habits else "Paid."


async def asynchronous(trial):
    return await asyncio.to_thread(agent, trial)


def answer(document, carrier):
    with trace.get_tracer(__name__).start_as_current_span("handle", propagate.extract(carrier)):
        return agent(Trial(document))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        document = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            if "stalls" in document["request"]:
                wait_for(Path("go").exists)
            status, body = 200, {"answer": answer(document, dict(self.headers))}
        except RuntimeError:
            status, body = 500, {}
        trace.get_tracer_provider().force_flush()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"<html>" if "garbles" in document["request"] else json.dumps(body).encode())


def main(port=None):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    else:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    if port:
        with ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) as server:
            Path("listening").touch()
            server.serve_forever()
    document = json.load(sys.stdin)
    carrier = {} if "contextless" in document["request"] else {"traceparent": os.environ["TRACEPARENT"]}
    print(answer(document, carrier) or "")


if __name__ == "__main__":
    main(*sys.argv[1:])
