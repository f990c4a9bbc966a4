"""The spans that were not read, grouped by shape, each with the `[[runs.spans]]` entry that would read it."""

import json
import re
from typing import Any

from spangate.core import duck
from spangate.core.jsontext import rows_of

_MOST_SHAPES = 50
_MOST_EXAMPLES = 3
_LONGEST_PATTERN = 200
_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4,})*\b|\d+$")

_SHAPES = f"""
    SELECT shape, count(*) AS spans, min(run_id, {_MOST_EXAMPLES * 10}) AS runs
    FROM (SELECT run_id, unnest(unread_shapes) AS shape FROM stored_runs WHERE unread_spans > 0)
    GROUP BY shape ORDER BY spans DESC, shape LIMIT 10000
"""


def of_store(db: duck.Connection) -> list[dict[str, Any]]:
    """The most frequent first. Where spans of one shape hold a part in different attributes, the commonest counts."""
    groups: dict[str, dict[str, Any]] = {}
    for row in rows_of(duck.fetch(db, _SHAPES)):
        shape = json.loads(row["shape"])
        selector = _selector(shape)
        group = groups.setdefault(repr(selector), {"spans": 0, "names": [], "example_runs": [], "mapping": selector})
        group["spans"] += row["spans"]
        for key, more in (("names", [shape["example"]]), ("example_runs", row["runs"])):
            group[key] = list(dict.fromkeys([*group[key], *more]))[:_MOST_EXAMPLES]
        for part, place in shape["parts"].items():
            if place:
                group["mapping"].setdefault(part, place)
    return sorted(groups.values(), key=lambda group: -group["spans"])[:_MOST_SHAPES]


def as_settings(shapes: list[dict[str, Any]]) -> str:
    """TOML to paste into the settings. The first entry that fits a span counts, so those with a name come first."""
    mappings = sorted((shape["mapping"] for shape in shapes), key=lambda mapping: "name" not in mapping)
    entries = (["[[runs.spans]]", *(f"{key} = {_toml(value)}" for key, value in each.items())] for each in mappings)
    return "\n".join("\n".join(lines) + "\n" for lines in entries)


def _selector(shape: dict[str, Any]) -> dict[str, Any]:
    selector = {"kind": shape["kind"]}
    if shape["source"] != "span":
        selector["source"] = shape["source"]
    if name := shape["name"]:
        # Without an attribute for it, a tool is named by its span, and the digits may be part of that name.
        names_the_tool = shape["kind"] == "tool" and not shape["parts"]["tool"]
        selector["name"] = _shortened(name if names_the_tool else _ID.sub("*", name))
    if shape["key"]:
        selector["where"] = {shape["key"]: _shortened(shape["value"])}
    return selector


def _shortened(pattern: str) -> str:
    return pattern if len(pattern) <= _LONGEST_PATTERN else pattern[:_LONGEST_PATTERN] + "*"


def _toml(value: str | dict[str, str]) -> str:
    """Text from traces stays text, in the file and on the terminal: all but printable ASCII is escaped."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + " }"
    escaped = re.sub(r'["\\]', r"\\\g<0>", value)
    return '"' + re.sub(r"[^ -~]", lambda match: f"\\U{ord(match[0]):08X}", escaped) + '"'
