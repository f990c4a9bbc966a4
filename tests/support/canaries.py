"""Live traffic for a canary, on a server."""

import json
from itertools import count

from spangate.core import clock
from tests.support.pipeline import eventually, post
from tests.support.spans import SECOND, Trace, merged

CONTRACT = {
    "contract": "refund",
    "rules": [{"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete"}],
    "outcome": {"require": "goal_state"},
    "canary": {"max_run_time": "1s", "abort_on": [{"metric": "verified_completion", "min": 0.9, "by": "tenant"}]},
}
_numbers = count()


def write_contract(path, **keys):
    path.write_text(json.dumps(CONTRACT | keys))
    return path


def traffic(release, runs, tool="lookup", error=None):
    traces = [Trace(f"run-{next(_numbers)}", release, start=clock.now_us() * 1000) for _ in range(runs)]
    for trace in traces:
        trace.tool(tool, error=error, at=(0, 1 / SECOND))
    return traces, merged(trace.finished() for trace in traces)


def tell(server, traces, passed):
    outcomes = [{"run_id": trace.run_id, "check": "goal_state", "passed": passed} for trace in traces]
    server.client.post("/api/outcomes", json=outcomes).raise_for_status()


def send(server, release, runs, passed=True, **options):
    traces, request = traffic(release, runs, **options)
    post(server, request).raise_for_status()
    tell(server, traces, passed)
    return traces


def declare(server, name, release, **keys):
    body = {"contract": "refund", "release": release} | keys
    return server.client.put(f"/api/canaries/{name}", json=body).raise_for_status().json()


def status(server, name):
    return server.client.get(f"/api/canaries/{name}").raise_for_status().json()


def reaches(server, name, decision):
    wait = getattr(server, "until", eventually)
    return wait(lambda: (found := status(server, name))["decision"] == decision and found)
