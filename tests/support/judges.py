"""A scripted OpenAI-compatible endpoint, and runs for a judge to read."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from spangate.judge import runner, stored_calibration
from spangate.judge.label_files import Label
from spangate.judge.settings import JudgeSettings
from spangate.scoring.selection import EVERYTHING
from tests.support.pipeline import contract
from tests.support.spans import Trace

JUDGE = {"version": 1, "rubric": "The answer is polite.", "model": "small"}
GATE = {"id": "tone", "metric": "judges.tone", "min": 0.8}


def with_judge(judge=None, **keys):
    return contract(**{"judges": {"tone": JUDGE | (judge or {})}, "gates": [GATE]} | keys)


def chat(run_id, answer="Thank you", release="v1", tools=("lookup",), attributes=None, **options):
    """Its content differs from that of any run with another id."""
    trace = Trace(run_id, release, attributes or {}, **options)
    for tool in tools:
        trace.tool(tool, {"order": f"order of {run_id}"}, "found")
    trace.model(answer, hears="Where is my order?")
    return trace


def verdict(passed=True, **fields):
    return json.dumps({"reason": "Seen.", "steps": [1], "correct": passed, "grounded": True} | fields)


def completion(content, **fields):
    usage = {"prompt_tokens": 100, "completion_tokens": 20}
    return {"model": "small-1", "choices": [{"message": {"content": content}}], "usage": usage} | fields


def answer_in(request):
    return json.loads(request["messages"][1]["content"])["final_answer"]


def by_politeness(request):
    return completion(verdict("Thank" in answer_in(request), reason=f"It said: {answer_in(request)}"))


class Endpoint:
    """`script` takes a request's body, and gives a reply's body or its (status, body) or (status, body, headers)."""

    def __init__(self, url):
        self.url, self.script, self.requests, self.heads = url, by_politeness, [], []

    def settings(self, **keys):
        return JudgeSettings(**{"url": self.url} | keys)

    def judge(self, store, rules, selection=EVERYTHING, prices=None, **keys):
        return runner.run(store, rules, list(rules.judges), selection, self.settings(**keys), prices or {})


@contextmanager
def scripted():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            endpoint.requests.append(request)
            endpoint.heads.append((self.path, self.headers["authorization"]))
            reply = endpoint.script(request)
            status, body, headers = (*reply, {})[:3] if isinstance(reply, tuple) else (200, reply, {})
            with suppress(OSError):
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    class Listener(ThreadingHTTPServer):
        request_queue_size = 64

    with Listener(("127.0.0.1", 0), Handler) as listener:
        endpoint = Endpoint(f"http://127.0.0.1:{listener.server_port}/v1")
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        try:
            yield endpoint
        finally:
            listener.shutdown()


def calibrate(store, rules, labels=None):
    return stored_calibration.calibrate(
        store, rules, None, [Label(run_id=k, passed=v) for k, v in (labels or {}).items()]
    )
