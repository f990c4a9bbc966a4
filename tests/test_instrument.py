import subprocess
import sys

import pytest

from spangate import SpangateError, instrument
from tests.support.pipeline import query

AGENT = """
import sys
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from spangate import instrument

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(sys.argv[1], insecure=True)))
with instrument.run("r", release="v3", trial=0, labels={"tier": "gold"}, keys={"ticket": 7}) as run:
    instrument.approval("refund", approved=True, by="ana", arguments={"id": 1})
    run.claim()
assert "duckdb" not in sys.modules
"""


def test_an_agent_and_its_verifier(shared_server):
    server, store = shared_server
    subprocess.run([sys.executable, "-c", AGENT, server.grpc], check=True)
    instrument.report_outcome("paid", False, key={"ticket": 7}, effect="missing", server=server.http)
    assert query(store, "SELECT run_id, release, trial, labels, claimed_success, evidence FROM runs") == [
        ("r", "v3", 0, {"tier": "gold"}, True, "complete")
    ]
    assert query(store, "SELECT kind, name, arguments, approver, decision FROM steps") == [
        ("approval", "refund", '{"id": 1}', "ana", "approved")
    ]
    assert query(store, "SELECT run_id, passed, effect FROM outcomes") == [("r", False, "missing")]
    with pytest.raises(SpangateError, match="needs a run_id"):
        instrument.report_outcome("paid", True, server=server.http)
