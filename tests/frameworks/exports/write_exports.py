"""Write one refund as each product exports it, with the products' own clients. Nothing here uses the network.

Run it in an environment with requirements.txt: python write_exports.py ../recordings/exports

No server runs. The rows that one would return are made here, and pass through the clients' models and serializers.
"""

import csv
import importlib.metadata
import importlib.util
import json
import sys
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import httpx
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from langfuse.api.client import LangfuseAPI
from langsmith import schemas
from langsmith.types.run import Run
from phoenix.client import Client

START = datetime(2026, 9, 1, 12, tzinfo=UTC)
TRACE = "0199a1b2c3d470008000000000000001"
ANSWER, ERROR = "I could not refund order 7.", "TimeoutError: the bank did not answer"
ASKED = {"role": "user", "content": "Refund order 7."}
FUNCTION = {"name": "refund", "arguments": '{"order": 7}'}
CALLED = {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "type": "function", "function": FUNCTION}]}
FAILED = {"role": "tool", "tool_call_id": "c1", "content": ERROR}
ANSWERED = {"role": "assistant", "content": ANSWER}
METADATA = {"eval.task.id": "refund-7", "tier": "gold"}
# A kind, a name, the second of the start and the end, the input and the output.
STEPS = [
    ("agent", "support", 0, 9, ASKED["content"], ANSWER),
    ("model", "chat", 1, 2, [ASKED], CALLED),
    ("tool", "refund", 3, 4, {"order": 7}, None),
    ("model", "chat", 5, 6, [ASKED, CALLED, FAILED], ANSWERED),
]


def at(second):
    return START + timedelta(seconds=second, milliseconds=250)


def span_id(number):
    return f"{number + 1:016d}"


def lines(path, texts):
    path.write_text("".join(f"{text}\n" for text in texts))


def mock(answer):
    return httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(lambda request: answer))


def quoted_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(rows[0])
        for row in rows:
            writer.writerow(v if v is None or isinstance(v, str) else json.dumps(v) for v in row.values())


def langfuse(folder):
    def iso(second):
        return at(second).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def api(body):
        return LangfuseAPI(base_url="http://127.0.0.1", httpx_client=mock(httpx.Response(200, json=body)))

    who = {"userId": "ana", "sessionId": "s1", "release": "v2", "environment": "production", "tags": ["web"]}
    observations = [
        {
            "id": span_id(number),
            "traceId": TRACE,
            "projectId": "p",
            "type": "GENERATION" if kind == "model" else kind.upper(),
            "name": name,
            "startTime": iso(start),
            "endTime": iso(end),
            "parentObservationId": span_id(0) if number else None,
            "level": "ERROR" if kind == "tool" else "DEFAULT",
            "statusMessage": ERROR if kind == "tool" else None,
            "environment": "production",
            "model": "gpt-4o" if kind == "model" else None,
            "modelParameters": {},
            "input": given,
            "output": result,
            "metadata": {},
            "usage": {"input": 0, "output": 0, "total": 0},
            "usageDetails": {"input": 60, "input_cached_tokens": 40, "output": 10, "total": 110}
            if kind == "model"
            else {},
            "costDetails": {"total": 0.25} if kind == "model" else {},
        }
        for number, (kind, name, start, end, given, result) in enumerate(STEPS)
    ]
    score = {"id": "score-1", "traceId": TRACE, "name": "polite", "value": 0.5, "comment": "Curt.", "source": "EVAL"}
    score |= {"dataType": "NUMERIC", "environment": "production", "metadata": {}}
    score |= dict.fromkeys(("timestamp", "createdAt", "updatedAt"), iso(86400))
    trace = {"id": TRACE, "timestamp": iso(0), "name": "support", "metadata": METADATA, "public": False, **who}
    whole = trace | {"htmlPath": "/", "observations": observations, "scores": [score]}
    got = api(whole).trace.get(TRACE)
    (folder / "langfuse-trace.json").write_text(got.json())
    lines(folder / "langfuse-trace-dump.jsonl", [json.dumps(got.model_dump(), default=str)])

    def as_text(value):
        return value if value is None or isinstance(value, str) else json.dumps(value)

    rows = [
        {name: value for name, value in row.items() if name != "usage"}
        | {"input": as_text(row["input"]), "output": as_text(row["output"]), "metadata": METADATA, **who}
        for row in observations
    ]
    pages = [api({"data": part, "meta": {}}).observations.get_many() for part in (rows[:1:-1], rows[1::-1])]
    lines(folder / "langfuse-pages.jsonl", [page.model_dump_json() for page in pages])

    # These follow the server's source: its UI download, table export and blob storage export.
    (folder / "langfuse-download.json").write_text(json.dumps({"observations": rows, "scores": [score]}, indent=2))
    quoted_csv(folder / "langfuse-table.csv", [row | {"comments": [], "polite": [0.5]} for row in rows])

    def stored(row):
        row = {"".join(f"_{c.lower()}" if c.isupper() else c for c in name): value for name, value in row.items()}
        times = {
            name: row[name].replace("T", " ")[:-1] for name in ("start_time", "end_time", "timestamp") & row.keys()
        }
        return row | times

    blob = folder / "langfuse-blob"
    blob.mkdir(exist_ok=True)
    quoted_csv(blob / "observations.csv", [stored(row) for row in observations])
    lines(blob / "scores.jsonl", [json.dumps(stored(score))])
    (blob / "traces.json").write_text(json.dumps([stored(trace)]))


