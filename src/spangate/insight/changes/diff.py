"""Compare two releases: the report, and the runs behind each of its figures."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from spangate.core.messages import count, listed, suggest
from spangate.errors import NotFoundError
from spangate.insight.changes import folding, setup
from spangate.insight.changes.features import Feature, Features
from spangate.insight.changes.runs import StoredRuns
from spangate.insight.changes.shifts import Design, Shift
from spangate.reports.diff import Counted, Difference, DiffReport
from spangate.scoring.selection import Selection

FALSE_DISCOVERY_RATE = 0.05
SIDES = ("baseline", "release")
_EXAMPLES, _MOST_LINES, _LONGEST_LINE, _LONGEST_SUBJECT = 3, 60, 400, 300
# With fewer observations on a side, only what nearly every run does can be found.
_FEW = 10
_LISTED = ("run_id", "is_release", "task_id", "started", "steps", "duration_s")
_SPENDING = {"input_tokens": "Tokens are", "cost_usd": "Cost is"}


@dataclass
class Diff:
    report: DiffReport
    _compared: list[pl.DataFrame] = field(default_factory=list)
    _features: dict[str, tuple[pl.DataFrame, Feature]] = field(default_factory=dict)

    def runs(self, change: str | None, side: str, every: bool = False) -> pl.DataFrame:
        """One side's runs behind a change, or with `every` all that its share is of. Without a change, all compared.

        They are the newest first, or for a mean the highest first, with their `value`.
        """
        order = ["started", "run_id"]
        if change is None:
            found = pl.concat(self._compared).with_columns(value=None)
        elif change not in self._features:
            raise NotFoundError(f"there is no change {change!r} now; {suggest(change, self._features)}")
        else:
            runs, feature = self._features[change]
            found = runs[feature.among.rows].with_columns(value=feature.values)
            if feature.unit != "rate":
                order.insert(0, "value")
            elif not every:
                found = found.filter("value")
        return found.filter(pl.col("is_release") == (side == "release")).sort(order, descending=True)

    def add(self, agent: str | None, runs: pl.DataFrame, changes: Sequence[Sequence[Shift]]) -> None:
        self._compared.append(runs := runs.select(*_LISTED, task=pl.col("task_id").rank("dense").fill_null(0)))
        for side, own in zip(SIDES, (~runs["is_release"], runs["is_release"]), strict=True):
            self.report["runs"][side]["compared"] += int(own.sum())
        for change in changes:
            is_text = change[0].feature.kind in setup.KINDS
            described = [_described(agent, runs, shift) for shift in (change[:1] if is_text else change)]
            self._features |= {each["id"]: (runs, at.feature) for each, at in zip(described, change, strict=False)}
            whole: Any = described[0] | (_of_text(change) if is_text else _of_behaviour(change))
            whole |= {"effect": round(max(shift.effect for shift in change), 4), "folded": described[1:]}
            self.report["changes"].append(whole)
        self.report["changes"].sort(key=lambda each: -each["effect"])


def compare(stored: StoredRuns, selection: Selection, release: str, baseline: str | None, most_runs: int) -> Diff:
    """Without a baseline, against the release that came before."""
    chosen = stored.choose(selection, release, baseline, most_runs)
    report: DiffReport = {
        "release": release,
        "baseline": chosen.baseline,
        "runs": {side: {"selected": runs, "compared": 0} for side, runs in zip(SIDES, chosen.selected, strict=True)},
        "agents": list(chosen.by_agent),
        "paired_tasks": 0,
        "notes": chosen.notes,
        "changes": [],
    }
    diff = Diff(report)
    for agent, own in chosen.by_agent.items():
        runs, steps = stored.read(own)
        design = Design(runs)
        features = [*Features(runs, steps, ~design.is_release), *setup.features(stored, runs, steps)]
        diff.add(agent, runs, folding.fold(design.shifts(features, FALSE_DISCOVERY_RATE / len(chosen.by_agent))))
        report["paired_tasks"] += runs.filter("is_shared")["task_id"].n_unique()
        notes = _limits(runs, design, (chosen.baseline, release))
        report["notes"] += [f"{agent}: {note}" for note in notes] if len(chosen.by_agent) > 1 else notes
    return diff


def _limits(runs: pl.DataFrame, design: Design, names: tuple[str, str]) -> list[str]:
    notes = [
        f"{name} has too few independent runs, {size}, to show any but the starkest change."
        for name, size in zip(names, design.independent(), strict=True)
        if size < _FEW
    ]
    for column, words in _SPENDING.items():
        if len(recorded := runs.drop_nulls(column)["is_release"].unique()) == 1:
            notes.append(f"{words} recorded only for {names[recorded[0]]}, and so not compared.")
    return notes


def _described(agent: str | None, runs: pl.DataFrame, shift: Shift) -> Difference:
    feature, kind = shift.feature, shift.feature.kind
    if kind in ("tool_rate", "argument_rate") and 0 in (shift.before, shift.after):
        kind = kind.replace("rate", "gained" if shift.rose else "lost")
    name = repr((agent, feature.kind, feature.subject, feature.among.basis))
    return {
        "id": hashlib.sha256(name.encode()).hexdigest()[:8],
        "kind": kind,
        "subject": _clipped(feature.subject, _LONGEST_SUBJECT),
        "agent": agent,
        "baseline": shift.before,
        "release": shift.after,
        "unit": feature.unit,
        "basis": feature.among.basis,
        "counts": {"baseline": _counted(feature, ~shift.sides), "release": _counted(feature, shift.sides)},
        "effect": round(shift.effect, 4),
        "p_value": shift.p,
        "example_runs": _examples(runs, shift),
        "difference": [],
    }


def _counted(feature: Feature, side: np.ndarray) -> Counted:
    of = int(side.sum())
    return {"runs": int(feature.values[side].sum()) if feature.unit == "rate" else of, "of": of}


def _examples(runs: pl.DataFrame, shift: Shift) -> list[str]:
    """The release's runs that moved furthest from the baseline's runs of their task."""
    rows, values, is_baseline = shift.feature.among.rows, shift.feature.values.astype(float), ~shift.sides
    tasks = runs["task"].to_numpy()[rows]
    sums, sizes = np.bincount(tasks, values * is_baseline)[tasks], np.bincount(tasks, is_baseline)[tasks]
    moved = (values - np.where(sizes > 0, sums / np.maximum(sizes, 1), shift.before)) * (1 if shift.rose else -1)
    places = np.flatnonzero(shift.sides & (values == shift.rose) if shift.feature.unit == "rate" else shift.sides)
    return runs["run_id"].gather(rows[places[np.argsort(-moved[places], kind="stable")[:_EXAMPLES]]]).to_list()


def _of_behaviour(change: Sequence[Shift]) -> dict[str, Any]:
    """The subject also names the other tools in which the same thing changed."""
    first, subject = change[0], change[0].feature.subject
    if other := next((each for each in change[1:] if folding.replaces(first, each)), None):
        lost, gained = sorted((first, other), key=lambda shift: shift.rose)
        return {"kind": "tool_replaced", "subject": f"{lost.feature.subject} replaced by {gained.feature.subject}"}
    alike = [each.feature for each in change[1:] if each.feature.kind == first.feature.kind]
    if first.feature.kind == "argument_rate" and (others := [each.subject for each in alike]):
        subject += f", and {listed(others, 3)}"
    elif tools := dict.fromkeys(tool for each in alike for tool in each.tools if tool not in first.feature.tools):
        subject += f" ({'also ' if first.feature.tools else ''}{listed(tools, 3)})"
    return {"subject": _clipped(subject, _LONGEST_SUBJECT)}


def _of_text(change: Sequence[Shift]) -> dict[str, Any]:
    kind = change[0].feature.kind
    lost, gained = ([line for at in change if at.rose == rose for line in at.feature.lines] for rose in (False, True))
    if kind == "tool_definitions":
        subject = f"definition of {listed(dict.fromkeys(line.partition(': ')[0] for line in (*lost, *gained)))}"
    elif kind == "prompt":
        subject = f"system prompt, {count(len(lost), 'line')} removed and {len(gained):,} added"
    elif lost and gained:
        subject = f"{listed(lost, 3)} replaced by {listed(gained, 3)}"
    else:
        subject = f"{listed(lost or gained, 3)} {'removed' if lost else 'added'}"
    lines = []
    for mark, own in (("-", lost), ("+", gained)):
        lines += [f"{mark} {_clipped(line, _LONGEST_LINE)}" for line in own[:_MOST_LINES]]
        lines += [f"{mark} … and {len(own) - _MOST_LINES:,} more"] * (len(own) > _MOST_LINES)
    basis = f"{change[0].feature.among.basis} have the {'new' if change[0].rose else 'old'} one"
    return {"subject": subject, "difference": lines, "basis": basis}


def _clipped(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"
