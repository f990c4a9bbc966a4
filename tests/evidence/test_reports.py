"""Doubts, warnings and coverage reach every output, as text."""

import json
from xml.etree import ElementTree

import pytest

from tests.support.evidence import LOOKUP, NO_DELETES, ONE_REFUND, REFUND, VERIFIED, concerns, decide, load, run
from tests.support.pipeline import cli, cli_json, query

HOSTILE = "<b>|@all"


@pytest.fixture
def options(store, tmp_path):
    load(store, run("a", LOOKUP), run("b", ("ops.delete_order", {}, {}), release="v2"))
    rules = [NO_DELETES, ONE_REFUND | {"at_most_once": {"tool": HOSTILE}}]
    given = {"contract": "c", "rules": rules, "outcome": {"require": "goal_state"}, "gates": [VERIFIED]}
    (tmp_path / "c.yaml").write_text(json.dumps(given))
    return "--rules", "c.yaml", "--store", store.path


def test_a_warning_comes_before_the_verdict_in_every_format(options, tmp_path):
    files = [f"--output=gate.{ending}" for ending in ("json", "xml", "md", "html")]
    shown = cli("gate", *options, "--release", "v1", *files).stdout
    assert shown.index("WARNING") < shown.index("PASS") < shown.index("Calls examined")
    (warning,) = json.loads((tmp_path / "gate.json").read_text())["warnings"]
    assert (sorted(warning), HOSTILE in warning["message"]) == (["id", "message"], True)
    cases = ElementTree.parse(tmp_path / "gate.xml").findall(".//testcase")
    assert cases[0].find("skipped").get("message") == warning["message"]
    for name, verdict in (("gate.md", "Pass: release"), ("gate.html", 'class="verdict')):
        written = (tmp_path / name).read_text()
        assert written.index("so that is untested") < written.index(verdict)
        assert "<b>|" not in written
    cli("gate", *options, "--release", "v1", "--strict", expect=3)


def test_the_doctor_checks_a_contract_against_the_latest_releases(options):
    found = cli_json("doctor", *options)
    assert {(each["release"], each["id"], each["level"]) for each in found["problems"] if "release" in each} == {
        ("v1", f"unused_tool:{HOSTILE}", "warning"),
        ("v2", f"unused_tool:{HOSTILE}", "warning"),
        ("v2", "renamed_tool:delete_order", "doubt"),
    }
    assert found["releases"]["v1"]["coverage"]["no-deletes"]["calls"] == 1
    shown = cli("doctor", *options, "--release", "v2").stdout
    assert "ops.delete_order" in shown
    assert "Nothing is missing" not in shown


def test_erasing_a_run_takes_it_out_of_recorded_doubts_and_warnings(store):
    load(store, run("mia.1", REFUND, REFUND, ("ops.delete_order", {}, {})), run("other", REFUND))
    found = decide(store, NO_DELETES, ONE_REFUND | {"severity": "error"})
    assert concerns(found)[1:] == (["renamed_tool:delete_order"], ["ungated_rule:one-refund"])
    cli("store", "erase", "mia.1", "--store", store.path)
    ((report,),) = query(store, "SELECT report FROM decisions")
    assert "mia.1" not in report
    assert concerns(json.loads(report)) == concerns(found)
