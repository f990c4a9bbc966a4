"""The fields of each JSON report, found by running its command on a released store."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from pydantic import TypeAdapter

from spangate.reports.canary import BacktestReport, CanaryPlan, CanaryReport
from spangate.reports.discovery import Discovery
from spangate.reports.doctor import DoctorReport
from spangate.reports.gate import GateReport
from spangate.reports.score import RunReport, Scorecard
from tests.released import stored
from tests.support import evals, judges
from tests.support.pipeline import cli_json

RULES = ("--rules", "rules.yaml")
_CASE = {"name": "deletes", "steps": [{"tool": "delete"}], "expect": {"no-deletes": "violated"}}
# The OpenAPI document is drawn from these, so each report must fit its type exactly.
_TYPES = {
    "score": Scorecard,
    "gate": GateReport,
    "eval run": GateReport,
    "show": RunReport,
    "doctor": DoctorReport,
    "discover": Discovery,
    "canary status": CanaryReport,
    "canary list": list[CanaryReport],
    "canary backtest": BacktestReport,
    "canary plan": CanaryPlan,
}


def fields(name, value):
    yield name
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields(f"{name}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from fields(f"{name}[]", inner)


def of_commands(store):
    """It changes the store, and writes files in the working folder."""
    lines = set()

    def run(command, *arguments, expect=0, at=("--store", store)):
        report = cli_json(*command.split(), *arguments, *at, expect=expect)
        if command in _TYPES:
            TypeAdapter(_TYPES[command]).validate_python(report, strict=True, extra="forbid")
        lines.update(fields(f"{command} ", report))

    shutil.copy(stored.FIRST / "rules.yaml", "rules.yaml")
    run("score", *RULES, "--release", "v2", "--by", "tenant")
    run("gate", *RULES, "--release", "v2", "--baseline", "v1", expect=1)
    run("show", "v2-0")
    run("doctor")
    run("discover")

    run("canary status", "open")
    run("canary status", "aborted")
    run("canary list")
    run("canary backtest", *RULES, "--release", "v2")
    run("canary plan", *RULES, "--failure-rate", 1, "--baseline-rate", 0, at=())

    Path("rules.test.yaml").write_text(json.dumps({"cases": [_CASE]}))
    run("rules check", "rules.yaml", at=())
    run("rules test", "rules.test.yaml", at=())
    run("rules sql", "rules.yaml", "no-deletes", at=())

    with judges.scripted() as endpoint:
        run("judge run", *RULES, "--release", "v2", "--url", endpoint.url)
    run("judge calibrate", *RULES, expect=1)

    with closing(sqlite3.connect("ledger.db")) as ledger:
        ledger.execute("CREATE TABLE refunds (order_id, status)")
    run("verify", *RULES, "--release", "v2")
    Path("outcomes.csv").write_text("run_id,check,passed\nv1-0,goal_state,true\n")
    run("outcomes", "outcomes.csv")
    Path("traces.jsonl").write_text('{"resourceSpans": []}\n')
    run("ingest", "traces.jsonl")

    evals.write("pays wipes")
    evaluated = ("--agent", evals.AGENT, "--release", "e1", "--trials", 1, "--jobs", 1)
    run("eval run", evals.SET, *evaluated, expect=1)

    for command in ("size", "check", "rebuild", "compact"):
        run(f"store {command}")
    run("store backup", "backup")
    run("store restore", "backup", at=("--store", "restored"))
    Path("spangate.toml").write_text('[retention]\nmax_age = "1ms"')
    run("store prune", *RULES, "--dry-run")
    run("store erase", "v2-0", "--dry-run")
    return lines


def of_routes(server):
    replies = {
        f"GET {path} ": server.client.get(path) for path in ("/api/canaries/aborted", "/api/contracts", "/readyz")
    }
    flag = "/ofrep/v1/evaluate/flags"
    replies[f"POST {flag} "] = server.client.post(flag, json={"context": {"targetingKey": "ana"}})
    return {line for name, reply in replies.items() for line in fields(name, reply.raise_for_status().json())}
