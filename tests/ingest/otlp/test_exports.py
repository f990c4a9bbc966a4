"""The exports of Langfuse, Phoenix and LangSmith. tests/frameworks/exports wrote the samples."""

import gzip
import io
import json
import random
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import pyarrow as pa
import pytest

from spangate.core import clock
from spangate.errors import SpangateError
from spangate.ingest import files
from spangate.ingest.importers import cells
from spangate.ingest.otlp import batch, json_arrays
from spangate.ingest.otlp.schema import LOGS
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig
from tests.support.pipeline import cli, cli_json

SAMPLES = Path(__file__).parents[2] / "frameworks" / "recordings" / "exports"
NAMES = sorted(path.name for path in SAMPLES.iterdir())
TRACE = "0199a1b2c3d470008000000000000001"


def sample(name):
    path = SAMPLES / name
    return [file.read_bytes() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


def rows(name):
    return [json.loads(line) for line in sample(name)[0].splitlines()]


def lines(found):
    return "\n".join(map(json.dumps, found)).encode()


def read(*contents):
    seen = files.rows.Seen()
    records = [record for data in contents for record in files.records(io.BytesIO(data), seen)]
    problems = [f"{r.place}: {r.content}" for r in records if isinstance(r.content, SpangateError)]
    decoded = batch.decode([r.content for r in records if isinstance(r.content, batch.Request)], clock.now_us())
    assert not any(result.count for result in decoded.results)
    return decoded.rows.get("spans"), problems + list(map(str, seen.problems()))


def scores(spans):
    found = {row["span_id"]: row["events"] for row in spans.to_pylist(maps_as_pydicts="strict")}
    events = [event for each in found.values() for event in each if event["name"] == "gen_ai.evaluation.result"]
    return [cells.under("gen_ai.evaluation.", event["attributes"]) for event in events]


OBSERVATIONS = json.loads(sample("langfuse-download.json")[0])["observations"]
(WHOLE_TRACE,) = rows("langfuse-trace.json")
LISTED_TRACE = WHOLE_TRACE | {"observations": [row["id"] for row in OBSERVATIONS], "scores": ["score-1"]}
RUNS = rows("langsmith-runs.jsonl")
BAD_TOOL = [row | {"startTime": "01/09/2026"} if row["type"] == "TOOL" else row for row in OBSERVATIONS]
OLD_TRACE = WHOLE_TRACE | {
    "id": "my-trace",
    "observations": [
        row | {"id": f"call {row['id']}", "traceId": "my-trace", "parentObservationId": None}
        for row in WHOLE_TRACE["observations"][1:]
    ],
    "scores": [],
}
WHOLE = {
    **{name: sample(name) for name in NAMES},
    "every Langfuse form at once": [data for name in NAMES if "langfuse" in name for data in sample(name)],
    "every Phoenix form at once": [data for name in NAMES if "phoenix" in name for data in sample(name)],
    "every LangSmith form at once": [data for name in NAMES if "langsmith" in name for data in sample(name)],
    "gzipped Parquet": [gzip.compress(sample("phoenix-frame.parquet")[0])],
    "a CSV file with a title": [b"Traces of September\n\n" + sample("langsmith-frame.csv")[0]],
    "a file a row": [lines([run]) for run in RUNS],
    "a list of traces, then their observations": [lines([{"data": [LISTED_TRACE]}]), lines(OBSERVATIONS)],
    "a bad row, then a good copy": [lines(BAD_TOOL), lines(OBSERVATIONS)],
    "a running trace, then the finished one": [lines(run | {"end_time": None} for run in RUNS[-1:]), lines(RUNS)],
    "a trace with ids of its own and no top observation": [lines([OLD_TRACE])],
    "the older download": [lines([{"trace": LISTED_TRACE, "observations": WHOLE_TRACE["observations"]}])],
}
PARTIAL = {
    "no last page": [sample("langfuse-pages.jsonl")[0].splitlines()[0]],
    "no root run": [lines(RUNS[:-1])],
    "a listed observation is missing": [lines([LISTED_TRACE, *OBSERVATIONS[:3]])],
    "a bad row": [lines(BAD_TOOL)],
    "a torn array": [json.dumps(OBSERVATIONS).encode()[:-200]],
    "a torn CSV file": [sample("langfuse-table.csv")[0][:-200]],
    "a running trace": [lines([*RUNS[:-1], RUNS[-1] | {"end_time": None}])],
    "neither content nor status": [
        lines(run | dict.fromkeys(("inputs", "outputs", "status", "error")) for run in RUNS)
    ],
}


@cache
def built():
    """Each case is given a trace id of its own, so that one build serves them all."""
    cases = {f"{number + 1:032x}": name for number, name in enumerate(WHOLE | PARTIAL)}
    tables = []
    for trace_id, name in cases.items():
        spans, _ = read(*(WHOLE | PARTIAL)[name])
        assert len(set(spans["trace_id"].to_pylist())) == 1, name
        tables.append(spans.set_column(0, "trace_id", pa.array([trace_id] * spans.num_rows)))
    result = build(pa.concat_tables(tables), LOGS.empty_table(), BuildConfig())
    runs, steps = result.runs.to_pylist(maps_as_pydicts="strict"), result.steps.to_pylist()
    assert len(runs) == len(cases)
    return {cases[run["run_id"]]: (run, [step for step in steps if step["run_id"] == run["run_id"]]) for run in runs}


@pytest.mark.parametrize("name", WHOLE)
def test_every_form_gives_the_same_run(name):
    run, steps = built()[name]
    expected = {"evidence_gap": None, "clock_problem": None, "final_answer": "I could not refund order 7."}
    expected |= {"release": "v2", "environment": "production", "conversation_id": "s1", "user_id": "ana"}
    expected |= {"task_id": "refund-7", "input_tokens": 200, "output_tokens": 20, "cost_usd": 0.5, "model": "gpt-4o"}
    assert {column: run[column] for column in expected} == expected
    assert [(step["kind"], step["status"]) for step in steps] == [("model", "ok"), ("tool", "error"), ("model", "ok")]
    tool = steps[1]
    assert (tool["name"], json.loads(tool["arguments"])) == ("refund", {"order": 7})
    assert tool["error_message"] == "TimeoutError: the bank did not answer"
    assert tool["start_time"] == datetime(2026, 9, 1, 12, 0, 3, 250_000, UTC)


@pytest.mark.parametrize("name", PARTIAL)
def test_a_trace_that_is_cut_off_is_partial(name):
    assert built()[name][0]["evidence"] == "partial"


@pytest.mark.parametrize("name", NAMES)
def test_a_sample_has_no_problem_and_keeps_its_trace_id(name):
    spans, problems = read(*sample(name))
    assert (problems, set(spans["trace_id"].to_pylist())) == ([], {TRACE})


@pytest.mark.parametrize(
    "names",
    [
        ["langfuse-trace.json", "langfuse-download.json", "langfuse-blob"],
        ["phoenix-cli.json", "phoenix-download.jsonl"],
        [name for name in NAMES if "langsmith" in name],
    ],
)
def test_a_score_is_one_evaluation_in_however_many_exports(names):
    expected = [{"name": "polite", "score.value": "0.5", "explanation": "Curt."}]
    for contents in (*map(sample, names), [data for name in names for data in sample(name)]):
        assert scores(read(*contents)[0]) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"dataType": "CATEGORICAL", "value": 0, "stringValue": "rude"}, {"score.label": "rude"}),
        ({"dataType": "CATEGORICAL", "value": "rude", "configId": "c"}, {"score.label": "rude"}),
        ({"dataType": "BOOLEAN", "value": 1.0}, {"score.value": "1", "score.label": "True"}),
        ({"dataType": "BOOLEAN", "value": False}, {"score.value": "0", "score.label": "False"}),
        ({"dataType": "TEXT", "value": "Too short."}, {"explanation": "Too short."}),
        ({"dataType": "NUMERIC", "value": 0}, {"score.value": "0"}),
    ],
)
def test_each_type_of_langfuse_score(fields, expected):
    spans, problems = read(lines([{"id": "s", "name": "tone", "subject": {"kind": "trace", "id": TRACE}, **fields}]))
    assert (scores(spans), problems) == ([{"name": "tone", **expected}], [])