def phoenix_module(path):
    """Importing the server's package would need all of its dependencies."""
    location = importlib.metadata.distribution("arize-phoenix").locate_file(f"phoenix/{path}.py")
    spec = importlib.util.spec_from_file_location(path.replace("/", "_"), location)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def phoenix_exports(spans):
    """The dataframe and the list that the client returns, for spans with flat attributes."""
    nesting, tables = phoenix_module("trace/attributes"), phoenix_module("utilities/json")
    rows, listed = [], []
    for span in spans:
        stored = nesting.unflatten(nesting.load_json_strings(span["attributes"].items()))
        flat = nesting.flatten(stored, recurse_on_sequence=True, json_string_attributes=nesting.JSON_STRING_ATTRIBUTES)
        columns = nesting.unflatten(nesting.load_json_strings(flat), prefix_exclusions=nesting.SEMANTIC_CONVENTIONS)
        attributes = dict(nesting.flatten(stored, recurse_on_sequence=True))
        span = span | {"span_kind": attributes.pop("openinference.span.kind", "UNKNOWN")}
        times = {name: span[name].isoformat() for name in ("start_time", "end_time")}
        listed.append(span | times | {"attributes": attributes})
        rows.append(
            {name: value for name, value in span.items() if name not in ("attributes", "context")}
            | {f"context.{name}": value for name, value in span["context"].items()}
            | {f"attributes.{name}": value for name, value in columns.items()}
        )
    table = tables.encode_df_as_json_string(pd.DataFrame(rows).set_index("context.span_id", drop=False))
    body = f"--b\r\nContent-Type: application/json\r\n\r\n{table}\r\n--b--\r\n"
    frame = httpx.Response(200, text=body, headers={"Content-Type": "multipart/mixed; boundary=b"})
    page = httpx.Response(200, json={"data": listed, "next_cursor": None})
    return (
        Client(http_client=mock(frame)).spans.get_spans_dataframe(project_identifier="p"),
        Client(http_client=mock(page)).spans.get_spans(project_identifier="p", limit=len(spans)),
    )


def phoenix(folder):
    def messages(side, said):
        for number, message in enumerate(said):
            prefix = f"llm.{side}_messages.{number}.message."
            yield from ((prefix + key, value) for key, value in message.items() if isinstance(value, str))
            for call in message.get("tool_calls", ()):
                yield f"{prefix}tool_calls.0.tool_call.id", call["id"]
                yield from ((f"{prefix}tool_calls.0.tool_call.function.{k}", v) for k, v in call["function"].items())

    spans = []
    for number, (kind, name, start, end, given, result) in enumerate(STEPS):
        attributes = {"openinference.span.kind": "LLM" if kind == "model" else kind.upper()}
        if kind == "agent":
            attributes |= {"input.value": given, "output.value": result, "metadata": json.dumps(METADATA)}
            attributes |= {"session.id": "s1", "user.id": "ana", "tag.tags": ["web"], "gen_ai.agent.version": "v2"}
            attributes |= {"deployment.environment.name": "production"}
        elif kind == "tool":
            attributes |= {"tool.name": name, "input.value": json.dumps(given)}
        else:
            attributes |= {"llm.model_name": "gpt-4o", "llm.token_count.prompt": 100, "llm.token_count.completion": 10}
            attributes |= {"llm.token_count.prompt_details.cache_read": 40, "llm.cost.total": 0.25}
            attributes |= dict([*messages("input", given), *messages("output", [result])])
        raised = {"name": "exception", "timestamp": at(end).isoformat(), "attributes": {"exception.message": ERROR}}
        spans.append(
            {
                "name": name,
                "context": {"span_id": span_id(number), "trace_id": TRACE},
                "parent_id": span_id(0) if number else None,
                "start_time": at(start),
                "end_time": at(end),
                "status_code": "ERROR" if kind == "tool" else "OK",
                "status_message": ERROR if kind == "tool" else "",
                "events": [raised] if kind == "tool" else [],
                "attributes": attributes,
            }
        )
    frame, listed = phoenix_exports(spans[::-1])
    frame.to_parquet(folder / "phoenix-frame.parquet")
    frame.to_json(folder / "phoenix-frame.jsonl", orient="records", lines=True)
    frame.to_json(folder / "phoenix-frame.json")
    local = {name: frame[name].dt.tz_convert(timezone(timedelta(hours=-7))) for name in ("start_time", "end_time")}
    frame.assign(**local).to_csv(folder / "phoenix-frame.csv")
    (folder / "phoenix-spans.json").write_text(json.dumps(listed))

    # These follow the source of the command line and the UI.
    result = {"score": 0.5, "explanation": "Curt."}
    trace = {"traceId": TRACE, "spans": listed, "rootSpan": listed[-1], "endTime": at(9).isoformat()}
    trace["annotations"] = [{"name": "polite", "result": result}]
    (folder / "phoenix-cli.json").write_text(json.dumps([trace]))
    listed[-1]["attributes"] |= {
        f"trace.annotations.0.annotation.{key}": value for key, value in {"name": "polite", **result}.items()
    }
    lines(folder / "phoenix-download.jsonl", map(json.dumps, listed))


