"""What a release is made of, as features: its models, prompts, tool definitions and versions.

Each is read as lines of text, and the lines that the same runs have are one feature. A line that differs from run to
run, such as a user's name in a prompt, is therefore never a change.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from spangate.insight.changes.features import Among, Feature
from spangate.insight.changes.runs import StoredRuns, latest
from spangate.trajectory import system_prompts

KINDS = ("model", "prompt", "tool_definitions", "version")
# Only spans hold a prompt, and they are slow to read.
PROMPT_RUNS = 200
_MOST_VARIANTS = 2 * PROMPT_RUNS
# The number that opens an item of a list ends no sentence.
_SENTENCE_END = re.compile(r"(?m)\n|(?<=[.!?])(?<!^\d\.)(?<!^\d\d\.) +")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*)?|\b\d\d:\d\d:\d\d\b")
_VERSIONS = {
    "provider": "model",
    "prompt_version": "prompt",
    "policy_version": "version",
    "index_version": "version",
    "framework": "version",
    "framework_version": "version",
}


def features(stored: StoredRuns, runs: pl.DataFrame, steps: pl.DataFrame) -> Iterator[Feature]:
    models = steps.filter((pl.col("kind") == "model") & (pl.col("name") != "model")).select("row", "name").unique()
    yield from _blocks(
        "model", models.group_by("row").agg(pl.col("name").cast(pl.String).sort().str.join("\n")), str.splitlines
    )
    for column, kind in _VERSIONS.items():
        named = runs.select("row", column.replace("_", " ") + " " + pl.col(column))
        yield from _blocks(kind, named, str.splitlines)
    definitions = _definitions(stored, runs)
    yield from _blocks("tool_definitions", runs.select("row", "tools_hash"), lambda hash_: definitions.get(hash_, []))
    yield from _blocks("prompt", _prompts(stored, latest(runs, PROMPT_RUNS)), _sentences)


def _blocks(kind: str, texts: pl.DataFrame, lines_of: Callable[[str], list[str]]) -> Iterator[Feature]:
    """`texts` has a run's row and then its text."""
    texts = texts.select("row", text=pl.nth(1)).drop_nulls().sort("row")
    variants = _variants(texts["text"])
    texts = texts.filter(pl.col("text").is_in(variants.implode()))
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for number, text in enumerate(variants if len(variants) > 1 else ()):
        for line in dict.fromkeys(lines_of(text)):
            holders[line].append(number)
    blocks: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
    for line, numbers in holders.items():
        blocks[tuple(numbers)].append(line)
    among = Among(texts["row"].to_numpy(), "of the runs in which it was read")
    codes = texts["text"].cast(pl.Enum(variants)).to_physical().to_numpy()
    for held_by, lines in blocks.items():
        if len(held_by) < len(variants):
            yield Feature(kind, lines[0], among, np.isin(codes, held_by), topic=kind, lines=lines)


def _variants(texts: pl.Series) -> pl.Series:
    counts = texts.drop_nulls().alias("text").value_counts()
    return counts.sort("count", "text", descending=[True, False])["text"].head(_MOST_VARIANTS)


def _sentences(text: str) -> list[str]:
    return list(filter(None, map(str.strip, _SENTENCE_END.split(_MOMENT.sub("<time>", text)))))


def _definitions(stored: StoredRuns, runs: pl.DataFrame) -> dict[str, list[str]]:
    """The lines of each set of tools, by its hash. Every line starts with its tool's name."""
    if len(variants := _variants(runs["tools_hash"])) < 2:
        return {}
    holders = runs.filter(pl.col("tools_hash").is_in(variants.implode())).sort("number")
    numbers = holders.filter(pl.col("tools_hash").is_first_distinct())["number"].to_numpy()
    return {
        run["tools_hash"]: [line for tool in json.loads(run["tool_definitions"] or "[]") for line in _tool_lines(tool)]
        for run in stored.rows.take(numbers, ["tools_hash", "tool_definitions"]).to_pylist()
    }


def _tool_lines(tool: dict[str, Any]) -> Iterator[str]:
    name, schema = tool["name"], tool["parameters"]
    yield f"{name}: is offered"
    yield from (f"{name}: {sentence}" for sentence in _sentences(str(tool["description"] or "")))
    for key, value in schema.items() if isinstance(schema, dict) else ():
        parts = value if key == "properties" and isinstance(value, dict) else {key: value}
        yield from (f"{name}: {part} {json.dumps(given, ensure_ascii=False)}" for part, given in parts.items())


def _prompts(stored: StoredRuns, runs: pl.DataFrame) -> pl.DataFrame:
    """The system prompt of each run's first model call."""
    store, columns = stored.store, ["run_id", "step", "kind", "trace_id", "span_id"]
    steps = pl.DataFrame(store.lookup("steps", "run_id").rows(runs["run_id"].to_list(), columns, runs["file"].unique()))
    firsts = steps.filter(pl.col("kind") == "model").sort("step").unique("run_id", keep="first")
    firsts = firsts.join(runs.select("run_id", "row"), "run_id").select("row", "trace_id", "span_id")
    traces = firsts["trace_id"].drop_nulls().to_list()
    spans, logs = (store.lookup(name, "trace_id").rows(traces) for name in ("spans", "logs"))
    ids = pl.DataFrame(spans.select(["trace_id", "span_id"])).with_row_index("place")
    found = ids.join(firsts, ["trace_id", "span_id"]).unique("row").sort("place")
    if found.is_empty():
        return pl.DataFrame(schema={"row": pl.UInt32, "text": pl.String})
    texts = system_prompts.read(spans.take(found["place"].to_numpy()), logs)
    return found.select("row", pl.Series("text", texts, pl.String))
