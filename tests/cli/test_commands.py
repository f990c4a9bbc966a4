import csv
import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from spangate.store.store import Store
from tests.support.pipeline import cli, cli_json, ingest
from tests.support.spans import Trace, to_json

HOSTILE = "=cmd()\x1b[2J[red]\u202e"


def line(run_id):
    return json.dumps(to_json(Trace(run_id).finished())) + "\n"


def test_help_imports_nothing_heavy():
    code = "import sys, spangate.cli.main; print({'duckdb', 'pyarrow', 'polars', 'grpc', 'pydantic'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_query_imports_no_contract_and_through_a_server_no_store():
    code = """
import sys, spangate.app.remote_backend
print({"polars", "spangate.store.store"} & {*sys.modules})
import spangate.app.backend
print({"spangate.contract.model", "spangate.scoring.batch"} & {*sys.modules})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\nset()\n"


def test_ingest_keeps_what_it_can_read_and_names_the_rest():
    Path("a.jsonl").write_text(line("a") + "\n" + '{"run_id": "x"}\n' + line("b") + line("torn")[:50])
    Path("b.gz").write_bytes(gzip.compress((line("a") + line("c")).encode()))
    done = cli("ingest", "a.jsonl", "b.gz", expect=2)
    assert "a.jsonl, line 3: not an OTLP" in done.stderr
    assert "a.jsonl, line 5: invalid JSON" in done.stderr
    assert cli_json("sql", "SELECT run_id FROM runs ORDER BY 1") == [{"run_id": name} for name in "abc"]


def test_outcomes_name_the_bad_line():
    Path("o.jsonl").write_text('{"run_id": "a", "check": "c", "passed": true}\n{"run_id": "b", "check": "c"}\n')
    assert "o.jsonl:2: needs the key 'passed'" in cli("outcomes", "o.jsonl", expect=2).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ingest", "absent.jsonl"], "absent.jsonl: No such file"),
        (["gate", "--rules", "absent.yaml", "--release", "v1"], "absent.yaml: No such file"),
        (["gate", "--release", "v1"], "--rules"),
        (["sql", "SELECT nope FROM runs"], "nope"),
        (["sql", "SELECT 1", "-o", "no/such/folder.csv"], "No such file"),
        (["show", "absent"], "no run 'absent'"),
    ],
)
def test_errors_exit_with_2_and_no_traceback(arguments, words):
    Store("spangate-data")
    stderr = cli(*arguments, expect=2).stderr
    assert words in stderr
    assert "Traceback" not in stderr


def test_text_from_traces_stays_text_in_every_output(store):
    trace = Trace(HOSTILE, release=HOSTILE)
    trace.tool(HOSTILE, {"id": 107505301260286111}, HOSTILE)
    ingest(store, trace.finished())
    Path("c.yaml").write_text("{contract: c, rules: [{id: none, severity: blocker, allow_tools: []}]}")
    select = "SELECT name, 'NaN'::DOUBLE AS nan, -1 AS number, MAP {'k': 'v'} AS map, "
    select += "start_time, 2::HUGEINT AS big FROM steps"
    at = ("--store", store.path)
    for arguments, code in (
        (["score", "--rules", "c.yaml"], 0),
        (["gate", "--rules", "c.yaml", "--release", HOSTILE], 1),
        (["show", HOSTILE], 0),
        (["sql", select], 0),
    ):
        shown = cli(*arguments, *at, expect=code).stdout
        assert "[red]" in shown
        assert not {"\x1b", "\u202e"} & set(shown)
    expected = {
        "name": HOSTILE,
        "nan": "NaN",
        "number": -1,
        "map": {"k": "v"},
        "start_time": "2025-06-15T15:06:40Z",
        "big": 2,
    }
    assert cli_json("sql", select, *at) == [expected]
    assert list(csv.reader(io.StringIO(cli("sql", select, *at, "--format", "csv").stdout)))[1][:3] == [
        f"'{HOSTILE}",
        "NaN",
        "-1",
    ]
    cli("sql", select, *at, "-o", "out.parquet")
    assert pq.read_table("out.parquet")["name"].to_pylist() == [HOSTILE]
    report = cli_json("show", trace.trace_id.hex(), *at)
    assert (report["first_divergence"]["step"], report["steps"][0]["arguments"]) == (
        1,
        '{"id": 107505301260286111}',
    )


def test_an_inconclusive_gate_exits_with_3():
    Store("spangate-data")
    Path("c.yaml").write_text("contract: c")
    assert cli_json("gate", "--rules", "c.yaml", "--release", "v1", expect=3)["decision"] == "inconclusive"