def test_langfuse_gives_back_what_another_tracer_sent():
    original = {"gen_ai.tool.name": "refund"}
    nested = {"attributes": original, "resourceAttributes": {"service.name": "shop"}, "scope": {"name": "tracer"}}
    dotted = {key: value for name in nested for key, value in cells.flattened(name, nested[name]).items()}
    for metadata in (nested, json.dumps(nested), dotted):
        (span,) = read(lines([OBSERVATIONS[2] | {"metadata": metadata}]))[0].to_pylist(maps_as_pydicts="strict")
        assert (span["span_id"], span["scope_name"]) == (OBSERVATIONS[2]["id"], "tracer")
        assert (span["resource"]["service.name"], span["attributes"]["gen_ai.tool.name"]) == ("shop", "refund")


@pytest.mark.parametrize(
    ("row", "advice"),
    [
        (LISTED_TRACE, "has no observations"),
        (RUNS[-1], "without is_root"),
        (rows("phoenix-frame.jsonl")[-1], "root_spans_only"),
    ],
)
def test_an_export_without_steps_says_what_to_export(row, advice):
    (problem,) = read(lines([row]))[1]
    assert advice in problem


def test_a_bad_row_is_named_and_costs_no_other():
    spans, problems = read(json.dumps({"data": BAD_TOOL, "meta": {}}).encode())
    assert problems == [
        "line 1, item 3: the row '0000000000000003' cannot be read: start_time is '01/09/2026', "
        "which is not a time such as 2026-01-31T09:30:00.250Z"
    ]
    assert spans["name"].to_pylist() == ["support", "chat", "expected", "chat"]


