"""Messages that a tracer flattened into numbered attributes, such as `0.message.tool_calls.1.tool_call.id`."""

import polars as pl
import pyarrow as pa

_KEY = (
    r"^(?<message>\d+)\.(?:message\.)?"
    r"(?:(?<list>tool_calls|contents)\.(?<item>\d+)\.(?:tool_call\.|message_content\.)?(?:function\.)?"
    r"|(?<lone>function_call)[._])?"
    r"(?<field>role|content|text|type|tool_call_id|id|name|arguments)(?:_json|\.(?<piece>\d+))?$"
)
_FIELDS = ("role", "content", "text", "type", "tool_call_id", "id", "name", "arguments")


def parts(entries: pl.DataFrame, rows: int) -> pa.Array:
    """Each row's parts, ordered by number and not as text. `entries` are as `Entries.under` gives them."""
    keys = entries.select(pl.col("key").unique()).with_columns(pl.col("key").str.extract_groups(_KEY).alias("at"))
    keys = keys.unnest("at").with_columns(
        pl.col("message").cast(pl.Int64, strict=False),
        item=pl.coalesce("item", "piece").cast(pl.Int64, strict=False),
        list=pl.coalesce("list", pl.col("lone").replace("function_call", "tool_calls")),
    )
    items = (
        entries.join(keys.drop_nulls("message"), on="key")
        .group_by("row", "message", "list", "item")
        .agg(pl.col("value").filter(pl.col("field") == field).first().alias(field) for field in _FIELDS)
        .with_columns(pl.col("role", "tool_call_id").max().over("row", "message"))
        .with_columns(text=pl.coalesce("arguments", "text", "content"))
        .filter(pl.col("text").is_not_null() | (pl.col("list") == "tool_calls"))
        .sort("row", "message", "list", "item")
    )
    is_block, is_call = pl.col("type").eq_missing("tool_use"), pl.col("list") == "tool_calls"
    if items.select(is_block.any()).item():
        # A call may be among the contents, and then is usually in `tool_calls` as well.
        repeated = is_block & (pl.col("list") == "contents") & is_call.any().over("row", "message")
        items = items.filter(~repeated.fill_null(False)).with_columns(
            list=pl.when(is_block & pl.col("name").is_not_null()).then(pl.lit("tool_calls")).otherwise("list")
        )
    kind = (
        pl.when(pl.col("list") == "tool_calls")
        .then(pl.lit("call"))
        .when(pl.col("type").is_in(["reasoning", "thinking"]) | pl.col("role").is_in(["reasoning", "thinking"]))
        .then(pl.lit("thought"))
        .when((pl.col("role") == "tool") | pl.col("tool_call_id").is_not_null())
        .then(pl.lit("response"))
        .otherwise(pl.lit("text"))
    )
    part = pl.struct(
        kind=kind,
        role=pl.col("role").replace({"model": "assistant", "ai": "assistant", "human": "user"}),
        id=pl.coalesce("id", "tool_call_id").replace("", None),
        name="name",
        text="text",
        failed=pl.lit(None, pl.Boolean),
    )
    return by_row(items, part, rows)


def by_row(items: pl.DataFrame, value: pl.Expr, rows: int) -> pa.Array:
    """A list of `value` for each of the rows, or NULL for a row with no item."""
    lists = items.group_by("row").agg(value.alias("items"))
    every = pl.select(row=pl.int_range(rows, dtype=pl.Int64))
    return every.join(lists, on="row", how="left", maintain_order="left")["items"].rechunk().to_arrow()
