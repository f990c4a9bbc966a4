"""The patterns of some runs, ranked, with the runs behind each figure."""

import math
import re
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import polars as pl

from spangate.contract.rule import Check
from spangate.core import clock
from spangate.core.duck import literal
from spangate.insight.discovery import conditions, symptoms, trends
from spangate.insight.discovery.found import NO_RUNS, Found
from spangate.insight.discovery.reading import Examined
from spangate.reports.discovery import Discovery, Pattern, Period, Search, Separation
from spangate.scoring.scorecard import SCHEMA_VERSION

_EXAMPLES = 5
_LISTED = ["run_id", "agent", "release", "started", "failed", "complete", "checkable"]


@dataclass(frozen=True)
class _Agent:
    """One agent's runs, in the order in which they started."""

    runs: np.ndarray
    started: np.ndarray
    tasks: np.ndarray


class Patterns:
    """`report` has the `most` that rank highest, and `listed` gives the runs that any of its figures counts."""

    def __init__(self, seen: Examined, most: int) -> None:
        self._runs = seen.runs.select(_LISTED).rechunk()
        self._names_agents = seen.has_several_agents
        ordered = seen.runs.select("run", "run_id", "agent", "task", pl.col("started").to_physical())
        ordered = ordered.sort("started", "run_id")
        self._order = np.argsort(ordered["run"].to_numpy())
        self._agents = {
            agent: _Agent(*(each.to_numpy() for each in (own["run"], own["started"], own["task"].rank("dense"))))
            for (agent,), own in ordered.partition_by("agent", as_dict=True).items()
        }
        self._figures: dict[str, np.ndarray] = {"examined": ordered["run"].to_numpy()}
        self._found: dict[str, Found] = {}
        searches = sorted(conditions.search(seen), key=lambda each: each.agent or "")
        candidates, more = symptoms.of_runs(seen, most)
        candidates.sort(key=lambda each: -_surely(each.runs, len(self._agents[each.agent].runs)))
        confirmed = [found for each in searches for found in each.confirmed]
        found = [*confirmed[:most], *(each.make() for each in candidates[: max(0, most - len(confirmed))])]
        self.report: Discovery = {
            "schema_version": SCHEMA_VERSION,
            "runs": len(seen.runs),
            "selected_runs": seen.selected_runs,
            "patterns": [self._described(each) for each in found],
            "more_patterns": more + len(candidates) + len(confirmed) - len(found),
            "searches": [self._searched(number, each) for number, each in enumerate(searches)],
        }

    def listed(self, figure: str) -> pl.DataFrame | None:
        """The runs of a figure, the newest first, each with its `step`. None if there is no such figure.

        A figure is `examined`, or a path such as `ID.runs`, `ID.timeline.3.of` or `searches.0.unseen.failed`.
        """
        if (runs := self._figures.get(figure)) is None:
            return None
        return self._newest(runs, self._found.get(figure.partition(".")[0]))

    def _newest(self, runs: np.ndarray, found: Found | None, most: int | None = None) -> pl.DataFrame:
        chosen, steps = runs[np.argsort(-self._order[runs])[:most]], np.zeros(len(self._runs), np.int64)
        if found:
            steps[found.runs] = found.steps
        return self._runs[chosen].with_columns(step=pl.Series(steps[chosen]).replace(0, None))

    def _counted(self, prefix: str, groups: dict[str, np.ndarray]) -> dict[str, int]:
        self._figures |= {f"{prefix}.{name}": runs for name, runs in groups.items()}
        return {name: len(runs) for name, runs in groups.items()}

    def _described(self, found: Found) -> Pattern:
        id_, agent, has_it = found.id, self._agents[found.agent], np.zeros(len(self._runs), bool)
        self._found[id_], has_it[found.runs] = found, True
        marks, flagged, examples = has_it[agent.runs], self._flagged(found), self._newest(found.runs, found, _EXAMPLES)
        counts = self._counted(id_, {"runs": found.runs, "of": agent.runs, "rule_runs": flagged})
        begins, places = trends.periods(agent.started)
        timeline: list[Period] = []
        for number, (begin, own) in enumerate(zip(begins, map(slice, places, places[1:]), strict=True)):
            groups = {"runs": agent.runs[own][marks[own]], "of": agent.runs[own]}
            sizes = self._counted(f"{id_}.timeline.{number}", groups)
            timeline.append({"since": _time(begin), "runs": sizes["runs"], "of": sizes["of"]})
        return {
            "id": id_,
            "kind": found.kind,
            "agent": found.agent,
            "subject": found.subject,
            "runs": counts["runs"],
            "of": counts["of"],
            "first_seen": _time(agent.started[marks][0]),
            "last_seen": _time(agent.started[marks][-1]),
            "trend": trends.trend(marks, agent.tasks),
            "timeline": timeline,
            "example_runs": examples["run_id"].to_list(),
            "example_steps": examples["step"].to_list(),
            "rule": self._rule(found),
            "rule_runs": counts["rule_runs"] if found.check else None,
            "example_rule_runs": self._newest(flagged, None, _EXAMPLES)["run_id"].to_list(),
            "unseen": cast("Separation", self._counted(f"{id_}.unseen", found.unseen)) if found.unseen else None,
        }

    def _rule(self, found: Found) -> dict[str, Any] | None:
        """A warning, so that pasting it fails no run."""
        if found.check is None:
            return None
        own = "agent IS NULL" if found.agent is None else f"agent = {literal(found.agent)}"
        when = " AND ".join([own] * self._names_agents + found.when)
        words = re.findall(r"[a-z0-9_]{1,40}", found.subject.lower())[:3]
        named = {"id": "-".join([*words, found.id]), "severity": "warning"}
        return named | ({"when": when} if when else {}) | found.check

    def _flagged(self, found: Found) -> np.ndarray:
        """A new rule is unknown for a sampled run, and for a partial one if it says that something did not happen."""
        if found.check is None:
            return NO_RUNS
        decided = self._runs["checkable"]
        if Check.model_validate(found.check).kind.rests_on_absence:
            decided = decided & self._runs["complete"]
        return np.asarray(found.breaking[decided.to_numpy()[found.breaking]])

    def _searched(self, number: int, searched: conditions.Searched) -> Search:
        judged = self._counted(f"searches.{number}", searched.judged)
        return {
            "agent": searched.agent,
            "runs": judged["runs"],
            "failed": judged["failed"],
            "proposed": len(searched.proposed),
            "confirmed": len(searched.confirmed),
            "unseen": cast("Separation", self._counted(f"searches.{number}.unseen", searched.unseen)),
        }


def _surely(runs: int, of: int) -> float:
    """Wilson's lower bound at two standard errors: a small agent that always fails leads, one stray run does not."""
    return (runs + 2 - 2 * math.sqrt(runs * (of - runs) / of + 1)) / (of + 4)


def _time(microseconds: np.integer[Any]) -> str:
    return clock.iso(clock.moment(int(microseconds)))