@pytest.mark.parametrize("damage", [b'"refund', b"refund", b'{"refund"'])
def test_damage_in_a_printed_array_costs_one_element(damage):
    spans, problems = read(json.dumps(OBSERVATIONS, indent=2).encode().replace(b'"refund"', damage))
    assert len(problems) == 1
    assert "item 3" in problems[0]
    assert spans["name"].to_pylist() == ["support", "chat", "expected", "chat"]


def test_a_torn_page_costs_no_later_page():
    first, second = sample("langfuse-pages.jsonl")[0].splitlines()
    for length in range(20, len(first), 37):
        spans, problems = read(first[:length] + b"\n" + second)
        assert problems, length
        assert "support" in spans["name"].to_pylist(), length


def test_the_elements_of_an_array_do_not_depend_on_how_it_is_read(monkeypatch):
    chance = random.Random(0)

    def value(depth):
        if not depth:
            return "".join(chance.choices('[]{}",\\\né ', k=chance.randrange(40)))
        return chance.choice([[value(depth - 1), None], {value(0): value(depth - 1), "n": 1.5}])

    for _ in range(100):
        monkeypatch.setattr(json_arrays, "_CHUNK_BYTES", chance.randrange(3, 600))
        values = [{"v": value(chance.randrange(4))} for _ in range(chance.randrange(12))]
        text = json.dumps(values, indent=chance.choice([None, 0, 2]), ensure_ascii=False).encode()
        assert [json.loads(body) for _, body in json_arrays.elements(io.BufferedReader(io.BytesIO(text)))] == values


def test_a_large_array_is_read_a_piece_at_a_time():
    file = io.BytesIO(json.dumps([OBSERVATIONS[1] | {"input": "x" * 50_000}] * 200).encode())
    records = files.records(file)
    assert next(records).size < 2 << 20
    assert file.tell() < 4 << 20


def test_a_wrong_value_in_any_field_raises_nothing():
    chance = random.Random(0)
    good = [*OBSERVATIONS, WHOLE_TRACE, *WHOLE_TRACE["scores"], *RUNS, *rows("phoenix-frame.jsonl")]
    good += [*rows("phoenix-download.jsonl"), *rows("phoenix-cli.json")[0]]
    wrong = [None, "", 0, -1.5, 10**30, True, "{", "\ud800", '["\\ud800"]', [], [1], [{}], {}, {"a": {"b": None}}]
    spoiled = [row | {chance.choice(list(row)): chance.choice(wrong)} for row in good * 60]
    spans, problems = read(lines(spoiled))
    assert problems
    assert spans.num_rows > len(spoiled)


def test_a_folder_is_loaded_here_or_through_a_server(store, shared_server):
    for place in (["--store", store.location], ["--server", shared_server[0].http]):
        assert cli_json("ingest", SAMPLES / "langfuse-blob", *place)["spans"] == 6
    found = cli_json("sql", "SELECT run_id, name FROM evaluations", "--store", store.location)
    assert found == [{"run_id": TRACE, "name": "polite"}]
    done = cli("ingest", SAMPLES / "langfuse-blob" / "traces.json", "--store", store.location, expect=2)
    assert "has no observations" in done.stderr
