"""Fields that a contract names and the calls do not have.

One call without an argument proves nothing, since it may be optional. So this takes all of a release's runs together.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from spangate.contract.mentions import Field
from spangate.contract.model import Contract
from spangate.core import duck, near_names
from spangate.scoring import coverage
from spangate.scoring.evaluator import Checked

# The id of the evidence check that reports them.
CHECK = "unseen_field"
_SHAPE = ["number", "tool", "seen", "keys"]


@dataclass(frozen=True)
class Unseen:
    owner: str
    field: Field
    tool: str
    # The key that the calls have in its place, if one is similar.
    likely: str | None
    runs: list[str]
    # Those of `runs` in which another tool's call does have the field, so that the two could not be matched.
    unmatched: list[str]
    # The rule lists several tools, and others of them have the field. This one may simply not take it.
    is_incidental: bool = False

    def __str__(self) -> str:
        return f"{self.field} is not in the recorded calls of {self.tool}"


def entries(runs: pl.DataFrame) -> pl.DataFrame:
    """From `run_id` and `fields`, a row for each thing that a run showed of a field."""
    return runs.select("run_id", "fields").explode("fields").drop_nulls("fields").unnest("fields")


def find(contract: Contract, found: pl.DataFrame) -> Iterator[Unseen]:
    """`found` has the `entries` of one release."""
    named = coverage.named_fields(contract)
    shapes = found.select(_SHAPE).unique().sort(_SHAPE)
    seen = set(shapes.filter("seen").select("number", "tool").rows())
    for (number, tool), missed in shapes.filter(~pl.col("seen")).group_by("number", "tool", maintain_order=True):
        owner, field = named[number].owner, named[number].field
        fellows = {n for n, each in enumerate(named) if each.owner == owner and each.field.path in field.together}
        nowhere = all(other != number for other, _ in seen)
        not_in_tool = tool in field.tools and bool(fellows) and not any((n, tool) in seen for n in fellows)
        # A key that also stands beside the field is not the field under a new name.
        beside = {key for keys in shapes.filter("seen", number=number, tool=tool)["keys"] for key in _split(keys)}
        beside |= {each.field.path for each in named if each.owner == owner} - {field.path}
        candidates = {keys: set(_split(keys)) - beside for keys in missed["keys"]}
        is_real = (number, tool) in seen
        renamed = {keys: key for keys, own in candidates.items() if (key := _similar(field, own, is_real))}
        rows = found.filter(~pl.col("seen"), number=number, tool=tool)
        incidental = not_in_tool and not (nowhere or renamed)
        if field.optional or not (nowhere or incidental):
            rows = rows.filter(pl.col("keys").is_in(pl.Series(list(renamed), dtype=pl.String).implode()))
        if len(runs := rows["run_id"].unique().sort()):
            paths = (field.path, *field.counterparts)
            same = [n for n, each in enumerate(named) if each.owner == owner and each.field.path in paths]
            others = found.filter("seen", pl.col("number").is_in(same), pl.col("number") != number)["run_id"]
            unmatched = runs.filter(runs.is_in(others.implode())).to_list()
            yield Unseen(owner, field, tool, next(iter(renamed.values()), None), runs.to_list(), unmatched, incidental)


def mark_unknown(contract: Contract, checked: Checked) -> Checked:
    """A rule is unknown in the runs whose calls lack a field that it reads. Needs the `fields` facts."""
    rules = {rule.id: rule for rule in contract.rules if not contract.accepts(CHECK, rule.id)}
    runs = pl.DataFrame(checked.runs.select(["run_id", "release", "fields"]))
    marks = [
        pl.DataFrame({"run_id": each.runs}).with_columns(
            rule_id=pl.lit(rule.id),
            severity=pl.lit(rule.severity),
            category=pl.lit(rule.category),
            reason=pl.lit(f"The rule cannot be checked: {each}."),
            unmatched=pl.col("run_id").is_in(pl.Series(each.unmatched, dtype=pl.String).implode()),
        )
        for part in runs.partition_by("release")
        for each in find(contract, entries(part))
        if (rule := rules.get(each.owner)) and not each.is_incidental
    ]
    if not marks:
        return checked
    db = duck.scratch()
    db.register("marks", pa.table(pl.concat(marks)))
    db.register("runs", checked.runs.select(["run_id", "skipped"]))
    db.register("findings", checked.findings)
    findings = duck.fetch(db, duck.load(__package__, "unseen_fields.sql")).cast(checked.findings.schema)
    return Checked(checked.runs, findings)


def _split(keys: str | None) -> list[str]:
    return keys.split('"') if keys else []


def _similar(field: Field, keys: set[str], is_real: bool) -> str | None:
    """A field such as `error` is absent from most calls, so only a slip of the pen counts there.

    Where other calls have the field (`is_real`), a shorter key is another one, as `eligible` beside `eligible_amount`.
    """
    slips = (near_names.respelt, near_names.mistyped)
    longer = (*slips, near_names.prefix_of, near_names.suffix_of)
    tests = slips if not field.is_compared else longer if is_real else (near_names.similar,)
    wanted = [part for part in field.path.split(".") if part not in keys and not part.isdigit() and part != "*"]
    return next((key for part in wanted for key in sorted(keys) if any(test(part, key) for test in tests)), None)
