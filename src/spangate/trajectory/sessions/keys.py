"""Which spans and log records are a coding agent's, and of which session. All of it works on whole columns.

A session's key is the start of the trace id that is made up for each of its prompts, so a run leads to its session.
"""

import hashlib
import re

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

CLAUDE_CODE, CODEX, GEMINI_CLI = "claude_code", "codex", "gemini_cli"
CODEX_TURN = "session_task.turn"
LOG_COLUMNS = ["trace_id", "event_name", "body", "attributes", "resource", "scope_name"]
SPAN_COLUMNS = ["trace_id", "name", "attributes", "events", "resource", "scope_name"]

_PREFIX, _KEY_LENGTH = "5e551011", 20
_EVENT = rf"^({CLAUDE_CODE}|{CODEX}|{GEMINI_CLI})\.[\w.]+$"
_GEMINI_OPERATIONS = ["user_prompt", "system_prompt", "llm_call", "tool_call", "schedule_tool_calls", "agent_call"]
_NAME, _SCOPE = pl.col("name"), pl.col("scope_name")
_MAY_BE_THEIRS = (
    _NAME.str.starts_with(f"{CLAUDE_CODE}.")
    | _NAME.is_in([CODEX_TURN, *_GEMINI_OPERATIONS])
    | _SCOPE.str.contains("(?i)codex")
).fill_null(False)
_NO_RECORDS = pl.DataFrame(schema={"row": pl.UInt32, "agent": pl.String, "name": pl.String, "session": pl.String})


def digest(*parts: object, length: int = 16) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:length]


def key_of(session: str) -> str:
    return _PREFIX + digest(session, length=_KEY_LENGTH - len(_PREFIX))


def trace_of(session: str, prompt: str) -> str:
    return key_of(session) + digest(prompt, length=32 - _KEY_LENGTH)


def in_traces(traces: pl.Expr) -> pl.Expr:
    """The session key in each made-up trace id, and NULL for a real one."""
    return pl.when(traces.str.starts_with(_PREFIX)).then(traces.str.head(_KEY_LENGTH))


def of_rows(source: str, rows: pa.Table) -> pa.Array:
    """For each span or log record, the key of its session, or NULL."""
    found = (find_spans if source == "spans" else find_logs)(rows).drop_nulls("session")
    if found.is_empty():
        return pa.nulls(rows.num_rows, pa.string())
    keys = found["session"].replace_strict({session: key_of(session) for session in found["session"].unique()})
    return pl.repeat(None, rows.num_rows, dtype=pl.String, eager=True).scatter(found["row"], keys).to_arrow()


def find_logs(logs: pa.Table) -> pl.DataFrame:
    """`row`, `agent`, `name` and `session` of the agents' log records."""
    if logs.num_rows == 0:
        return _NO_RECORDS
    given = pl.DataFrame(logs.select(["event_name", "scope_name"])).with_columns(
        name=_value(logs["attributes"], "event.name"), body=pl.Series(pc.utf8_slice_codeunits(logs["body"], 0, 80))
    )
    full = [pl.when(pl.col(c).str.contains(_EVENT)).then(c) for c in ("name", "event_name", "body")]
    # Claude Code has an event's full name only in the body, which a collector may drop.
    short = pl.when(_SCOPE.str.starts_with("com.anthropic.claude_code")).then(f"{CLAUDE_CODE}." + _NAME)
    # Gemini CLI logs each model call a second time, under the name that the GenAI conventions give it.
    repeated = pl.when(_SCOPE == "gemini-cli", _NAME.str.starts_with("gen_ai.")).then(f"{GEMINI_CLI}." + _NAME)
    found = given.with_row_index("row").select("row", name=pl.coalesce(*full, short, repeated)).drop_nulls()
    if found.is_empty():
        return _NO_RECORDS
    rows = logs.select(LOG_COLUMNS).take(found["row"].to_numpy())
    ids = [_value(rows["attributes"], name) for name in ("session.id", "conversation.id")]
    ids += [_value(rows["resource"], "session.id"), _value(rows["attributes"], "prompt.id")]
    return found.select(
        "row", _NAME.str.extract(r"^(\w+)").alias("agent"), _NAME.str.replace(r"^\w+\.", ""), session=pl.coalesce(ids)
    )


def may_be_theirs(spans: pa.Table) -> pl.Series:
    """A test that needs only `name` and `scope_name`, so that the spans of other producers cost next to nothing."""
    return pl.DataFrame(spans.select(["name", "scope_name"])).select(_MAY_BE_THEIRS).to_series()


def find_spans(spans: pa.Table) -> pl.DataFrame:
    """As `find_logs`. Of Codex's many spans, these are its turns and those that carry its events."""
    if not (theirs := may_be_theirs(spans)).any():
        return _NO_RECORDS
    chosen = theirs.arg_true()
    rows = spans.select(SPAN_COLUMNS).take(chosen.to_numpy())
    attributes = rows["attributes"]
    given = pl.DataFrame(rows.select(["name", "scope_name"])).with_columns(
        row=chosen, in_events=_codex_conversations(rows["events"]), thread=_value(attributes, "thread.id")
    )
    is_gemini = (_SCOPE == "gemini-cli") | (_value(attributes, "gen_ai.agent.name") == "gemini-cli")
    agent = (
        pl.when(_NAME.str.starts_with(f"{CLAUDE_CODE}.")).then(pl.lit(CLAUDE_CODE))
        .when(_NAME.is_in(_GEMINI_OPERATIONS) & is_gemini).then(pl.lit(GEMINI_CLI))
        .when((_NAME == CODEX_TURN) | pl.col("in_events").is_not_null()).then(pl.lit(CODEX))
    )  # fmt: skip
    # Rust's tracing gives the number of the system's thread under the same name.
    thread = pl.when(_NAME == CODEX_TURN, ~pl.col("thread").str.contains(r"^\d+$")).then("thread")
    ids = [_value(attributes, name) for name in ("session.id", "conversation.id", "gen_ai.conversation.id")]
    session = pl.coalesce("in_events", thread, *ids, _value(rows["resource"], "session.id"))
    return given.select("row", agent.alias("agent"), "name", session=session).drop_nulls("agent")


def codex_event(attributes: dict[str, str]) -> str | None:
    """The name of a span event that Codex wrote, as `find_logs` gives it for the log record."""
    named = re.fullmatch(rf"{CODEX}\.(.+)", attributes.get("event.name", ""))
    return named[1] if named else None


def _codex_conversations(events: pa.ChunkedArray) -> pl.Series:
    lists = events.combine_chunks()
    attributes = lists.flatten().field("attributes")
    found = pl.DataFrame({"span": pc.list_parent_indices(lists), "id": _value(attributes, "conversation.id")})
    found = found.filter(_value(attributes, "event.name").str.starts_with(f"{CODEX}.")).drop_nulls()
    return pl.repeat(None, len(lists), dtype=pl.String, eager=True).scatter(found["span"], found["id"])


def _value(maps: pa.Array | pa.ChunkedArray, key: str) -> pl.Series:
    return pl.Series(pc.map_lookup(maps, pa.scalar(key), "last")).replace("", None)
