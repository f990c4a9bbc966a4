"""Short conditions on steps and labels under which an agent's runs fail their state checks.

Each test on steps is what breaks one kind of rule, so a condition is a rule: `any_of` is broken when all its parts are.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from spangate.core.duck import literal
from spangate.core.messages import count
from spangate.insight.discovery.found import LONGEST_NAME, Found
from spangate.insight.discovery.reading import TRAITS, Examined
from spangate.insight.drafting.proposals import exactly
from spangate.stats import separation

_MOST_TOOLS, _MOST_ORDERED, _MOST_LABELS = 40, 12, 100
_REPEATS = (1, 2, 4, 8)
_QUANTILES = np.linspace(0.1, 0.9, 9)


@dataclass(frozen=True)
class _Test:
    text: str
    # A rule's kind for a test on steps, and SQL for one on a label.
    as_rule: dict[str, Any] | str


@dataclass(frozen=True)
class Searched:
    agent: str | None
    # Places in `Examined.runs`, by the names of `Search` and of its `Separation`.
    judged: dict[str, np.ndarray]
    unseen: dict[str, np.ndarray]
    proposed: list[str]
    confirmed: list[Found]


def search(seen: Examined, split: int = 0) -> Iterator[Searched]:
    """For each agent with both failed and verified runs. Another `split` divides the tasks in another way."""
    judged = pl.col("failed").is_not_null() & pl.col("complete") & pl.col("checkable")
    for (agent,), runs in seen.runs.with_columns(judged=judged).partition_by("agent", as_dict=True).items():
        if runs.filter("judged")["failed"].n_unique() == 2:
            yield _search(seen, agent, runs, split)


def _search(seen: Examined, agent: str | None, runs: pl.DataFrame, split: int) -> Searched:
    numbers, judged, failed = (runs[name].fill_null(False).to_numpy() for name in ("run", "judged", "failed"))
    tasks = runs["task"].rank("dense").to_numpy().astype(np.intp) - 1
    hidden = judged & _in_second_half(runs["task"].unique().sort(), split)[tasks]
    tests, rows = [], []
    for test, marks in possible_tests(
        seen, runs.with_row_index("place").with_columns(learning=pl.Series(judged & ~hidden))
    ):
        tests.append(test)
        rows.append(separation.packed(marks))
    features, covered, proposed, confirmed = np.array(rows), np.zeros(len(runs), bool), [], []

    def figures(meets: np.ndarray) -> dict[str, np.ndarray]:
        groups = {"runs": meets, "failed": meets & failed, "other_runs": ~meets, "other_failed": ~meets & failed}
        return {name: numbers[hidden & group] for name, group in groups.items()}

    for chosen, alpha in zip(
        separation.propose(features, failed, tasks, judged & ~hidden), separation.ALPHAS, strict=False
    ):
        meets = separation.unpacked(np.bitwise_and.reduce(features[chosen]), len(runs))
        parts = [tests[number] for number in sorted(chosen)]
        proposed.append(subject := " and ".join(part.text for part in parts))
        # It has to add to those before it, and also to hold by itself, which is how it is shown.
        if all(
            separation.is_confirmed(meets[own], failed[own], tasks[own], alpha) for own in (hidden & ~covered, hidden)
        ):
            checks = [part.as_rule for part in parts if isinstance(part.as_rule, dict)]
            check = {"any_of": checks} if len(checks) > 1 else next(iter(checks), None)
            when, own = [part.as_rule for part in parts if isinstance(part.as_rule, str)], numbers[meets]
            steps = np.zeros_like(own)
            confirmed.append(Found("failure_condition", agent, subject, own, steps, check, when, own, figures(meets)))
        covered |= meets
    totals = {"runs": numbers[judged], "failed": numbers[judged & failed]}
    return Searched(agent, totals, figures(covered), proposed, confirmed)


def _in_second_half(tasks: pl.Series, split: int) -> np.ndarray:
    """By a hash of its name, so that a task stays on its side as runs arrive."""
    # A CRC is linear, and would keep names that differ alike together in every split. The multiplications mix it.
    mixed = np.fromiter((zlib.crc32(task.encode()) for task in tasks), np.uint64, len(tasks)) + np.uint64(split << 32)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(mixed >> np.uint64(63), bool)


def possible_tests(seen: Examined, runs: pl.DataFrame) -> Iterator[tuple[_Test, np.ndarray]]:
    """Each with whether each run meets it, the plainest first. Only the `learning` runs decide which there are."""
    yield from _on_tools(seen.uses.join(runs.select("run", "place", "learning"), "run"), len(runs))
    yield from _on_labels(seen.labels, runs)
    for column, noun in (("tool_calls", "tool call"), ("model_calls", "model call")):
        made, learnt = runs[column].fill_null(0).to_numpy(), runs.filter("learning")[column].drop_nulls().to_numpy()
        for limit in np.unique(np.quantile(learnt, _QUANTILES, method="lower")).tolist() if len(learnt) else ():
            yield _Test(f"makes over {count(limit, noun)}", {"budget": {column: limit}}), made > limit
            few = {"sql": f"SELECT run_id FROM runs WHERE {column} <= {limit}"}
            yield _Test(f"makes at most {count(limit, noun)}", few), made <= limit


def _on_tools(uses: pl.DataFrame, size: int) -> Iterator[tuple[_Test, np.ndarray]]:
    usable = uses.filter("learning", pl.col("name").str.len_chars().is_between(1, LONGEST_NAME))
    tools = usable.group_by("name").len().sort("len", "name", descending=[True, False])["name"].head(_MOST_TOOLS)
    by_tool = uses.filter(pl.col("name").is_in(tools.implode())).partition_by("name", as_dict=True)
    never = np.iinfo(np.uint32).max

    def each_run(tool: str, column: str, absent: int = 0) -> np.ndarray:
        values = np.full(size, absent, np.uint32)
        values[by_tool[tool,]["place"].to_numpy()] = by_tool[tool,][column].fill_null(absent).to_numpy()
        return values

    for tool in tools:
        name, attempts = exactly(tool), each_run(tool, "attempts")
        yield _Test(f"calls {tool}", {"forbid_tools": name}), each_run(tool, "place", never) < never
        yield _Test(f"has no successful {tool}", {"require_tools": name}), each_run(tool, "first_done", never) == never
        failing = {"sql": f"SELECT run_id, step FROM calls WHERE name = {literal(tool)} AND status = 'error'"}
        yield _Test(f"has a failed {tool}", failing), each_run(tool, "errors") > 0
        for limit in (limit for limit in _REPEATS if limit < attempts.max()):
            often = {"at_most": {"tool": name, "calls": limit, "counts": "attempts"}}
            yield _Test(f"calls {tool} more than {'once' if limit == 1 else f'{limit} times'}", often), attempts > limit
    done = {tool: each_run(tool, "first_done", never) for tool in tools.head(_MOST_ORDERED)}
    for tool in done:
        called = each_run(tool, "first_call", never)
        for earlier in (each for each in done if each != tool):
            order = {"require_before": {"tool": exactly(tool), "earlier": exactly(earlier)}}
            yield _Test(f"calls {tool} before any successful {earlier}", order), called < done[earlier]


def _on_labels(labels: pl.DataFrame, runs: pl.DataFrame) -> Iterator[tuple[_Test, np.ndarray]]:
    """The values that the most failures have."""
    own = runs.select("run", "place", suspect=pl.col("learning") & pl.col("failed"))
    traits = (
        runs.select("run", key=pl.lit(name), value=pl.col(name).cast(pl.String), is_label=False).drop_nulls()
        for name in TRAITS
    )
    values = pl.concat([labels.with_columns(is_label=True), *traits]).join(own, "run")
    keys = ["is_label", "key", "value"]
    common = values.filter("suspect").group_by(keys).len().filter(pl.col("len") > 1)
    common = common.sort("len", *keys, descending=[True, False, False, False]).head(_MOST_LABELS)
    places = values.join(common, keys, "semi").group_by(keys).agg("place").sort(keys)
    for (is_label, key, value), having in zip(places.select(keys).rows(), places["place"], strict=True):
        marks = np.zeros(len(runs), bool)
        marks[having.to_numpy()] = True
        column = f"labels[{literal(key)}]" if is_label else key
        yield _Test(f"has {key} = {value}", f"{column} = {literal(value)}"), marks
