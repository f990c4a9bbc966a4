"""The work of a CI job, for comparing spangate-client with the whole product."""

from pathlib import Path

from tests.support.canaries import traffic, write_contract
from tests.support.pipeline import post

QUERY = """
SELECT run_id, tool_calls, 1.50 AS a, 'nan'::DOUBLE AS a, '=1+1' AS formula, 'é' || chr(27) AS text, NULL AS nothing,
    [{'at': TIMESTAMPTZ '2026-01-02 03:04:05Z'}] AS nested
FROM runs WHERE release = 'good' ORDER BY run_id LIMIT 2
"""


def write_rules():
    return write_contract(Path("rules.yaml"), gates=[{"id": "done", "metric": "verified_completion", "min": 0.9}])


def prepare(server):
    """Stores two releases and writes files here. Returns each command that changes nothing, with its exit code."""
    write_contract(Path("other.yaml"))
    Path("wrong.yaml").write_text("contract: c\ngates:\n  - {metric: nope, max: 1}\n")
    Path("wrong.csv").write_text("run_id,check,passed\nx,goal_state,maybe\n")
    lines = ["\ufeffrun_id;check;passed"]
    for release, runs, tool in (("good", 40, "lookup"), ("bad", 3, "delete"), ("few", 2, "lookup")):
        traces, request = traffic(release, runs, tool)
        post(server, request).raise_for_status()
        lines += [f"{trace.run_id};goal_state;yes" for trace in traces]
    Path("outcomes.csv").write_text("\r\n".join(lines), encoding="utf-8")
    gate = ["gate", "--rules", "rules.yaml", "--release"]
    return [
        ([*gate, "bad", "--baseline", "good", "--since", "1h"], 1),
        ([*gate, "few", "--format", "json"], 3),
        ([*gate, "good", "--where", "nonsense ="], 2),
        (["gate", "--rules", "wrong.yaml", "--release", "good"], 2),
        (["gate", "--rules", "missing.yaml", "--release", "good"], 2),
        (["outcomes", "wrong.csv"], 2),
        *((["sql", QUERY, "--format", name], 0) for name in ("table", "csv", "json")),
        (["sql", "SELECT 1 AS one WHERE false"], 0),
        (["sql", "FROM nowhere"], 2),
        (["canary", "status", "nobody"], 2),
    ]
