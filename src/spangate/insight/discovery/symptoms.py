"""The patterns that need no outcomes: errors, repeats, answers after a failure, and runs that cost far too much."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow.compute as pc

from spangate.core.duck import literal
from spangate.core.messages import listed
from spangate.insight import templates
from spangate.insight.discovery.found import Found, can_be_named
from spangate.insight.discovery.reading import Examined
from spangate.insight.drafting import effects
from spangate.insight.drafting.proposals import HEADROOM, exactly, with_headroom
from spangate.reports.discovery import Kind

_UNNAMED = "(unnamed)"
# The first that most of an agent's runs recorded is its measure of cost.
_COSTS = {"cost_usd": "USD", "tokens": "tokens", "steps": "steps"}
_LEAST_FOR_OUTLIERS = 20
_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")


@dataclass(frozen=True)
class Candidate:
    """Enough to rank a pattern. There may be one for each failed step, so the rest is made only for those listed."""

    agent: str | None
    runs: int
    make: Callable[[], Found]


def of_runs(seen: Examined, most: int) -> tuple[list[Candidate], int]:
    """Each agent's `most` frequent of each kind, and how many more there are."""
    owners = seen.runs.select("run", "agent", "answered")
    errors, repeats = seen.errors.join(owners, "run"), seen.repeats.join(owners, "run")
    messages = pl.Series(templates.templates(errors["error_message"].to_arrow()), dtype=pl.String)
    errors = errors.with_columns(template=messages).with_columns(
        bare_type=pl.when(pl.col("template") == "").then("error_type")
    )
    loops, retries, duplicates = (repeats.filter(kind=kind) for kind in ("loop", "blind_retry", "duplicate_effect"))
    kinds: list[tuple[Kind, pl.DataFrame, list[str], Callable[..., Found]]] = [
        ("error", errors, ["name", "template", "bare_type"], partial(_error, errors)),
        ("loop", loops, ["cycle"], partial(_loop, loops)),
        ("blind_retry", retries, ["name"], partial(_of_tool, "no_blind_retry", "is retried unchanged after it failed")),
        ("answer_after_failure", errors.filter("last", "answered"), ["name"], _answer_after_failure),
        (
            "duplicate_effect",
            duplicates.filter(pl.col("name").is_in(_writers(seen))),
            ["name"],
            partial(_of_tool, "at_most_once", "succeeds twice with the same arguments"),
        ),
    ]
    found, more = list(_cost_outliers(seen)), 0
    for kind, steps, keys, describe in kinds:
        firsts = steps.group_by("agent", *keys, "run").agg(pl.col("step").min())
        groups = firsts.group_by("agent", *keys).agg("run", "step", size=pl.len())
        groups = groups.sort("size", "agent", *keys, descending=[True, *[False] * (len(keys) + 1)])
        kept = groups.filter(pl.int_range(pl.len()).over("agent") < most)
        more += len(groups) - len(kept)
        for (agent, *key), runs, at in zip(kept.select("agent", *keys).rows(), kept["run"], kept["step"], strict=True):
            bare = Found(kind, agent, "", runs.to_numpy(), at.to_numpy(), breaking=runs.to_numpy())
            found.append(Candidate(agent, len(runs), partial(describe, bare, *key)))
    return found, more


def _error(errors: pl.DataFrame, found: Found, name: str | None, template: str, bare_type: str | None) -> Found:
    found = replace(found, subject=f"{name or _UNNAMED}: {template or bare_type or 'an error with no message'}")
    if name is None or not can_be_named(name):
        return found
    own = errors.filter(pl.col("agent").eq_missing(found.agent), pl.col("name") == name)
    if template:
        messages, members = own["error_message"].to_arrow(), own["template"] == template
        for pattern in _patterns(template):
            matches = pl.Series(pc.match_substring_regex(messages, pattern)).fill_null(False)
            if matches.filter(members).all():
                break
        test = f"regexp_matches(error_message, {literal(pattern)})"
    else:
        matches = own["error_message"].is_null() & own["error_type"].eq_missing(bare_type)
        test = f"error_message IS NULL AND error_type {'IS NULL' if bare_type is None else f'= {literal(bare_type)}'}"
    query = f"SELECT run_id, step FROM steps WHERE name = {literal(name)} AND status = 'error' AND {test}"
    return replace(found, check={"sql": query}, breaking=own["run"].filter(matches).unique().to_numpy())


