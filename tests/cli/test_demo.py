import json
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support.pipeline import cli, cli_json


def test_the_demos_figures_match_its_ledger():
    done = cli("demo", "--format", "json")
    report = json.loads(done.stdout)
    assert [gate["decision"] for gate in report["gates"].values()] == ["pass", "fail"]
    assert report["canary"]["decision"] == "abort"
    assert "delete_order" in report["canary"]["reasons"][0]["reason"]
    statistical = report["statistical_canary"]
    assert statistical["decision"] == "abort"
    assert statistical["reasons"][0]["metric"] in ("false_success", "verified_completion")
    assert statistical["traffic"][0]["v3"] > 0
    assert list(statistical["traffic"][-1]) == ["v1"]
    assert report["query"] in done.stderr

    story = ["the ledger confirms 104", "FAIL v2.1", "called payments_issue_refund instead", "ABORT v3", "get_policy"]
    places = [" ".join(done.stderr.split()).index(words) for words in story]
    assert places == sorted(places)
    lines = done.stderr.splitlines()
    assert sum(1 + len(line) // 101 for line in lines) <= 50
    assert lines[-1].endswith("http://127.0.0.1:4318")

    with closing(sqlite3.connect("spangate-demo/ledger.sqlite")) as ledger:
        refunds = [
            n
            for (n,) in ledger.execute(
                "SELECT count(refund_id) FROM orders LEFT JOIN refunds USING (order_id) GROUP BY order_id"
            )
        ]
    rows = cli_json("sql", report["query"], "--store", "spangate-demo")
    wrong = [sum(row["runs"] for row in rows if row["effect"] == effect) for effect in ("missing", "duplicate")]
    assert wrong == [refunds.count(0), refunds.count(2)]
    assert min(wrong) > 0
    assert {row["effect"] for row in rows if row["release"] == "v1"} == {"complete"}


def test_the_demo_replaces_no_folder_but_its_own():
    Path("mine").mkdir()
    Path("mine/notes.txt").touch()
    assert "already holds other data" in cli("demo", "--store", "mine", expect=2).stderr
