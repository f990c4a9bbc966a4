"""Errors that lie between keys. They are found in the raw data, so that they show beside all others."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from spangate.contract import metrics, values
from spangate.contract.claim import CLAIM_RATES
from spangate.contract.rule import KINDS, Rule
from spangate.contract.thresholds import Margin
from spangate.core.messages import suggest

Path = tuple[str | int, ...]
Problem = tuple[Path, str]


def problems(data: dict[str, Any]) -> Iterator[Problem]:
    rules, gates = _items(data, "rules"), _items(data, "gates")
    signals = _items(data, "canary", "abort_on")
    yield from _repeated_ids(rules)
    yield from _repeated_ids([*(item for item in rules if item[1].get("severity") == "blocker"), *gates], "gates")
    yield from _repeated_ids(signals)
    for name in filter(metrics.is_reserved, _names(data, "metrics")):
        yield ("metrics", name), "is the name of a built-in metric; choose another"
    for name in _names(data, "judges"):
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
            yield ("judges", name), "a judge's name is up to 64 lower-case letters, digits, - and _"
    if (judge := _claim_judge(data)) is not None:
        yield from _judge_of_claims(judge, data)
    for path, rule in rules:
        yield from _one_kind(path, rule)
    for path, threshold in (*gates, *signals):
        yield from _threshold(path, threshold, data, [str(rule.get("id")) for _, rule in rules])


def _items(data: Any, *path: str) -> list[tuple[Path, dict[str, Any]]]:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    listed = enumerate(data if isinstance(data, list) else [])
    return [((*path, index), item) for index, item in listed if isinstance(item, dict)]


def _repeated_ids(items: list[tuple[Path, dict[str, Any]]], only_in: str | None = None) -> Iterator[Problem]:
    seen = set()
    for path, item in items:
        if (id_ := str(item.get("id"))) in seen and "id" in item and only_in in (None, path[0]):
            yield (*path, "id"), f"the id {id_!r} is already used; give each its own"
        seen.add(id_)


def _one_kind(path: Path, rule: dict[str, Any]) -> Iterator[Problem]:
    given = [kind for kind in KINDS if kind in rule]
    if len(given) > 1:
        yield (*path, given[1]), f"a rule has one kind, and this has {' and '.join(given)}; split it"
    elif given and rule[given[0]] is None:
        yield (*path, given[0]), "needs a value; write {} if it takes no keys"
    elif not given and rule.keys() <= {*Rule.model_fields, "category"}:
        yield path, f"needs one of {', '.join(KINDS)}"
    if given and "scope" in rule and "sql" not in given:
        yield (*path, "scope"), f"stands here only beside sql; put it inside {given[0]}, if that kind takes a scope"
    for inner, alternative in _items(rule, "any_of"):
        yield from _one_kind((*path, *inner), alternative)


def _threshold(path: Path, threshold: dict[str, Any], data: dict[str, Any], rule_ids: list[str]) -> Iterator[Problem]:
    given = [key for key in ("min", "max", "worse_than_baseline") if threshold.get(key) is not None]
    if len(given) != 1:
        yield (
            path,
            f"needs exactly one limit, and has {' and '.join(given) or 'none'}; give min, max or worse_than_baseline",
        )
    if not isinstance(threshold.get("metric"), str):
        return
    try:
        customs = {name: metrics.custom(name) for name in _names(data, "metrics")}
        judges = map(metrics.of_judge, _names(data, "judges"))
        metric = metrics.resolve(threshold["metric"], dict.fromkeys(rule_ids, "conduct"), customs, judges)
    except ValueError as error:
        yield (*path, "metric"), str(error)
        return
    outcome = data.get("outcome")
    if metric.needs_outcomes and not (
        isinstance(outcome, dict) and (outcome.get("require") or outcome.get("by_family"))
    ):
        yield (*path, "metric"), f"{metric.name} needs state checks; name them in outcome.require"
    if path[0] == "canary" and metric.form not in ("rate", "percentile"):
        yield (*path, "metric"), f"a canary watches rates and percentiles, and {metric.name} is neither"
    if metric.form == "sum" and "worse_than_baseline" in given:
        yield path, f"{metric.name} grows with the number of runs; compare the mean with the baseline instead"
    if metric.form == "lost" and threshold.keys() & {"worse_than_baseline", "by", "where", "min"}:
        yield path, f"{metric.name} takes only a max"
    if metric.judge is not None:
        yield from _on_a_judge(path, threshold, given)
    elif _claim_judge(data) is not None and metric.name in (*CLAIM_RATES, metrics.GAP.name):
        yield from _on_judged_claims(path, threshold, metric.name)
    for key in given:
        limit = threshold[key]
        try:
            if key != "worse_than_baseline":
                metric.parse_limit(limit)
            elif isinstance(limit, dict) and Margin(margin=limit.get("margin", 0)).allowed(metric) < 0:
                yield (*path, key, "margin"), "should not be negative"
        except ValueError as error:
            yield (*path, key, *(["margin"] if key == "worse_than_baseline" else [])), str(error)


def _on_a_judge(path: Path, threshold: dict[str, Any], given: list[str]) -> Iterator[Problem]:
    if path[0] == "canary":
        yield (*path, "metric"), "a judge cannot abort a canary; gate the release on it, and set canary.require_gate"
    elif set(given) - {"min"}:
        yield path, "a gate on a judge takes only a min"
    elif given:
        with suppress(ValueError):
            if values.fraction(threshold["min"]) == 1:
                yield (*path, "min"), "would make the judge a blocker, and a judge can err; give a min below 100%"


def _claim_judge(data: Any) -> str | None:
    for key in ("outcome", "claim", "judge"):
        data = data.get(key) if isinstance(data, dict) else None
    return None if data is None else str(data)


def _judge_of_claims(name: str, data: dict[str, Any]) -> Iterator[Problem]:
    if name not in (names := _names(data, "judges")):
        hint = suggest(name, names) if names else "define it under judges"
        yield ("outcome", "claim", "judge"), f"there is no judge {name!r}; {hint}"
    elif isinstance(judge := data["judges"].get(name), dict):
        with suppress(ValueError):
            if values.fraction(judge.get("sample", 1)) < 1:
                yield ("judges", name, "sample"), "a judge of claims must read every run; leave sample out"


def _on_judged_claims(path: Path, threshold: dict[str, Any], metric: str) -> Iterator[Problem]:
    """Only these limits can allow for the judge's errors."""
    side = {"claimed_completion": "min", "false_success": "max"}.get(metric)
    if path[0] == "canary":
        problem = f"a canary cannot watch {metric}, since claims come from a judge, and it reads no verdicts"
        yield (*path, "metric"), f"{problem}; gate the release on it, and set canary.require_gate"
    elif side is None or threshold.get(side) is None:
        yield path, "claims come from a judge, so a gate takes a max on false_success, or a min on claimed_completion"
    else:
        with suppress(ValueError):
            if values.fraction(threshold[side]) == (side == "min"):
                yield (*path, side), "would make the judge of claims a blocker, and a judge can err; leave some room"


def _names(data: dict[str, Any], section: str) -> list[str]:
    return list(map(str, data[section])) if isinstance(data.get(section), dict) else []