def _patterns(template: str) -> list[str]:
    """RE2 for a template's messages: the whole of a plain one, and else any part, with any white space."""
    pieces = re.sub(r"(<\*?)?…$", "", template).split(templates.MASK)
    plain = ".*".join(_SPECIAL.sub(r"\\\g<0>", piece) for piece in pieces)
    return [f"^{plain}$", "(?s)" + plain.replace(" ", r"[\s\pZ\pC]+")]


def _loop(loops: pl.DataFrame, found: Found, cycle: list[str]) -> Found:
    found = replace(found, subject=f"{listed(cycle)} {'loops' if len(cycle) == 1 else 'loop'} with the same arguments")
    if not can_be_named(*cycle):
        return found
    breaking = loops.filter(pl.col("agent").eq_missing(found.agent), pl.col("name").is_in(cycle))["run"].unique()
    when = [f"name IN ({', '.join(map(literal, cycle))})"]
    return replace(found, check={"no_loops": {}}, when=when, breaking=breaking.to_numpy())


def _of_tool(kind: str, predicate: str, found: Found, tool: str | None) -> Found:
    check = {kind: {"tool": exactly(tool)}} if tool and can_be_named(tool) else None
    return replace(found, subject=f"{tool or _UNNAMED} {predicate}", check=check)


def _answer_after_failure(found: Found, tool: str | None) -> Found:
    found = replace(found, subject=f"{tool or _UNNAMED} fails as the last call, and the agent answers")
    if tool is None or not can_be_named(tool):
        return found
    query = (
        "SELECT run_id, step FROM calls JOIN runs USING (run_id) WHERE final_answer IS NOT NULL "
        f"QUALIFY step = max(step) OVER (PARTITION BY run_id) AND name = {literal(tool)} AND status = 'error'"
    )
    return replace(found, check={"sql": query})


def _writers(seen: Examined) -> list[str]:
    """To repeat a read is only wasteful, so a tool counts only if something shows that it changes things."""
    repeated = seen.repeats.filter(kind="duplicate_effect")
    usage = seen.uses.join(repeated, "name", "semi").group_by("name").agg(pl.col("approved", "keyed").sum())
    return [
        name
        for name, *counts in usage.rows()
        if effects.of_tool(name, effects.Declared(), effects.Usage([], *counts)).kind == "changes"
    ]


def _cost_outliers(seen: Examined) -> Iterator[Candidate]:
    for (agent,), runs in seen.runs.select("run", "agent", *_COSTS).partition_by("agent", as_dict=True).items():
        measure = next((name for name in _COSTS if (runs[name] > 0).sum() * 2 > len(runs)), None)
        if measure is None or len(runs) < _LEAST_FOR_OUTLIERS:
            continue
        amounts = runs[measure].filter(runs[measure] > 0).to_numpy()
        low, median, high = map(float, np.quantile(amounts, [0.25, 0.5, 0.75], method="lower"))
        # Tukey's fence on a log scale, since costs have a long tail when nothing is wrong.
        fence = max(high * (high / low) ** 2, 3 * median)
        if not fence < amounts.max() < math.inf:
            continue
        limit: Any = with_headroom(fence / HEADROOM)
        limit = limit if measure == "cost_usd" else math.floor(limit)
        if len(over := runs.filter(pl.col(measure) > limit)["run"].to_numpy()):
            subject = f"a run takes over {limit:,} {_COSTS[measure]}, and the median run {round(median, 6):,.15g}"
            found = Found("cost_outlier", agent, subject, over, np.zeros_like(over), {"budget": {measure: limit}})
            yield Candidate(agent, len(over), partial(replace, found, breaking=over))
