"""LangSmith's runs and feedback, in the attributes that its own OpenTelemetry exporter writes."""

from collections.abc import Iterator
from typing import Any

from spangate.ingest.importers import cells
from spangate.ingest.importers.spans import Span, awaiting, evaluation, otlp_id, resource_in
from spangate.ingest.otlp.from_json import Json

NO_STEPS = (
    "this LangSmith export has only root runs, without their model and tool calls. Load the others too: call "
    "list_runs without is_root, or run `langsmith trace export DIR --full`"
)

# LangSmith makes a UUID from the id of an OpenTelemetry span by putting this before it.
_PADDING = "00000000-0000-0000-"


def recognizes(row: Json) -> bool:
    return _is_feedback(row) or ("run_type" in row and not row.keys().isdisjoint(("id", "run_id")))


def ids(row: Json) -> tuple[str, str] | None:
    return None if _is_feedback(row) else (_trace_id(row), _span_id(cells.first(row, "id", "run_id")))


def convert(row: Json) -> Iterator[Span | Json]:
    if _is_feedback(row):
        yield from _feedback(row)
        return
    span = _run(row)
    is_call = span.attributes["langsmith.span.kind"] in ("llm", "tool")
    # Only the first copy of a span counts, so a chain that is still running waits for a later export.
    yield span if span.end or is_call else awaiting(span.trace_id, span.span_id)
    yield from _feedback_stats(row, span)
    children = cells.items(row.get("child_runs"))
    trace = cells.first(row, "trace_id", "id", "run_id")
    for child in children:
        known = {"trace_id": trace, "parent_run_id": cells.first(row, "id", "run_id")}
        yield child | {name: value for name, value in known.items() if cells.is_blank(child.get(name))}
    if span.parent_id is None and not children:
        yield from (awaiting(span.trace_id, _span_id(child)) for child in cells.items(row.get("child_run_ids")))


def _is_feedback(row: Json) -> bool:
    return {"id", "key", "run_id", "score"} <= row.keys()


def _lineage(row: Json) -> list[str]:
    """The ids from the root down to this run. Each part of `dotted_order` is a time, then Z, then an id."""
    return [part.partition("Z")[2] for part in cells.text(cells.first(row, "dotted_order") or "").split(".") if part]


def _parent(row: Json) -> Any:
    ancestors = _lineage(row)[:-1] or cells.items(row.get("parent_run_ids"))
    return cells.first(row, "parent_run_id") or (ancestors[-1] if ancestors else None)


def _trace_id(row: Json) -> str:
    own = None if _parent(row) else cells.first(row, "id", "run_id")
    return otlp_id(cells.first(row, "trace_id") or next(iter(_lineage(row)), own), 32)


def _span_id(run_id: Any) -> str:
    """A UUID is hashed, not cut short: the first halves of two version 7 UUIDs of one millisecond can be equal."""
    text = "" if run_id is None else cells.text(run_id).lower()
    return otlp_id(text.removeprefix(_PADDING).replace("-", ""), 16)


def _run(row: Json) -> Span:
    kind, name, parent = cells.text(row["run_type"]).lower(), cells.text(cells.first(row, "name") or ""), _parent(row)
    span_id = _span_id(cells.first(row, "id", "run_id"))
    span = Span(_trace_id(row), span_id, None if parent is None else _span_id(parent), name)
    span.start, span.end = cells.nanos(row, "start_time"), cells.nanos(row, "end_time")
    span.is_detail = parent is not None or kind in ("llm", "tool")
    span.lossy = all(row.get(field) is None for field in ("inputs", "outputs", "status", "error"))
    if error := cells.first(row, "error", "error_preview"):
        span.status, span.message = "ERROR", error
        span.events = [("exception", span.end, {"exception.type": "Exception", "exception.message": error})]
    else:
        span.status = {"success": "OK", "error": "ERROR"}.get(cells.text(row.get("status")).lower(), "UNSET")
    extra = cells.mapping(row.get("extra"))
    metadata = cells.mapping(extra.get("metadata")) | cells.mapping(cells.first(row, "metadata", "custom_metadata"))
    span.resource = resource_in(metadata)
    span.scope = {"name": "langsmith"}
    inputs, outputs = (cells.structure(cells.first(row, side)) for side in ("inputs", "outputs"))
    metadata = {"thread_id": cells.first(row, "thread_id")} | metadata | cells.eval_attributes(metadata)
    span.attributes = {
        "langsmith.span.kind": kind,
        "langsmith.trace.name": name,
        "langsmith.trace.session_id": cells.first(row, "session_id", "project_id"),
        "langsmith.span.tags": ", ".join(map(cells.text, cells.items(row.get("tags")))) or None,
        "langsmith.reference_example_id": cells.first(row, "reference_example_id"),
        "gen_ai.prompt": inputs,
        "gen_ai.completion": outputs,
        **{f"langsmith.metadata.{key}": value for key, value in metadata.items()},
    }
    if kind == "tool":
        call_id = cells.first(metadata | extra, "tool_call_id")
        span.attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}
    elif kind == "llm":
        span.attributes |= _model_call(row, metadata, cells.mapping(extra.get("invocation_params")), outputs)
    return span


