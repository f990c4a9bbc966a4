"""Messages and tools that a tracer flattened into numbered attributes, such as `0.message.tool_calls.1.tool_call.id`.

Every span repeats the same keys, so each distinct key is parsed once, and the values are only moved as views.
"""

import re
from functools import cache, lru_cache

import numpy as np
import orjson
import polars as pl

from spangate.trajectory import frames, history
from spangate.trajectory.ancestors import NONE
from spangate.trajectory.entries import Prefixed

_FIELDS = ("role", "content", "text", "type", "tool_call_id", "id", "name", "arguments")
_KEY = re.compile(
    r"(?P<message>\d{1,18})\.(?:message\.)?"
    r"(?:(?P<list>tool_calls|contents)\.(?P<item>\d{1,18})\.(?:tool_call\.|message_content\.)?(?:function\.)?"
    r"|(?P<lone>function_call)[._])?"
    rf"(?P<field>{'|'.join(_FIELDS)})(?:_json|\.(?P<piece>\d{{1,18}}))?",
    re.ASCII,
)
# Where in its message an item is, in the order of the parts.
_OWN, _CONTENTS, _CALLS = range(3)
_IS_CALL = pl.col("list") == _CALLS


def parts(entries: Prefixed, rows: int) -> pl.Series:
    """Each row's parts, ordered by number and not as text. NULL for a row with none."""
    items = _items(entries)
    text = frames.coalesce([items["arguments"], items["text"], items["content"]], "text", len(items))
    items = frames.where(frames.put(items, text=text), frames.is_known(text) | (items["list"].to_numpy() == _CALLS))
    if (items["type"] == "tool_use").any():
        is_block = pl.col("type").eq_missing("tool_use")
        # A call may be among the contents, and then is usually in `tool_calls` as well.
        repeated = is_block & (pl.col("list") == _CONTENTS) & _IS_CALL.any().over("message")
        items = items.filter(~repeated).with_columns(
            list=pl.when(is_block & pl.col("name").is_not_null()).then(_CALLS).otherwise("list")
        )
    sizes = np.bincount(items["row"].to_numpy(), minlength=rows)
    return history.as_lists(items.select(_part()).to_series(), sizes, sizes == 0)


@cache
def _part() -> pl.Expr:
    kind = (
        pl.when(_IS_CALL)
        .then(pl.lit("call"))
        .when(pl.col("type").is_in(["reasoning", "thinking"]) | pl.col("role").is_in(["reasoning", "thinking"]))
        .then(pl.lit("thought"))
        .when((pl.col("role") == "tool") | pl.col("tool_call_id").is_not_null())
        .then(pl.lit("response"))
        .otherwise(pl.lit("text"))
    )
    role, given_id = pl.col("role"), pl.coalesce("id", "tool_call_id")
    return pl.struct(
        kind=kind,
        role=pl.when(role.is_in(["model", "ai"]))
        .then(pl.lit("assistant"))
        .when(role == "human")
        .then(pl.lit("user"))
        .otherwise(role),
        id=pl.when(given_id != "").then(given_id),
        name="name",
        text="text",
        failed=pl.lit(None, pl.Boolean),
    )


def as_json(entries: Prefixed, rows: int) -> pl.Series:
    """Each row's entries as a JSON list of {key, value}, which is written once for all the rows that have the same."""
    order = np.argsort(entries.rows, kind="stable")
    keys, values = entries.keys[order], frames.take_values(entries.values, order)
    numbered = values.to_frame("value").with_row_index().select(pl.col("index").first().over("value")).to_series()
    pairs = np.stack([keys, numbered.to_numpy()], axis=1)
    ends = np.cumsum(np.bincount(entries.rows, minlength=rows)).tolist()
    number_of: dict[bytes, int] = {b"": 0}
    texts: list[str | None] = [None]
    numbers = []
    for start, end in zip([0, *ends], ends, strict=False):
        numbers.append(number_of.setdefault(pairs[start:end].tobytes(), len(texts)))
        if numbers[-1] == len(texts):
            given = zip(keys[start:end], values[start:end], strict=True)
            texts.append(orjson.dumps([{"key": entries.names[key], "value": value} for key, value in given]).decode())
    return pl.Series(texts, dtype=pl.String).gather(numbers)


def _items(entries: Prefixed) -> pl.DataFrame:
    """One row for each message's own fields and for each item of its lists, in order, with a column a field."""
    places = np.array([_place(name) for name in entries.names], np.int64)
    slots, slot_of = np.unique(places[:, :3], axis=0, return_inverse=True)
    known = np.flatnonzero(places[entries.keys, 0] >= 0)
    keys = entries.keys[known]
    numbers, item_of = np.unique(entries.rows[known] * len(slots) + slot_of[keys], return_inverse=True)
    row, slot = np.divmod(numbers, len(slots))
    message = np.cumsum((np.diff(row, prepend=-1) != 0) | (np.diff(slots[slot, 0], prepend=-1) != 0))
    # The entry that gives each field of each item. Of several, the first counts.
    source = np.full((len(_FIELDS), len(numbers)), len(entries.keys))
    np.minimum.at(source.reshape(-1), places[keys, 3] * len(numbers) + item_of, known)
    source[source == len(entries.keys)] = NONE
    for field in map(_FIELDS.index, ("role", "tool_call_id")):
        source[field] = _of_message(source[field], message, entries.values)
    fields = {name: frames.take_values(entries.values, at) for name, at in zip(_FIELDS, source, strict=True)}
    return pl.DataFrame({"row": row, "message": message, "list": slots[slot, 1], **fields})


def _of_message(source: np.ndarray, message: np.ndarray, values: pl.Series) -> np.ndarray:
    """For a field that all the items of a message share, the entry that has it. Of several, the greatest counts."""
    given = np.flatnonzero(source != NONE)
    if (np.diff(message[given]) == 0).any():
        given = given[values.gather(source[given]).arg_sort().to_numpy()]
    shared = np.full(len(message) + 1, NONE)
    shared[message[given]] = source[given]
    return shared.take(message)


@lru_cache(maxsize=16_384)
def _place(key: str) -> tuple[int, int, int, int]:
    """The numbers of a key's message, list, item and field, with -1 for those that it lacks."""
    if not (found := _KEY.fullmatch(key)):
        return -1, -1, -1, -1
    within = _CALLS if found["lone"] or found["list"] == "tool_calls" else _CONTENTS if found["list"] else _OWN
    return int(found["message"]), within, int(found["item"] or found["piece"] or -1), _FIELDS.index(found["field"])
