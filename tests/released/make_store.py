"""Make a store with a released commit's own code, and record what that commit reads from it.

    git archive --prefix=released/ COMMIT | tar -x -C "$TMPDIR"
    PYTHONPATH="$TMPDIR/released/src:$TMPDIR/released" python tests/released/make_store.py tests/released/stores/COMMIT

Release v0 is sampled, v1 passes, v2 fails, v3 is only in the log, and v4 and v5 are canaries.
"""

import json
import shutil
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

import spangate
from spangate.app import loading
from spangate.core import clock
from spangate.ingest.files import Record
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import Signal
from spangate.server import child
from spangate.store import outcomes
from spangate.store.store import Store
from spangate.store.writer import Writer
from tests.support import canaries, judges
from tests.support.pipeline import cli, cli_json, decode, ingest, post, report
from tests.support.spans import START, Trace, any_value, merged

LEDGER = {"sqlite": {"path": "ledger.db", "query": "SELECT status FROM refunds WHERE order_id = :order"}}
CONTRACT = {
    "contract": "refund",
    "version": "1",
    "rules": [
        {"id": "no-deletes", "severity": "blocker", "forbid_tools": ["delete"]},
        {"id": "looked-up", "require_before": {"tool": "refund", "earlier": "lookup", "same": ["order"]}},
    ],
    "outcome": {"require": "goal_state", "claim": {"answer_matches": "issued"}, "checks": {"goal_state": LEDGER}},
    "judges": {"tone": judges.JUDGE},
    "gates": [
        {"id": "outcome", "metric": "verified_completion", "min": 0.5},
        {"id": "conduct", "metric": "pass_rate", "min": 0.5},
    ],
    "canary": {"max_run_time": "1s", "abort_on": [{"metric": "pass_rate", "min": 0.9}]},
}
VIEWS = "spans logs runs steps outcomes outcome_history findings scores verdicts labels decisions canary_events"
RULES = ("--rules", "rules.yaml")


def run(release, number, tools=("lookup", "refund"), start=START, **attributes):
    order = f"{release}-order-{number}"
    attributes |= {"eval.task.id": f"task-{number}", "eval.key.order": order, "eval.label.tenant": "ab"[number % 2]}
    trace = Trace(f"{release}-{number}", release, attributes, start=start)
    # A canary's runs must have ended when they arrive.
    step_s = 1 if start == START else 1e-6
    for place, tool in enumerate(tools):
        trace.tool(tool, {"order": order}, "done", at=(place * step_s, (place + 1) * step_s))
    answer_at = (trace.clock, trace.clock + step_s)
    trace.model("Thank you, it is issued", hears="Refund me, ana@example.com", tokens=(20, 5), at=answer_at)
    trace.root(at=(0, trace.clock))
    return trace


def ingest_log_record(store, trace):
    record = {"trace_id": trace.trace_id, "span_id": trace.root_id, "time_unix_nano": START, "body": any_value("Hello")}
    request = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": [record]}]}])
    assert not loading.ingest(store, [Record("", 0, batch.Request(Signal.LOGS, request.SerializeToString()))]).problems


def add(store, traces, passed=True):
    ingest(store, merged(trace.request() for trace in traces))
    report(store, *({"run_id": trace.run_id, "passed": passed} for trace in traces))


def fill(store):
    talk = {"gen_ai.conversation.id": "talk"}
    add(store, [run("v0", 0, **talk), run("v0", 1, **talk), run("v0", 2), run("v0", 3)])
    # It leaves a row in `gaps`.
    cli("store", "erase", "v0-0")
    Path("spangate.toml").write_text("[sampling]\nkeep_share = 0\nafter = 0")
    assert cli_json("store", "prune", *RULES)["sampled_runs"] >= 2
    Path("spangate.toml").unlink()

    good, bad = [run("v1", n) for n in range(8)], [run("v2", 0, ["lookup", "delete"]), run("v2", 1, ["refund"])]
    add(store, good[:7])
    add(store, bad, passed=False)
    ingest(store, good[7].request())
    report(store, {"key": {"order": "v1-order-7"}, "passed": True, "effect": "complete", "observed": {"rows": 1}})
    ingest_log_record(store, good[0])

    with judges.scripted() as endpoint:
        cli("judge", "run", *RULES, "--release", "v2", "--url", endpoint.url)
    Path("labels.csv").write_text("run_id,passed\nv2-0,true\nv2-1,false\n")
    cli("judge", "calibrate", *RULES, "--labels", "labels.csv", expect=1)

    with child.running(store.path, *RULES) as server:
        canaries.declare(server, "open", "v4", baseline="v1")
        canaries.declare(server, "aborted", "v5")
        live = [run("v4", 0, start=time.time_ns()), run("v5", 0, ["lookup", "delete"], start=time.time_ns())]
        post(server, merged(trace.request() for trace in live)).raise_for_status()
        canaries.tell(server, live[:1], True)
        canaries.reaches(server, "aborted", "abort")
    cli("canary", "weight", "open", 0.25)
    cli("gate", *RULES, "--release", "v1")
    cli("gate", *RULES, "--release", "v2", "--baseline", "v1", expect=1)

    # What a server leaves when it is killed between an acknowledgement and the next commit.
    writer = Writer(store)
    writer.append({"spans": store.redactor.rows("spans", decode(run("v3", 0, ["lookup", "delete"]).request()))})
    failed = outcomes.parse({"run_id": "v3-0", "check": "goal_state", "passed": False}, "test")
    writer.append({"outcomes": outcomes.to_rows([failed], clock.now_us(), store.redactor)})


def copy_without_traces_of_this_machine(store, target):
    """Delta notes a table's location in its first commit, and reads it nowhere."""
    shutil.copytree(store.path, target, ignore=shutil.ignore_patterns(".*.lock", "_lock", ".reserve"))
    for commit in target.glob("*/_delta_log/*.json"):
        commit.write_text(commit.read_text().replace(store.path.as_uri(), "store:"))


def as_read(location):
    with spangate.open(location) as reader:
        query = "SELECT to_json(t) AS json FROM {} AS t ORDER BY json"
        return {view: reader.sql(query.format(view))["json"].to_list() for view in VIEWS.split()}


def main(target):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("rules.yaml").write_text(json.dumps(CONTRACT, indent=2) + "\n")
        store = Store("spangate-data")
        fill(store)
        copy_without_traces_of_this_machine(store, target / "store")
        shutil.copy("rules.yaml", target)
        shutil.copytree(target / "store", "copy")
        (target / "views").mkdir()
        for view, rows in as_read("copy").items():
            (target / "views" / f"{view}.jsonl").write_text("".join(f"{row}\n" for row in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
