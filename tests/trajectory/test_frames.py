"""The NumPy forms of filters, joins and aggregates must give what the Polars queries give."""

import random

import numpy as np
import polars as pl
import pytest

from spangate.trajectory import frames
from spangate.trajectory.groups import Groups, combined, latest_before

SCHEMA = {"key": pl.Int64, "time": pl.Int64, "text": pl.String, "flag": pl.Boolean}


@pytest.fixture(params=range(12))
def table(request):
    """Makes tables of up to 30 rows, with no NULLs, some, or nothing else."""
    chance = random.Random(request.param)

    def make():
        rows = chance.choice([0, 1, 5, 30])

        def column(values):
            share = chance.choice([0, 0.3, 0.3, 1])
            return [None if chance.random() < share else chance.choice(values) for _ in range(rows)]

        choices = ([0, 1, 2, 7], [2**62 + n for n in range(6)], ["", "a", "b" * 40], [True, False])
        return pl.DataFrame(dict(zip(SCHEMA, map(column, choices), strict=True)), SCHEMA)

    return make


def test_masks_filter_as_polars_does(table):
    rows, other = table(), table()
    flag = frames.is_true(rows["flag"])
    for mask, condition in (
        (flag, pl.col("flag")),
        (frames.is_known(rows["text"]), pl.col("text").is_not_null()),
        (frames.is_any(rows["text"], "", "a"), pl.col("text").is_in(["", "a"])),
        (frames.is_among(rows["key"], other["key"]), pl.col("key").is_in(other["key"].implode())),
    ):
        assert frames.where(rows, mask).equals(rows.filter(condition))
    assert frames.only(rows["text"], flag).equals(rows.select(pl.when("flag").then("text"))["text"])
    options = [frames.only(rows["text"], flag), rows["text"].reverse()]
    assert frames.coalesce(options, "text", len(rows)).equals(pl.select(pl.coalesce(options)).to_series())


def test_attach_is_a_left_join(table):
    rows = table()[["key"]]
    for more in (table(), rows.with_row_index()):
        more = more.drop_nulls("key").unique("key", maintain_order=True)
        assert frames.attach(rows, more, "key").equals(rows.join(more, on="key", how="left", maintain_order="left"))


def test_attach_matches_no_null_key():
    rows = pl.DataFrame({"key": [None, 1]})
    assert frames.attach(rows, rows.with_columns(x=5), "key")["x"].to_list() == [None, 5]


def test_groups_aggregate_as_polars_does(table):
    rows = table()
    groups = Groups(frames.numbers(rows["key"]), rank=np.arange(len(rows))[::-1])
    flag, time = frames.is_true(rows["flag"]), pl.col("time")
    found = [groups.keys, groups.count(flag), groups.first(rows["text"], flag)]
    found += [groups.min(rows["time"]), groups.max(rows["time"], flag)]
    expected = rows.reverse().drop_nulls("key").group_by("key")
    expected = expected.agg(
        pl.col("flag").sum(),
        pl.col("text").filter("flag").first(ignore_nulls=True),
        time.min(),
        most=time.filter("flag").max(),
    )
    assert list(zip(*found, strict=True)) == expected.sort("key").rows()


def test_latest_before_is_a_backward_join(table):
    rows, others = table(), table()
    keys = combined(frames.numbers(rows["key"])), combined(frames.numbers(others["key"]))
    found = latest_before(keys[0], rows["time"], keys[1], others["time"])
    for (key, time), at in zip(rows[["key", "time"]].rows(), found, strict=True):
        timed = [(t, n) for n, (k, t) in enumerate(others[["key", "time"]].rows()) if k == key and t and time]
        assert at == max((each for each in timed if each[0] <= time), default=(0, -1))[1]
