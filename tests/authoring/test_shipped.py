"""The contracts that ship in rules/ and in the docs, and their schema."""

import json
import re
from pathlib import Path

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from spangate.app.settings import Settings
from spangate.authoring import checking, schema, suites, testing
from spangate.contract import load
from spangate.contract.model import Contract
from spangate.evals.scenarios import ScenarioSet
from spangate.server.contracts import Contracts
from tests.support.pipeline import cli

ROOT = Path(__file__).parents[2]
RULES = ROOT / "rules"
KEYS = {field.alias or name for name, field in Contract.model_fields.items()}
BLOCKS = {
    f"{page.name}:{number}": block
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, block in enumerate(re.findall(r"^```ya?ml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE), 1)
}


def data_of(text):
    return YAML(typ="safe", pure=True).load(text)


def schema_errors(data, of=schema.of_contracts):
    return [error.message for error in jsonschema_rs.validator_for(of()).iter_errors(data)]


@pytest.mark.parametrize("path", load.files_in(RULES), ids=lambda path: path.stem)
def test_a_shipped_contract_is_clean_and_its_cases_break_and_keep_every_rule(path):
    assert checking.check(path)["warnings"] == []
    assert schema_errors(data_of(path.read_text())) == []
    (tests,) = suites.files_in(path)
    assert schema_errors(data_of(tests.read_text()), schema.of_tests) == []
    report = testing.run(*suites.read(tests), Settings())
    assert [case for case in report["cases"] if not case["passed"]] == []
    assert report["never_broken"] == report["never_kept"] == []


def test_a_server_takes_only_the_contracts_from_the_folder():
    assert {"refund", "coding", "research", "any-agent"} <= Contracts(RULES).current.keys()


def test_the_committed_schema_is_current():
    committed = json.loads((RULES / "contract.schema.json").read_text())
    assert committed == json.loads(cli("rules", "schema").stdout), "spangate rules schema > rules/contract.schema.json"


def test_the_schema_accepts_the_airline_contract(recorded):
    assert schema_errors(data_of((recorded / "tau-airline" / "contract.yaml").read_text())) == []


@pytest.mark.parametrize(
    "keys",
    [
        {"rule": []},
        {"rules": [{"id": "a", "budget": {"calls": 1}}]},
        {"rules": [{"id": "a", "no_loops": {}, "severty": "error"}]},
        {"rules": [{"id": "a"}]},
        {"rules": [{"id": "a", "no_loops": {}, "no_blind_retry": {}}]},
        {"gates": [{"metric": "pass_rate", "minimum": 1}]},
        {"canary": {"health": {"silence": "1m"}}},
    ],
)
def test_the_schema_refuses_unknown_keys_and_rules_without_one_kind(keys):
    assert schema_errors({"contract": "a", **keys})


@pytest.mark.parametrize(
    "name", [name for name, block in BLOCKS.items() if KEYS & set(re.findall(r"^(\w+):", block, re.MULTILINE))]
)
def test_a_block_in_the_docs_loads(name):
    data, path = data_of(BLOCKS[name]), Path("block.yaml")
    if "scenarios" in data:
        assert ScenarioSet.model_validate(data).tasks
        return
    if "cases" in data:
        path.write_text(json.dumps(data | {"contract": str(RULES / data["contract"])}))
        assert testing.run(*suites.read(path), Settings())["passed"]
        return
    # A fragment may lean on what a whole contract would have.
    named = re.findall(r"metric: rules\.([\w-]+)", BLOCKS[name])
    rules = [{"id": id_, "no_loops": {}} for id_ in dict.fromkeys(named)]
    whole = data if "contract" in data else {"contract": "a", "outcome": {"require": "a"}, "rules": rules} | data
    path.write_text(json.dumps(whole))
    assert checking.check(path)["contract"] == whole["contract"]
    assert schema_errors(whole) == []
