"""The review queue, and the labels that come of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.contract.model import Contract
from spangate.core import clock
from spangate.judge import prompt, records, risk
from spangate.judge.label_files import Label
from spangate.judge.recent import Recent
from spangate.scoring.results import Results
from spangate.store.store import Store

# The queue is drawn from this many of the newest runs, and a path is new if none of HISTORY's took it earlier.
WINDOW = 2000
HISTORY = 20_000
# Without rules and state checks there are still new paths, and labels.
NO_CONTRACT = Contract(contract="review")


class Review:
    """Safe to share between threads. It applies the contract itself, so it needs no stored scores."""

    def __init__(self, store: Store) -> None:
        self._store, self._recent = store, Recent(store)

    def queue(self, contract: Contract, most: int = 50) -> dict[str, Any]:
        """The riskiest recent runs that have no label, or whose reviewers disagree."""
        newest = self._recent.newest(HISTORY)
        outlines = risk.outline(contract, *self._read(newest, risk.RUN_COLUMNS, risk.STEP_COLUMNS))
        runs, steps = self._read(newest.head(WINDOW))
        ranked, _, labels = self._rank(contract, prompt.judge_hashes(contract), runs, steps, outlines)
        unlabelled = ~pl.col("run_id").is_in(labels["run_id"].implode())
        waiting = ranked.filter(pl.col("risk") > 0, unlabelled | pl.col("contested"))
        about = pl.DataFrame(runs.select(["run_id", "release", "task_id"]))
        return {
            "considered": runs.num_rows,
            "waiting": len(waiting),
            "runs": [
                {key: run[key] for key in (*about.columns, "start_time")} | {"reasons": list(risk.reasons(run))}
                for run in waiting.head(most).join(about, "run_id", maintain_order="left").to_dicts()
            ],
        }

    def label(
        self,
        contract: Contract,
        labels: Sequence[tuple[str | None, Label]],
        *,
        from_queue: bool,
        judge_hashes: Mapping[str, str] | None = None,
    ) -> list[str]:
        """Store labels, each on a judge's question or on the whole run. Returns the ids that name no stored run."""
        store, ids = self._store, [label.run_id for _, label in labels]
        found = store.lookup("runs", "run_id").by_file(ids)
        runs = pa.concat_tables([store["runs"].schema.empty_table(), *found.values()])
        steps = store.lookup("steps", "run_id").rows(runs["run_id"], files=found)
        outlines = risk.outline(contract, runs, steps)
        hashes = judge_hashes or prompt.judge_hashes(contract)
        ranked, verdicts, _ = self._rank(contract, hashes, runs, steps, outlines)
        opinions = {run["run_id"]: run for run in ranked.to_dicts()}
        said = {(run_id, judge): passed for run_id, judge, passed in verdicts.rows()}
        earlier = records.latest(store.lookup("labels", "run_id").rows(runs["run_id"]))
        reviews = earlier.rows_by_key(["run_id", "judge"], named=True)
        present, now, rows = set(runs["run_id"].to_pylist()), clock.now_us(), []
        for judge, label in labels:
            run, reviewer = opinions.get(label.run_id, {}), label.reviewer or "file"
            theirs = {each["reviewer"]: each for each in reviews.get((label.run_id, judge), ())}
            own = theirs.pop(reviewer, {})
            # Loading a file again adds nothing. An empty note deletes the earlier one.
            unchanged = own.get("passed") == label.passed and label.note in (None, own.get("note") or "")
            if unchanged or label.run_id not in present:
                continue
            others = {"claim": run.get("claimed"), "state": run.get("state"), "rules": run.get("rules")}
            others = others if judge is None else {f"judges.{judge}": said.get((label.run_id, judge))}
            others |= {f"reviewers.{name}": each["passed"] for name, each in theirs.items()}
            against = [name for name, passed in others.items() if {passed, label.passed} == {True, False}]
            prompted = own.get("prompted") or (from_queue and judge in run.get("disputed_judges", ()))
            row = label.model_dump() | {
                "judge": judge,
                "reviewer": reviewer,
                "labelled_at": now,
                "note": label.note or None,
            }
            rows.append(row | {"disagrees_with": against, "prompted": bool(prompted)})
        records.append(store, "labels", rows)
        return sorted(set(ids) - present)

    def labels_of(self, run_id: str) -> list[dict[str, Any]]:
        """With the notes of those who have no opinion."""
        latest = records.latest(self._store.lookup("labels", "run_id").rows([run_id]))
        return latest.filter(pl.col("passed").is_not_null() | pl.col("note").is_not_null()).to_dicts()

    def _read(
        self, chosen: pl.DataFrame, run_columns: list[str] | None = None, step_columns: list[str] | None = None
    ) -> tuple[pa.Table, pa.Table]:
        ids, files = chosen["run_id"].to_list(), set(chosen["file"])
        runs = self._store.lookup("runs", "run_id").rows(ids, run_columns, files)
        return runs, self._store.lookup("steps", "run_id").rows(ids, step_columns, files)

    def _rank(
        self, contract: Contract, hashes: Mapping[str, str], runs: pa.Table, steps: pa.Table, outlines: pa.Table
    ) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """The ranked runs, with their verdicts and their labels."""
        store = self._store
        scored = Results(store, contract).score(runs, steps).runs
        verdicts = records.latest_verdicts(store, runs["run_id"], hashes)
        labels = records.standing(store.lookup("labels", "run_id").rows(runs["run_id"]))
        return risk.rank(scored, outlines, verdicts, labels), verdicts, labels