def _model_call(row: Json, metadata: Json, parameters: Json, outputs: Any) -> Json:
    """Only these get the tokens and the cost. On any other run, LangSmith gives the sum of those below it."""
    # The command line groups these fields.
    row = row | cells.mapping(row.get("token_usage")) | cells.mapping(row.get("costs"))
    response = cells.mapping(outputs)
    usage = cells.mapping(response.get("usage_metadata") or metadata.get("usage_metadata"))
    tokens = [cells.number(row.get(name), name) for name in ("prompt_tokens", "completion_tokens")]
    if not any(tokens):
        # Zeros mean that LangSmith was told no usage.
        tokens = [cells.number(usage.get(name), name) for name in ("input_tokens", "output_tokens")]
    details = cells.mapping(row.get("prompt_token_details") or usage.get("input_token_details"))
    details = cells.mapping(details.get("raw")) or details
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": metadata.get("ls_provider"),
        "gen_ai.request.model": metadata.get("ls_model_name") or cells.first(parameters, "model", "model_name"),
        "gen_ai.response.model": response.get("model"),
        "gen_ai.response.id": response.get("id"),
        "gen_ai.tool.definitions": parameters.get("tools") or None,
        "gen_ai.usage.input_tokens": tokens[0],
        "gen_ai.usage.output_tokens": tokens[1],
        "gen_ai.usage.cache_read.input_tokens": details.get("cache_read"),
        "gen_ai.usage.cache_creation.input_tokens": cells.first(details, "cache_creation", "cache_write"),
        "gen_ai.usage.cost": cells.number(row.get("total_cost"), "total_cost") or None,
    }


def _feedback_stats(row: Json, span: Span) -> Iterator[Span]:
    """A run has only a summary for each key: the mean of the scores, and how often each label was given."""
    for name, given in cells.mapping(row.get("feedback_stats")).items():
        stats = cells.mapping(given)
        labels = {label: count for label, count in cells.mapping(stats.get("values")).items() if count}
        label = max(sorted(labels), key=labels.__getitem__, default=None)
        comments = "\n".join(cells.text(comment) for comment in cells.items(stats.get("comments")) if comment)
        if (value := stats.get("avg")) is not None or label is not None:
            yield _evaluation(span.trace_id, span.span_id, span.end, name, value, label, comments)


def _feedback(row: Json) -> Iterator[Span]:
    # Feedback on a whole experiment is about no one run.
    if run := cells.first(row, "run_id"):
        trace_id, time = otlp_id(cells.first(row, "trace_id") or run, 32), cells.nanos(row, "created_at")
        score = {"true": 1, "false": 0}.get(str(row["score"]).lower(), row["score"])
        yield _evaluation(trace_id, _span_id(run), time, row["key"], score, row.get("value"), row.get("comment"))


def _evaluation(trace_id: str, about: str, time: int | None, name: Any, value: Any, label: Any, why: Any) -> Span:
    # One piece of feedback and the summary of just that piece are the same result.
    key = [about, name, cells.number(value, "the score"), label or None]
    return evaluation(trace_id, about, key, time, name=name, value=value, label=label, explanation=why)
