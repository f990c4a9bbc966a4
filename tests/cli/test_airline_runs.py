"""200 recorded runs from tau-bench (Sierra, MIT licence), whose right answers were computed apart from spangate."""

import gzip
import json
import random

import pytest

from spangate.server import child
from tests.support.pipeline import EXPORT, channel, cli, cli_json, post, query
from tests.support.spans import from_json


def from_files(store, data):
    cli("ingest", data / "gpt-4o.otlp.jsonl.gz", "--store", store.path)
    cli("outcomes", data / "outcomes.jsonl", "--store", store.path)


def replayed(send):
    def replay(store, data):
        documents = [
            json.loads(line) for line in gzip.decompress((data / "gpt-4o.otlp.jsonl.gz").read_bytes()).splitlines()
        ]
        documents += documents[:20]
        random.Random(1).shuffle(documents)
        outcomes = [json.loads(line) for line in (data / "outcomes.jsonl").read_text().splitlines()]
        with (
            child.running(store.path, "--rules", data / "contract.yaml") as server,
            channel(server) as opened,
        ):
            server.client.post("/api/outcomes", json=outcomes).raise_for_status()
            for document in documents:
                send(server, opened, document)
        assert query(store, "SELECT count(*), countif(verified) FROM scores") == [(200, 84)]

    return replay


@pytest.mark.parametrize(
    "load",
    [
        from_files,
        replayed(lambda server, opened, document: opened.unary_unary(EXPORT)(from_json(document).SerializeToString())),
        replayed(lambda server, opened, document: post(server, from_json(document)).raise_for_status()),
        replayed(lambda server, opened, document: server.client.post("/v1/traces", json=document).raise_for_status()),
    ],
    ids=["files", "grpc", "http-protobuf", "http-json"],
)
def test_the_known_answers(store, recorded, load):
    data = recorded / "tau-airline"
    expected = json.loads((data / "expected.json").read_text())["versions"]["gpt-4o"]
    load(store, data)
    options = ("--rules", data / "contract.yaml", "--release", "gpt-4o", "--store", store.path)
    assert cli_json("gate", *options, expect=1)["decision"] == "fail"
    card = cli_json("score", *options)["releases"]["gpt-4o"]
    counts = [card[name]["count"] for name in ("verified_completion", "claimed_completion", "false_success")]
    assert (card["runs"], card["tasks"], counts) == (200, 50, [84, 104, 79])
    # The known answers count a claim only in the last turn.
    last = "SELECT count(*), countif(NOT verified) FROM runs JOIN scores USING (run_id) WHERE final_answer ILIKE ?"
    assert query(store, last, "%successfully%") == [(expected["claimed_success"], expected["claimed_but_failed"])]
    assert card["pass_hat_k"] == pytest.approx(expected["pass_hat_k"], abs=1e-6)
    assert card["false_success_gap"] == pytest.approx(0.1)
    assert [card["budgets"]["tool_calls"][p] for p in ("p50", "p95")] == [
        expected["tool_calls_p50"],
        expected["tool_calls_p95"],
    ]
    assert (
        dict(query(store, "SELECT rule_id, list(run_id ORDER BY run_id) FROM findings GROUP BY 1"))
        == expected["breaking_run_ids"]
    )
    assert query(store, "SELECT DISTINCT verdict FROM findings") == [("violated",)]
    totals = query(store, "SELECT sum(model_calls), sum(tool_calls), sum(tool_errors) FROM runs")
    assert totals == [(expected["chat_calls"], expected["tool_calls"], expected["tool_errors"])]
