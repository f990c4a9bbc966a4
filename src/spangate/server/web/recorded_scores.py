"""The latest recorded scoring of each run by each contract, as the views `scores` and `findings` choose it."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.core import duck
from spangate.core.lazy import cached_property
from spangate.scoring.numbered_rows import NumberedRows
from spangate.server.web.last_outcomes import hashed
from spangate.store.result_cache import positions
from spangate.store.store import Store

_TEXTS = ["contract", "contract_hash"]
_VERDICTS = ["verified", "claimed", "false_success", "passed", "eligible", "rules_held"]
_OF_FINDINGS = ["contract", "rule_id", "severity", "verdict"]
_BROKEN = """
    SELECT
        row,
        to_json(list(rule_id::VARCHAR ORDER BY severity = 'warning', step NULLS LAST, rule_id::VARCHAR)
            FILTER (verdict = 'violated'))::VARCHAR AS violated,
        to_json(list(rule_id::VARCHAR) FILTER (verdict <> 'violated'))::VARCHAR AS undecided
    FROM findings
    GROUP BY row
"""


class RecordedScores:
    """A row for each run and each contract that has scored it, and one for each run that none has. In order of run."""

    def __init__(self, store: Store, ids: pl.Series) -> None:
        """`ids` are those of the runs, `hashed`."""
        # Findings are committed before their scores, so listing scores first never shows a score without them.
        scores, self._findings = (
            NumberedRows(store[name], list(store[name].snapshot().files.values())) for name in ("scores", "findings")
        )
        pieces = scores.slices(["run_id", "scored_at", *_TEXTS, *_VERDICTS], _TEXTS)
        stored = pa.concat_tables(_with_hashes(rows) for _, rows in pieces).unify_dictionaries().combine_chunks()
        runs = positions(stored["id"].to_numpy(), ids.to_numpy())
        places, runs = np.flatnonzero(runs >= 0), runs[runs >= 0]
        contracts = stored["contract"].combine_chunks().indices.to_numpy()[places]
        moments = stored["scored_at"].cast(pa.int64()).to_numpy()[places]
        latest = np.full((len(ids), contracts.max(initial=0) + 1), -1, np.int32)
        for number in range(latest.shape[1]):
            own = np.flatnonzero(contracts == number)
            last = np.zeros(len(ids), np.int64)
            np.maximum.at(last, runs[own], moments[own])
            own = own[moments[own] == last[runs[own]]]
            latest[runs[own], number] = places[own]
        has_row = latest >= 0
        has_row[:, 0] |= ~has_row.any(axis=1)
        # The number of each row's run.
        self.runs: np.ndarray = np.nonzero(has_row)[0].astype(np.uint32)
        chosen = latest[has_row]
        self.rows = stored.take(pa.array(chosen, mask=chosen < 0))

    @cached_property
    def findings(self) -> tuple[dict[str, pa.Array], dict[str, dict[str, str]]]:
        """Each row's `violated` and `undecided` rules as JSON, and each contract's rules with their severities."""
        pieces = self._findings.slices(["run_id", "scored_at", "step", *_OF_FINDINGS], _OF_FINDINGS)
        stored = pl.concat(pl.DataFrame(_with_hashes(rows)) for _, rows in pieces)
        rules: dict[str, dict[str, str]] = {}
        latest = stored.group_by("contract", "rule_id").agg(pl.col("severity").get(pl.col("scored_at").arg_max()))
        for contract, rule, severity in sorted(latest.rows()):
            rules.setdefault(contract, {})[rule] = severity
        keys = ["id", "scored_at", "contract"]
        rows = pl.DataFrame(self.rows.select(keys)).with_row_index("row").join(stored.select("id"), "id", "semi")
        with duck.scratch() as db:
            db.register("findings", stored.join(rows, keys).to_arrow())
            broken = duck.fetch(db, _BROKEN)
        places = np.full(len(self.runs), len(broken))
        places[broken["row"].to_numpy()] = np.arange(len(broken))
        texts = {
            name: pa.chunked_array([*broken[name].chunks, [None]], pa.string()) for name in broken.column_names[1:]
        }
        return {
            name: pc.dictionary_encode(each.fill_null("[]").combine_chunks()).take(places)
            for name, each in texts.items()
        }, rules


def _with_hashes(rows: pa.Table) -> pa.Table:
    ids = pl.DataFrame(rows.select(["run_id"])).select(hashed("run_id")).to_series()
    return rows.drop_columns("run_id").append_column("id", ids.to_arrow())
