"""Which spans or log records look like a tool or model call, by general signs in their names and attributes.

Each distinct key and name is judged once, and only the attributes that may hold a part of a call are read.
"""

from functools import cache, lru_cache

import numpy as np
import polars as pl
import pyarrow.compute as pc

from spangate.trajectory import frames
from spangate.trajectory import unread_words as vocabulary
from spangate.trajectory.entries import Entries
from spangate.trajectory.span_mapping import JSON_PATH
from spangate.trajectory.unread_words import words

# How sure a sign is. A faint one counts only within a run; the others also make a run of their trace.
FAINT, CLEAR, CERTAIN = 1, 2, 3

# For each kind of call and each of its parts in `[[runs.spans]]`, the parts of the vocabulary that may give it.
_MAPPED = {
    "tool": {
        "tool": ("tool", "function"),
        "call_id": ("call_id",),
        "arguments": ("arguments", "function_arguments", "input"),
        "result": ("result", "output"),
        "error": ("error",),
    },
    "model": {
        "model": ("model",),
        "input": ("prompt", "input"),
        "output": ("output", "completion"),
        "error": ("error",),
        **{name: (name,) for name in ("input_tokens", "cached_tokens", "output_tokens")},
    },
}
_SCHEMA = pl.Schema(
    {
        "row": pl.Int64,
        "looks_like": pl.String,
        "sign": pl.Int32,
        "seen_tool": pl.String,
        "seen_call_id": pl.String,
        "shape": pl.String,
    }
)
NONE_FOUND = pl.DataFrame(schema=_SCHEMA)
_NAME_SIGNS = {
    "tool_name": vocabulary.TOOL_NAME,
    "vague_tool_name": vocabulary.VAGUE_TOOL_NAME,
    "model_name": vocabulary.MODEL_NAME,
    "vague_model_name": vocabulary.VAGUE_MODEL_NAME,
}
_KIND_SIGNS = {
    "tool_kind": vocabulary.TOOL_KIND,
    "model_kind": vocabulary.MODEL_KIND,
    "vague_model_kind": vocabulary.VAGUE_MODEL_KIND,
    "other_kind": vocabulary.NOT_CHAT,
}
# Without one of these or a telling name, a span is no call.
_TELLING: tuple[str, ...] = (
    "tool",
    "call_id",
    "arguments",
    "result",
    "function_arguments",
    "model",
    "output_tokens",
    "total_tokens",
)
_TELLING += ("completion", "tool_kind", "model_kind", "vague_model_kind")
_COUNTS = ("input_tokens", "cached_tokens", "output_tokens", "total_tokens")
_MOST_REMEMBERED_BYTES = 8192

# For each part, the keys that may give it, each with its values.
_Parts = dict[str, list[tuple[str, pl.Series]]]


def of_spans(spans: pl.DataFrame, attributes: Entries) -> pl.DataFrame:
    """`spans` with their signs. One that has a `role` has none, since a dialect knows what it is."""
    # A model's name may have been copied to any span, a tool's too. Whether it is a model call is settled later.
    only_names_model = frames.is_any(spans["role"], "names_model")
    doubted, found = ~frames.is_known(spans["role"]) | only_names_model, NONE_FOUND
    if doubted.any():
        # pydantic-ai's marker is on every span that Logfire makes, so it does not vouch for what a span is.
        records = frames.put(spans[["row", "name"]], known=frames.is_true(spans["dialect"] != "pydantic-ai"))
        found = find(attributes, frames.where(records, doubted), "span")
        found = frames.where(
            found, frames.is_any(found["looks_like"], "tool") | ~only_names_model[found["row"].to_numpy()]
        )
    return frames.attach(spans, found, "row")


def with_suspects(spans: pl.DataFrame, logged: pl.DataFrame | None) -> pl.DataFrame:
    """A `suspect` span makes a run of its trace. It looks like a call, or is where something that does was logged."""
    suspect = spans["sign"] >= CLEAR
    if logged is not None and not logged.is_empty():
        logged = logged.filter(pl.col("sign") >= CLEAR)
        astray = logged.join(spans, on=["trace_id", "span_id"], how="anti")["trace_id"].implode()
        on_top = ~pl.col("parent_span_id").is_in(pl.col("span_id").implode()).fill_null(False)
        is_place = pl.col("span_id").is_in(logged["span_id"].implode()) | pl.col("trace_id").is_in(astray) & on_top
        suspect |= spans.select(is_place).to_series()
    return frames.put(spans, suspect=suspect)


