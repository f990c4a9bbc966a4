from spangate.contract import load
from spangate.server import child
from tests.support import canaries, stepped
from tests.support.pipeline import cli, cli_json, eventually, ingest, ingest_file, query, report, score
from tests.support.upkeep import column, files_with


def test_every_command_works_beside_a_server(store, tmp_path):
    rules = canaries.write_contract(tmp_path / "refund.yaml")

    def run(*arguments, expect=0):
        return cli_json("store", *arguments, "--store", store.path, expect=expect)

    with stepped.running(store.path, rules) as server:
        canaries.declare(server, "open", "v2")
        erased, *_ = canaries.send(server, "v2", 3)
        canaries.send(server, "v1", 2)
        server.until(lambda: canaries.status(server, "open")["runs"] == 3)

        assert run("rebuild")["runs"] == 5
        assert run("erase", erased.run_id)["runs"] == [erased.run_id]
        assert files_with(store, erased.trace_id.hex(), f"'{erased.run_id}'") == []
        server.until(lambda: canaries.status(server, "open")["runs"] == 2)
        assert run("compact")["files_after"] > 0

        (tmp_path / "spangate.toml").write_text('[retention]\nmax_age = "1ms"')
        assert (run("prune", "--dry-run")["expired_runs"], run("size")["tables"]["runs"]["rows"]) == (2, 4)
        pruned = run("prune")
        assert (pruned["expired_runs"], pruned["held_runs"]) == (2, 2)
        assert run("check")["problems"] == []
        canaries.send(server, "v2", 1, tool="delete")
        canaries.reaches(server, "open", "abort")


def test_a_server_prunes_by_its_settings(store, tmp_path):
    rules = canaries.write_contract(tmp_path / "refund.yaml")
    (old, plain), _ = canaries.traffic("v1", 2)
    old.attributes["eval.retention.class"] = "brief"
    old.spans.pop()
    ingest(store, old.finished(), plain.request())
    report(store, {"run_id": plain.run_id, "passed": True})
    (tmp_path / "spangate.toml").write_text('[retention.classes]\nbrief = "1ms"\n[sampling]\nkeep_share = 0\nafter = 0')
    assert "--rules" in cli("serve", "--store", store.path, "--grpc-port", 0, "--http-port", 0, expect=2).stderr
    with child.running(store.path, "--rules", rules):
        eventually(lambda: column(store, "SELECT run_id FROM runs WHERE sampled_at IS NOT NULL") == [plain.run_id])
    assert query(store, "SELECT run_id, passed, (SELECT count(*) FROM spans) FROM scores") == [(plain.run_id, True, 0)]


def test_people_get_tables_and_named_causes(store, tmp_path):
    ingest(store, canaries.traffic("v1", 1)[1])
    assert "Format 2" in cli("store", "size", "--store", store.path).stdout
    assert "Nothing was removed" in cli("store", "prune", "--dry-run", "--store", store.path).stdout
    assert "name the runs" in cli("store", "erase", "--store", store.path, expect=2).stderr
    assert "Would erase 1 run" in cli("store", "erase", "--where", "true", "--dry-run", "--store", store.path).stdout
    assert "no store at" in cli("store", "check", "--store", tmp_path / "typo", expect=2).stderr
    (name,) = store["steps"].snapshot().files
    store["steps"].delete(name)
    told = cli("store", "check", "--store", store.path, expect=1).stdout
    assert f"steps/{name}: it is missing. To fix it, run: spangate store rebuild" in told


def test_the_recorded_airline_runs_score_the_same_when_sampled(store, recorded, monkeypatch):
    data = recorded / "tau-airline"
    ingest_file(store, data / "gpt-4o.otlp.jsonl.gz")
    cli("outcomes", data / "outcomes.jsonl", "--store", store.path)
    (airline,) = load.load_all(data / "contract.yaml").values()
    before = score(store, airline)
    monkeypatch.setenv("SPANGATE_SAMPLING_KEEP_SHARE", "0")
    monkeypatch.setenv("SPANGATE_SAMPLING_AFTER", "0s")
    assert cli_json("store", "prune", "--rules", data / "contract.yaml", "--store", store.path)["sampled_runs"] > 10
    assert score(store, airline) == before