def langsmith(folder):
    def run_id(number):
        # Version 7 UUIDs from one millisecond.
        return f"0199a1b2-c3d4-7000-8000-{number + 1:012d}"

    def place(number):
        return f"{at(STEPS[number][2]):%Y%m%dT%H%M%S%fZ}{run_id(number)}"

    metadata = METADATA | {"thread_id": "s1", "user_id": "ana", "revision_id": "v2", "environment": "production"}
    rows = []
    for number, (kind, name, start, end, given, result) in enumerate(STEPS):
        calls = {"agent": 2, "model": 1, "tool": 0}[kind]
        inputs, outputs = {
            "agent": ({"input": given}, {"output": result}),
            "model": ({"messages": given}, {"choices": [{"message": result}]}),
            "tool": (given, None),
        }[kind]
        stats = {"polite": {"n": 1, "avg": 0.5, "values": {}, "comments": ["Curt."]}}
        rows.append(
            {
                "id": run_id(number),
                "trace_id": run_id(0),
                "parent_run_id": run_id(0) if number else None,
                "dotted_order": f"{place(0)}.{place(number)}" if number else place(0),
                "name": name,
                "run_type": {"agent": "chain", "model": "llm", "tool": "tool"}[kind],
                "start_time": at(start).replace(tzinfo=None),
                "end_time": at(end).replace(tzinfo=None),
                "status": "error" if kind == "tool" else "success",
                "error": ERROR if kind == "tool" else None,
                "inputs": inputs,
                "outputs": outputs,
                "extra": {"metadata": metadata | ({"ls_model_name": "gpt-4o"} if kind == "model" else {})},
                "tags": ["web"],
                "prompt_tokens": 100 * calls,
                "completion_tokens": 10 * calls,
                "total_cost": 0.25 * calls,
                "feedback_stats": None if number else stats,
            }
        )
    runs = [schemas.Run(**row) for row in rows]
    lines(folder / "langsmith-runs.jsonl", [run.model_dump_json() for run in reversed(runs)])
    tree = schemas.Run(**rows[0], child_runs=runs[1:])
    (folder / "langsmith-tree.json").write_text(json.dumps(tree.model_dump(), default=str))
    pd.DataFrame([run.model_dump(mode="json") for run in runs]).to_csv(folder / "langsmith-frame.csv")
    queried = [
        {name: value for name, value in row.items() if name != "parent_run_id"}
        | {name: row[name].upper() for name in ("run_type", "status")}
        | {"parent_run_ids": [run_id(0)] if row["parent_run_id"] else [], "dotted_order": None}
        for row in rows
    ]
    lines(folder / "langsmith-query.jsonl", [Run(**row).model_dump_json() for row in queried])

    # These follow the command line's source and the documentation of bulk exports.
    same = ("trace_id", "name", "run_type", "parent_run_id", "status", "tags", "inputs", "outputs", "error")
    printed = [
        {name: row[name] for name in (*same, "feedback_stats")}
        | {name: f"{row[name].isoformat()}Z" for name in ("start_time", "end_time")}
        | {"run_id": row["id"], "custom_metadata": row["extra"]["metadata"], "costs": {"total_cost": row["total_cost"]}}
        | {"token_usage": {name: row[name] for name in ("prompt_tokens", "completion_tokens")}}
        for row in rows
    ]
    (folder / "langsmith-cli.json").write_text(json.dumps({"run_count": 4, "runs": printed, "trace_id": run_id(0)}))
    bulk = [{name: json.dumps(v) if isinstance(v, dict) else v for name, v in row.items()} for row in rows]
    pq.write_table(pa.Table.from_pylist(bulk), folder / "langsmith-bulk.parquet")


if __name__ == "__main__":
    for write in (langfuse, phoenix, langsmith):
        write(Path(sys.argv[1]))
