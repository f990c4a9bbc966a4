"""Follow values through runs by their words: runs of letters and digits, without JSON's keys.

This is in Polars because DuckDB takes several times as long to cut text into words.
"""

import polars as pl
import pyarrow as pa

from spangate.core import duck

_KEYS_AND_ESCAPES = r'"[\w-]+"\s*:|\\[nrt]'
_WORD = r"\pN+|\pL[\pL\pN]{2,}"
_BYTES_AT_ONCE = 4 << 20


def trace(db: duck.Connection) -> None:
    """Give an evaluator's database `texts`, and `news`: the steps whose result first brought a word into the run.

    A row of `news` has `run_id` and `source`, and the `step` that used such a word, or NULL if none did.
    """
    db.execute(duck.load(__package__, "texts.sql"))
    texts = pl.DataFrame(duck.fetch(db, "FROM texts WHERE text IS NOT NULL"))
    sizes = texts.group_by("run_id").agg(size=pl.col("text").str.len_bytes().cast(pl.Int64).sum()).with_row_index("run")
    runs = sizes.select("run", "run_id", piece=pl.col("size").cum_sum() // _BYTES_AT_ONCE)
    texts = texts.join(runs, on="run_id")
    news = pl.concat(map(_news, [texts.clear(), *texts.partition_by("piece")])).join(runs, on="run")
    db.register("news", pa.table(news.select("run_id", "source", "step")))


def _news(texts: pl.DataFrame) -> pl.DataFrame:
    # Within one step, the arguments come before the result.
    place = 2 * pl.col("step") + (pl.col("part") == "learned")
    cut = pl.col("text").str.replace_all(_KEYS_AND_ESCAPES, " ").str.to_lowercase().str.extract_all(_WORD)
    words = (
        texts.select("run", place=place, used=pl.col("part") == "used", word=cut)
        .explode("word")
        .drop_nulls("word")
        .with_columns(word=pl.col("word").hash() ^ pl.col("run").hash())
    )
    firsts = words.group_by("word").agg(pl.col("run").first(), source=pl.col("place").min())
    learned = firsts.filter(pl.col("source") % 2 == 1)
    uses = words.filter("used").join(learned, on="word").select("run", "source", "place").unique()
    news = learned.select("run", "source").unique().join(uses, on=["run", "source"], how="left")
    return news.select("run", source=pl.col("source") // 2, step=pl.col("place") // 2)
