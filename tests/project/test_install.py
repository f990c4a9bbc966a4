import json
import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import uv

from tests.conftest import ROOT
from tests.support import programs
from tests.support.pipeline import eventually
from tests.support.spans import Trace, to_json

pytestmark = pytest.mark.external

# The newest Python for which every dependency has a wheel. The README and .ci/run name it too.
NEWEST_PYTHON = "python3.14"
ANNOUNCED = ("OTLP/", "Pages ", "Store ", "Contracts ")
CONTRACT = """
contract: smoke
rules:
  - id: arguments
    valid_arguments: {tool: refund, schema: {type: object, properties: {cents: {type: integer}}, required: [cents]}}
gates:
  - {id: valid, metric: rules.arguments, max: 0}
"""
AGENT = """
import sys
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as Grpc
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as Http
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

for run, exporter in {"grpc": Grpc(sys.argv[1], insecure=True), "http": Http(sys.argv[2] + "/v1/traces")}.items():
    provider = TracerProvider(resource=Resource({"service.name": "support-agent", "service.version": "good"}))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    span = provider.get_tracer("smoke").start_as_current_span
    with span("agent", attributes={"gen_ai.operation.name": "invoke_agent", "eval.run.id": run}):
        call = {"tool.name": "refund", "operation.name": "execute_tool"}
        call["tool.call.arguments"] = '{"cents": 5, "password": "swordfish"}'
        with span("refund", attributes={f"gen_ai.{name}": value for name, value in call.items()}):
            pass
    provider.shutdown()
"""


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def quietly(*command, expect=0):
    """A library's traceback or warning goes to stderr, whatever the exit code."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (expect, ""), done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so a file that either lacks is missed."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path, wheel):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip = (tmp_path / "venv/bin/pip", "--quiet")
    for source in (wheel, f"git+{ROOT.as_uri()}"):
        run(*pip, "install", "--constraint", ROOT / "constraints.txt", source)
        report = json.loads(run(tmp_path / "venv/bin/spangate", "demo", "--format", "json"))
        assert report["canary"]["decision"] == "abort"
        run(*pip, "uninstall", "--yes", "spangate")


@pytest.fixture(params=["lowest versions", "newest Python"])
def installed(request, wheel, tmp_path, monkeypatch):
    """The folder of programs of a new environment."""
    if request.param == "lowest versions":
        # What the dependencies themselves need stays current, as it would for a user.
        lowest = ("--resolution", "lowest-direct", "--requirements", ROOT / "pyproject.toml", "--extra", "postgres")
        python, versions = sys.executable, lowest
    else:
        python, versions = programs.find(NEWEST_PYTHON), ("--constraints", ROOT / "constraints.txt")
    run(uv.find_uv_bin(), "venv", "--quiet", "--no-python-downloads", "--python", python, tmp_path / "venv")
    run(uv.find_uv_bin(), "pip", "install", "--quiet", "--python", tmp_path / "venv", *versions, wheel)
    for name in list(os.environ):
        # uv compiles nothing, so the first command must be free to keep bytecode for the others.
        if name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return tmp_path / "venv/bin"


def test_the_main_commands_work_without_a_warning(installed):
    spangate = installed / "spangate"
    Path("rules.yaml").write_text(CONTRACT)
    bad = Trace("file", release="bad")
    bad.tool("refund", {"cents": "five"})
    Path("bad.jsonl").write_text(json.dumps(to_json(bad.finished())))

    assert "serve" in quietly(spangate, "--help")
    assert "--release" in quietly(spangate, "gate", "--help")
    quietly(spangate, "ingest", "bad.jsonl")

    serve = [spangate, "serve", "--rules", "rules.yaml", "--grpc-port", "0", "--http-port", "0", "--format", "json"]
    with Path("serve.log").open("w") as log, subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=log) as server:
        try:
            ports = json.loads(server.stdout.readline() or pytest.fail(Path("serve.log").read_text()))
            quietly(installed / "python", "-c", AGENT, ports["grpc"], ports["http"])
            with httpx.Client(base_url=ports["http"], timeout=60) as client:
                eventually(lambda: "has invalid arguments at cents" in client.get("/runs/file").text, timeout_s=30)
                for path in ("/", "/runs", "/releases/bad", "/metrics", "/openapi.json"):
                    assert client.get(path).status_code == 200, path
        finally:
            server.terminate()
    stray = [line for line in Path("serve.log").read_text().splitlines() if not line.startswith(ANNOUNCED)]
    assert (server.returncode, stray) == (0, [])

    rows = quietly(spangate, "sql", "SELECT run_id, arguments FROM steps WHERE kind = 'tool'", "--format", "csv")
    assert sorted(row.partition(",")[0] for row in rows.splitlines()[1:]) == ["file", "grpc", "http"]
    assert rows.count("[redacted:") == 2
    quietly(spangate, "gate", "--rules", "rules.yaml", "--release", "good")
    quietly(spangate, "gate", "--rules", "rules.yaml", "--release", "bad", expect=1)