def find(attributes: Entries, records: pl.DataFrame, source: str) -> pl.DataFrame:
    """Those of `records` that look like a call. A `known` one has a dialect, so its name and content tell nothing.

    `shape` is the `[[runs.spans]]` entry that would read the record, as JSON.
    """
    if records.is_empty():
        return NONE_FOUND
    names = _matching(records["name"], _NAME_SIGNS)
    parts = _parts(attributes, records)
    chosen = np.any([names[sign].to_numpy() for sign in _NAME_SIGNS], axis=0) & ~records["known"].to_numpy()
    for _, values in (option for part in _TELLING for option in parts.get(part, ())):
        chosen |= frames.is_known(values)
    if not chosen.any():
        return NONE_FOUND
    judged = frames.where(frames.put(records.hstack(names), **_first_values(parts, len(records))), chosen)
    judged = judged.hstack(_matching(judged["name"], {"about": vocabulary.ABOUT_CALLS, "other": vocabulary.NOT_CHAT}))
    judged = judged.hstack(
        _matching(judged["model"], {"family": vocabulary.MODEL_FAMILY, "other_model": vocabulary.NOT_CHAT})
    )
    judged = judged.with_columns(as_tool=_tool_sign(), as_model=_model_sign())
    judged = frames.put(judged, sign=np.maximum(judged["as_tool"].to_numpy(), judged["as_model"].to_numpy()))
    judged = frames.where(judged, judged["sign"].to_numpy() > 0)
    if judged.is_empty():
        return NONE_FOUND
    is_tool = pl.col("as_tool") > pl.col("as_model")
    return judged.select(
        "row",
        looks_like=pl.when(is_tool).then(pl.lit("tool")).otherwise(pl.lit("model")),
        sign="sign",
        seen_tool=pl.coalesce("tool", "function"),
        seen_call_id="call_id",
        shape=pl.when(is_tool).then(_shape("tool", source)).otherwise(_shape("model", source)),
    ).cast(_SCHEMA)


def value_at(attributes: Entries, place: str, rows: np.ndarray | None = None) -> pl.Series | None:
    """The values of an attribute, or of a field in its JSON if `place` is `KEY$.FIELD`."""
    key, _, field = place.partition(JSON_PATH)
    values = attributes.get(key, rows)
    if values is None:
        return None
    return _field(pl.Series(values), field) if field else pl.Series(values)


def keys_for(attributes: Entries, *parts: str) -> list[str]:
    """The keys that may hold one of `parts`, the plainest first."""
    return sorted((key for key in attributes.keys if vocabulary.part_of(key) in parts), key=lambda k: (len(k), k))


def _field(documents: pl.Series, field: str) -> pl.Series:
    path = "$" + "".join(f"[{step}]" if step.isdecimal() else f"['{step}']" for step in field.split("."))
    return documents.str.json_path_match(path)


def _matching(texts: pl.Series, patterns: dict[str, str]) -> pl.DataFrame:
    """For each text, whether its words match each pattern."""
    distinct = pc.unique(given := texts.to_arrow()).sort()
    judge = _judge_remembered if distinct.nbytes <= _MOST_REMEMBERED_BYTES else _judge
    judged = judge(tuple(distinct.to_pylist()), tuple(patterns.items()))
    return frames.take(judged, pc.index_in(given, distinct).to_numpy())


def _judge(texts: tuple[str | None, ...], patterns: tuple[tuple[str, str], ...]) -> pl.DataFrame:
    spaced = pl.DataFrame({"text": texts}, {"text": pl.String}).select(words(pl.col("text")))
    return spaced.select(
        pl.col("text").str.contains(pattern).fill_null(False).alias(name) for name, pattern in patterns
    )


# An application sends the same few names in batch after batch.
_judge_remembered = lru_cache(maxsize=512)(_judge)


def _parts(attributes: Entries, records: pl.DataFrame) -> _Parts:
    """The parts that any record has."""
    rows, unknown = records["row"].to_numpy(), ~records["known"]
    found: _Parts = {}

    def keep(part: str, key: str, values: pl.Series) -> None:
        if frames.has_values(values):
            found.setdefault(part, []).append((key, values))

    def add(part: str | None, key: str, values: pl.Series) -> None:
        if part == "kind":
            for name, matches in _matching(values, _KIND_SIGNS).to_dict().items():
                keep(name, key, _only(values, matches))
        elif part in _COUNTS:
            keep(part, key, _only(values, values.cast(pl.Float64, strict=False) > 0))
        elif part == "tool":
            keep(part, key, _only(values, values.str.contains(r"^[^\[{]") & ~values.is_in(["true", "false"])))
        elif part:
            keep(part, key, values)

    documents = []
    for key in keys_for(attributes, *vocabulary.PARTS):
        if (values := value_at(attributes, key, rows)) is not None:
            add(part := vocabulary.part_of(key), key, values)
            if part in vocabulary.JSON_FIELDS and unknown.any():
                documents.append((key, _only(values, unknown), vocabulary.JSON_FIELDS[part]))
    for key, values, fields in (each for each in documents if frames.has_values(each[1])):
        leaves = {field: f'"{field.rpartition(".")[2]}"' for field in fields}
        present = set(values.str.extract_many(list(leaves.values())).explode().unique())
        for field in (field for field, leaf in leaves.items() if leaf in present):
            add(vocabulary.part_of(f"{key}.{field}"), key + JSON_PATH + field, _field(values, field))
    return found


