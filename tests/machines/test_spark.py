import json
import os
import subprocess
import sys

import pytest

from spangate.app import operations
from spangate.contract.load import load
from spangate.store.store import Store
from tests.support import spark
from tests.support.canaries import write_contract
from tests.support.pipeline import decode, eventually, gate, query, report
from tests.support.spans import SECOND, START, Trace, merged

pytestmark = pytest.mark.external

RULES = [
    {"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete"},
    {"id": "first", "require_before": {"tool": "refund", "earlier": "lookup", "scope": "conversation"}},
    {"id": "once", "at_most_once": {"tool": "refund"}},
]
FINDINGS = "SELECT run_id, rule_id, verdict, step, span_id, reason FROM findings ORDER BY ALL"
SCORES = "SELECT run_id, verified, claimed, passed FROM scores ORDER BY ALL"
# The command line, with each file a partition, and unable to build or evaluate a run itself.
SPANGATE = """
from spangate.cli.main import main
from spangate.scoring import batch, evaluator
from spangate.trajectory import backfill, replacing

batch._PARTITION_RUNS, backfill._PASSES_A_PARTITION = 1, 0
evaluator.Evaluator.check = replacing.prepare = None
main()
"""


def turn(part, n):
    trace = Trace(
        f"run-{part}-{n}", attributes={"gen_ai.conversation.id": f"chat-{n}"}, start=START + part * 99 * SECOND
    )
    for tool in [["lookup"], ["refund"], ["refund", "refund"], ["delete"], []][(part + n) % 5]:
        trace.tool(tool, {"order": n})
    return trace.finished()


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_spark_finds_what_the_local_engine_does_although_a_worker_is_killed(place, request, tmp_path):
    url = request.getfixturevalue("url") if place == "s3" else str(tmp_path / "shared")
    store, local = operations.open_store(url, writes=True), Store(tmp_path / "local")
    rules = write_contract(tmp_path / "refund.yaml", rules=RULES)
    for part in range(6):
        spans = decode(merged(turn(part, n) for n in range(20)))
        store["spans"].append(spans)
        local["spans"].append(spans)
    for each in (store, local):
        report(each, *({"run_id": f"run-0-{n}", "passed": n % 2 == 0} for n in range(20)))
    expected = gate(local, load(rules))
    findings, scores = query(local, FINDINGS), query(local, SCORES)
    assert not store["runs"].snapshot().files
    assert {rule for _, rule, *_ in findings} == {rule["id"] for rule in RULES}

    properties = ", ".join(f'"{name}" = "{value}"' for name, value in spark.PROPERTIES.items())
    environment = os.environ | spark.ENVIRONMENT
    environment["SPANGATE_SPARK_PROPERTIES"] = f'{{{properties}, "spark.log.level" = "INFO"}}'
    command = [sys.executable, "-c", SPANGATE, "gate", "--rules", rules, "--release", "v1", "--store", url]
    with spark.cluster(tmp_path) as cluster:
        command += ["--format", "json", "--engine", "spark", "--spark-master", cluster.master]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as driver:
            try:
                eventually(lambda: "Running task" in cluster.executor_log(0) or driver.poll() is not None, 240)
                cluster.kill_worker(0)
                printed, _ = driver.communicate(timeout=300)
            finally:
                driver.kill()
        assert "Running task" in cluster.executor_log(0)
        assert "Finished task" in cluster.executor_log(1)

    assert (driver.returncode, json.loads(printed)) == (1, json.loads(json.dumps(expected)))
    assert query(store, "SELECT count(DISTINCT scored_at) FROM stored_scores") == [(1,)]
    assert len(store["runs"].snapshot().files) == 6
    assert query(store, "FROM steps ORDER BY run_id, step") == query(local, "FROM steps ORDER BY run_id, step")
    assert (query(store, FINDINGS), query(store, SCORES)) == (findings, scores)
