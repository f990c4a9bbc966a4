"""What the tests of the deployment files share: the files, other programs, and servers on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import pytest
from ruamel.yaml import YAML

from spangate.server import child
from tests.conftest import ROOT
from tests.support import stepped
from tests.support.canaries import tell, traffic, write_contract
from tests.support.pipeline import post
from tests.support.spans import key_values

DEPLOY = ROOT / "deploy"
IN_CLUSTER = "http://spangate.spangate.svc:4318"
TOKENS = {role: f"{role}-token-for-the-tests" for role in ("send", "report", "read", "admin")}
TOKEN_VARIABLES = {f"SPANGATE_ACCESS_{role.upper()}_TOKEN": token for role, token in TOKENS.items()}


def documents(text):
    return list(YAML(typ="safe").load_all(text))


def program(name):
    folders = [str(ROOT / ".tools/bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is absent; .ci/run installs it")


def run(name, *arguments, **options):
    return subprocess.run([program(name), *arguments], capture_output=True, text=True, timeout=300, **options)


def output(name, *arguments, **options):
    done = run(name, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def guarded_server(folder, *options, in_process=False):
    """A server with all four tokens. Its own client is the admin."""
    store, rules = folder / "store", write_contract(folder / "refund.yaml")
    with (
        mock.patch.dict(os.environ, TOKEN_VARIABLES),
        stepped.running(store, rules) if in_process else child.running(store, "--rules", rules, *options) as server,
    ):
        server.client.headers["Authorization"] = f"Bearer {TOKENS['admin']}"
        yield server


def send_in_production(server, release, runs, **options):
    traces, request = traffic(release, runs, **options)
    for group in request.resource_spans:
        group.resource.attributes.extend(key_values({"deployment.environment.name": "production"}))
    post(server, request).raise_for_status()
    tell(server, traces, passed=True)


@contextmanager
def endpoint(status=200, body=b""):
    """An address that gives every request one answer, and the bodies that it was sent."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            received.append(self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}", received
        finally:
            listener.shutdown()