def _first_values(parts: _Parts, rows: int) -> dict[str, pl.Series]:
    """The value of every part, and as `PART_key` the key that gave it."""
    columns = {}
    for part in (*vocabulary.PARTS, *_KIND_SIGNS):
        options = parts.get(part, [])
        keys = (
            frames.only(pl.Series([key]).new_from_index(0, rows), frames.is_known(values)) for key, values in options
        )
        columns[part] = frames.coalesce((values for _, values in options), part, rows)
        columns[f"{part}_key"] = frames.coalesce(keys, part, rows)
    return columns


def _only(values: pl.Series, wanted: pl.Series) -> pl.Series:
    return frames.only(values, frames.is_true(wanted))


def _has(*parts: str) -> pl.Expr:
    return pl.any_horizontal(pl.col(*parts).is_not_null())


def _named(sign: str) -> pl.Expr:
    """The name of an HTTP, database or queue span is a route or a table, whatever words it has."""
    return pl.col(sign) & ~pl.col("known") & ~_has("plumbing")


@cache
def _tool_sign() -> pl.Expr:
    content = _has("arguments", "result", "function_arguments", "input", "output")
    named, hinted = _named("tool_name"), _named("vague_tool_name")
    return (
        pl.when(_has("tool_kind") | _has("tool") & (_has("result") | named & ~pl.col("about"))).then(CERTAIN)
        .when(_has("tool") & _has("arguments") & ~pl.col("about")).then(CERTAIN)
        # The tool's own name may be a word such as "load_file" or "approve_refund".
        .when(pl.col("name").str.contains(vocabulary.RUNS_TOOL) & named).then(CLEAR)
        .when(pl.col("about") & ~_names_its_tool() | _has("plumbing")).then(0)
        .when(_has("tool", "arguments", "result") | named | hinted & (content | _has("call_id"))).then(CLEAR)
        .when(_has("function") & _has("function_arguments") & ~pl.col("known")).then(FAINT)
        .when(hinted | _has("call_id") & content & ~pl.col("known")).then(FAINT)
        .otherwise(0)
    )  # fmt: skip


def _names_its_tool() -> pl.Expr:
    """Whether the span's name is little more than its tool's, whose words then say nothing about the span."""
    rest = pl.col("name").str.strip_suffix(pl.col("tool"))
    own = (rest != pl.col("name")) & ~words(rest).str.contains(vocabulary.ABOUT_CALLS)
    return own.fill_null(False) | pl.col("name").str.contains(r"(?i)^tool( ?call)?:")


@cache
def _model_sign() -> pl.Expr:
    usage, model = _has("output_tokens"), _has("model")
    hinted = _named("vague_model_name") | _has("vague_model_kind")
    content = _has("prompt", "completion")
    return (
        pl.when(pl.col("other_model") | _has("other_kind") | ~usage & (_has("embedding") | pl.col("other"))).then(0)
        .when(_has("model_kind")).then(CERTAIN)
        .when(pl.col("about") & ~(usage & content)).then(0)
        .when(usage & (model | hinted | content | _named("model_name"))).then(CERTAIN)
        .when(_has("plumbing") | pl.col("other")).then(0)
        .when(usage | _named("model_name")).then(CLEAR)
        .when(pl.col("known") & ~_has("vague_model_kind")).then(0)
        .when(model & (_has("completion") | _has("prompt") & _has("output"))).then(CLEAR)
        .when(model & hinted & (pl.col("family") | content | _has("input_tokens", "total_tokens"))).then(CLEAR)
        .when(_has("prompt") & _has("completion") | _has("vague_model_kind") & _has("input", "prompt") & _has("output"))
        .then(CLEAR)
        .when(hinted & (model | content) | model & _has("total_tokens")).then(FAINT)
        .otherwise(0)
    )  # fmt: skip


@cache
def _shape(kind: str, source: str) -> pl.Expr:
    """Select by an attribute that states the kind. Without one, by the name and the attribute that gave the sign."""
    stating = ("tool_kind",) if kind == "tool" else ("model_kind", "vague_model_kind")
    telling = ("tool", "arguments", "result", "function") if kind == "tool" else ("model", "output_tokens")
    name, stated = pl.col("name"), pl.coalesce(stating)
    subject = pl.coalesce("tool", "function") if kind == "tool" else pl.col("model")
    ends_in_subject = name.str.ends_with(subject) & (name != subject)
    pattern = (
        pl.when(subject.is_null() & pl.lit(kind == "tool") & name.str.contains(vocabulary.BEFORE_TOOL))
        .then(name.str.replace(vocabulary.BEFORE_TOOL, "${1}*"))
        .when(stated.is_not_null() | (name == subject)).then(None)
        .when(ends_in_subject).then(name.str.strip_suffix(subject) + "*")
        .otherwise(name)
    )  # fmt: skip
    parts = {part: pl.coalesce(f"{each}_key" for each in options) for part, options in _MAPPED[kind].items()}
    return pl.struct(
        kind=pl.lit(kind),
        source=pl.lit(source),
        name=pattern,
        key=pl.coalesce(f"{part}_key" for part in (*stating, *telling)),
        value=stated.fill_null("*"),
        example=name,
        parts=pl.struct(key.alias(part) for part, key in parts.items()),
    ).struct.json_encode()
