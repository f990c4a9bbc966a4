"""The runs that arrived last, found without reading more than a column of the others."""

import threading

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.store.store import Store

_ORDER = ["last_received_at", "start_time", "run_id"]


class Recent:
    """Files never change, so the last arrival in each is read once."""

    def __init__(self, store: Store) -> None:
        self._runs, self._guard = store["runs"], threading.Lock()
        self._latest: dict[str, int] = {}

    def newest(self, most: int) -> pl.DataFrame:
        """`run_id` and `file`, the newest first."""
        with self._guard:
            files = self._runs.snapshot().files
            self._latest = latest = {name: self._latest.get(name) or self._last_arrival(name) for name in files}
        pieces = [self._frame(self._runs.schema.empty_table().select(_ORDER), "")]
        arrivals = np.empty(0, np.int64)
        for name in sorted(latest, key=lambda name: (latest[name], name), reverse=True):
            if len(arrivals) >= most and latest[name] <= arrivals[0]:
                break
            rows = self._runs.read(name, _ORDER)
            pieces.append(self._frame(rows, name))
            arrivals = np.sort(np.concatenate([arrivals, _arrivals(rows)]))[-most:]
        return pl.concat(pieces).sort(_ORDER, descending=True, nulls_last=True).head(most).select("run_id", "file")

    def _last_arrival(self, name: str) -> int:
        return int(_arrivals(self._runs.read(name, _ORDER[:1])).max(initial=0))

    @staticmethod
    def _frame(rows: pa.Table, name: str) -> pl.DataFrame:
        return pl.DataFrame(rows).with_columns(file=pl.lit(name))


def _arrivals(rows: pa.Table) -> np.ndarray:
    found: np.ndarray = rows["last_received_at"].cast(pa.int64()).fill_null(0).to_numpy()
    return found
