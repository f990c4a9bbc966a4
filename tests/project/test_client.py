"""spangate-client's files, run where only its own dependencies can be imported."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path
from runpy import run_path

import pyarrow.parquet as pq
import pytest
from packaging.requirements import Requirement

from spangate.server import child
from tests.conftest import ROOT
from tests.support import light_client
from tests.support.pipeline import cli

WHOLE, CLIENT = (tomllib.loads((ROOT / each / "pyproject.toml").read_text())["project"] for each in (".", "client"))
FILES = run_path(str(ROOT / "client/modules.py"))["files"](ROOT / "src")
COMMANDS = """
import json, sys, in_process
print(json.dumps([vars(in_process.run(arguments)) for arguments in json.loads(sys.argv[1])]))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for file in FILES:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "src" / file, folder / file)
    shutil.copy(ROOT / "tests/support/in_process.py", folder)
    pending = list(map(Requirement, CLIENT["dependencies"]))
    while pending:
        if (needed := pending.pop()).marker and not needed.marker.evaluate({"extra": ""}):
            continue
        installed = distribution(needed.name)
        pending += map(Requirement, installed.requires or [])
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__", *os.listdir(folder)}:  # noqa: PTH208
            (folder / top).symlink_to(installed.locate_file(top))
    return folder


def python(site, code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(site), "COLUMNS": "120"}
    command = [sys.executable, "-S", "-c", code, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def commands(site, *arguments):
    return [subprocess.CompletedProcess(**each) for each in json.loads(python(site, COMMANDS, json.dumps(arguments)))]


def test_it_has_the_version_and_the_bounds_of_the_whole_product():
    same = ("version", "requires-python", "scripts")
    assert [CLIENT[key] for key in same] == [WHOLE[key] for key in same]
    # The whole product has this exporter through opentelemetry-exporter-otlp.
    assert {each.replace("-proto-http", "") for each in CLIENT["dependencies"]} <= set(WHOLE["dependencies"])


def test_each_of_its_modules_needs_only_its_dependencies_and_any_other_says_how_to_get_the_whole(site):
    modules = [".".join(file.with_suffix("").parts) for file in FILES if file.suffix == ".py" and file.name[0] != "_"]
    code = f"""
import {", ".join(modules)}
for statement in ("import duckdb", "import spangate.gate", "from spangate.store import store", "spangate.open()"):
    try:
        exec(statement)
    except ImportError as error:
        print(error)
"""
    heavy, *left_out = python(site, code).splitlines()
    assert heavy == "No module named 'duckdb'"
    assert ["pip uninstall spangate-client" in line for line in left_out] == [True] * 3


def test_a_command_that_needs_the_whole_product_says_how_to_get_it(site):
    plan = ["canary", "plan", "--rules", "rules.yaml", "--failure-rate", "0.3"]
    on_a_store = (["sql", "FROM runs"], ["gate", "--rules", "rules.yaml", "--release", "v1"], ["canary", "list"])
    usage, *refused = commands(site, ["--help"], ["serve"], ["store", "size"], ["score"], plan, *on_a_store)
    assert "This is spangate-client" in usage.stdout
    for done in refused:
        assert done.returncode == 2
        assert done.stderr.startswith("error: ") and "pip uninstall spangate-client" in done.stderr
        assert ("--server URL" in done.stderr) == (done.args in on_a_store)
    assert not Path("spangate-data").exists()


def test_its_commands_give_what_the_whole_product_gives(site, monkeypatch):
    rules = light_client.write_rules()
    with child.running("store", "--rules", rules) as server:
        monkeypatch.setenv("SPANGATE_SERVER", server.http)
        cases = light_client.prepare(server)
        start = ["canary", "start", "c", "--release", "next", "--rules"]
        cases += [
            ([*start, "other.yaml"], 2),
            (["canary", "backtest", "--rules", "rules.yaml", "--release", "bad"], 0),
            (["canary", "wait", "c", "--timeout", "1s"], 1),
            (["canary", "list", "--format", "json"], 0),
        ]
        changes = [
            ["outcomes", "outcomes.csv"],
            [*start, "rules.yaml"],
            ["canary", "weight", "c", "0.5"],
            ["canary", "abort", "c", "--reason", "Customers complain."],
            ["canary", "close", "c"],
            ["sql", light_client.QUERY, "-o", "light.parquet"],
            ["gate", "--rules", "rules.yaml", "--release", "good", "-o", "gate.html", "-o", "gate.md"],
        ]
        done = commands(site, *changes, *(arguments for arguments, _ in cases))
        assert [(each.returncode, each.stderr) for each in done[: len(changes)]] == [(0, "")] * len(changes)
        assert done[0].stdout == "Loaded 45 outcomes.\n"
        for (arguments, code), light in zip(cases, done[len(changes) :], strict=True):
            whole = cli(*arguments, expect=code)
            assert (light.returncode, light.stdout, light.stderr) == (code, whole.stdout, whole.stderr)
        cli("sql", light_client.QUERY, "-o", "whole.parquet")
        assert "or upgrade the server" in cli("canary", "list", "--server", f"{server.http}/older", expect=2).stderr
    assert Path("light.parquet").read_bytes() == Path("whole.parquet").read_bytes()
    assert pq.read_metadata("light.parquet").num_rows == 2
    assert "</html>" in Path("gate.html").read_text() and "done" in Path("gate.md").read_text()
