import json
from pathlib import Path

import pytest

from tests.support.pipeline import cli, cli_json
from tests.support.spans import Trace, to_json

CONTRACT = """
contract: c
rules: [{id: no-deletes, severity: blocker, any_of: [{forbid_tools: delete}, {require_tools: undo}]}]
outcome: {require: goal_state}
gates: [{metric: duration_p95, max: 8s}]
"""


def test_commands_give_the_same_through_a_server(shared_server):
    server, store = shared_server
    trace = Trace("a/b c")
    trace.tool("delete", {"id": 107505301260286111})
    Path("traces").mkdir()
    Path("traces/t.json").write_text(json.dumps(to_json(trace.finished()), indent=1))
    Path("c.yaml").write_text(CONTRACT)
    remote = ("--server", server.http)
    assert cli_json("ingest", "traces", *remote)["spans"] == 2
    cli("outcomes", "-", *remote, stdin="run_id;check;passed\na/b c;goal_state;yes\n")
    for command, code in (
        (["score", "--rules", "c.yaml", "--by", "tool", "--since", "2020-01-01"], 0),
        (["gate", "--rules", "c.yaml", "--release", "v1"], 1),
        (["show", "a/b c"], 0),
        (["sql", "FROM steps JOIN outcomes USING (run_id)"], 0),
    ):
        assert cli_json(*command, *remote, expect=code) == cli_json(*command, "--store", store.path, expect=code)
    assert "no run 'x'" in cli("show", "x", *remote, expect=2).stderr


@pytest.mark.parametrize(
    "query", ["FROM read_text('{}/redaction.key')", "FROM '{}/spangate.json'", "COPY runs TO '{}/runs/x'"]
)
def test_sql_from_the_network_reads_only_the_tables(shared_server, query):
    server, store = shared_server
    assert server.client.post("/api/sql", json={"query": query.format(store.path)}).status_code == 400
    assert server.client.post("/api/sql", json={"query": "SELECT 1 AS one"}).json() == [{"one": 1}]


def test_a_contract_from_the_network_is_checked_like_a_file(shared_server):
    request = {"release": "v1", "contract": {"contract": "c", "gates": [{"metric": "nope", "max": 1}]}}
    assert "unknown metric" in shared_server[0].client.post("/api/gate", json=request).json()["error"]
