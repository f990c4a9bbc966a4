"""A contract with rules and no required outcome: nothing is verified, and nothing reads as a failure for that."""

from tests.support import pages, stepped
from tests.support.canaries import write_contract
from tests.support.pipeline import cli, cli_json, ingest
from tests.support.spans import merged


def test_completion_is_shown_as_not_checked(store, tmp_path):
    gates = [{"id": "outcome", "metric": "rules.no-deletes", "max": 0}]
    rules = write_contract(tmp_path / "c.yaml", outcome={}, canary={}, gates=gates)
    runs = [pages.refund(f"r{n}", "v1", f"task-{n % 2}", tools=["lookup" if n else "delete"]) for n in range(4)]
    ingest(store, merged(trace.finished() for trace in runs))
    given = ("--store", store.path, "--rules", rules)

    said = " ".join(cli("score", *given, "--by", "task_id").stdout.split())
    assert "Verified completion not checked the contract requires no outcome" in said
    assert "Broke a rule 1 of 4 25" in said
    assert "task-0 2 1" in said
    assert not any(words in said for words in ("without a required outcome", "Passed", "pass^", "False successes"))

    card = cli_json("score", *given)
    verified = card["releases"]["v1"]["verified_completion"]
    assert (card["requires_outcome"], verified["count"], verified["unknown"]) == (False, 0, 4)

    with stepped.running(store.path, rules) as server:
        server.step()
        release = pages.page(server, "/releases/v1").one("main").text
        assert "The contract requires no outcome" in release
        assert "State checks verified it" not in release
        assert "no outcomes" in pages.page(server, "/").one("main").text
