from spangate.core import clock
from tests.support import stepped
from tests.support.canaries import declare, reaches, write_contract
from tests.support.coding_agents import Codex
from tests.support.pipeline import PROTOBUF
from tests.support.spans import SECOND


def test_a_forbidden_tool_in_log_records_aborts_while_the_run_is_still_going(store, tmp_path):
    rules = write_contract(tmp_path / "refund.yaml", canary={"max_run_time": "1h"})
    with stepped.running(store.path, rules) as server:
        declare(server, "c", "v2")
        session = Codex("v2", start=clock.now_us() * 1000 - 9 * SECOND).prompt("Tidy up").model().tool("delete", "src")
        body = b"".join(request.SerializeToString() for request in session.requests(spans=False))
        server.client.post("/v1/logs", content=body, headers=PROTOBUF).raise_for_status()
        assert reaches(server, "c", "abort")["reasons"][0]["id"] == "no-deletes"
