"""A canary's scored runs, kept current without copying all of them for each new batch."""

from dataclasses import dataclass

import polars as pl
import pyarrow as pa

# A piece of this many runs is merged no further, so replacing a run never copies more than about twice this.
_FULL_PIECE = 8192


@dataclass(frozen=True, eq=False)
class _Piece:
    runs: pa.Table
    ids: pl.Series

    @classmethod
    def of(cls, runs: pa.Table) -> "_Piece":
        return cls(runs, pl.Series(runs["run_id"]))

    def without(self, gone: pl.Series) -> "_Piece":
        kept = ~self.ids.is_in(gone)
        return self if kept.all() else _Piece(self.runs.filter(kept.to_arrow()), self.ids.filter(kept))


@dataclass(frozen=True, eq=False)
class ScoredRuns:
    """Immutable, so another thread may read it, and the same object means the same runs."""

    schema: pa.Schema
    _pieces: tuple[_Piece, ...] = ()

    def table(self) -> pa.Table:
        return pa.concat_tables([self.schema.empty_table(), *(piece.runs for piece in self._pieces)])

    def updated(self, gone: pl.Series, new: pa.Table | None) -> "ScoredRuns":
        ids = gone.implode()
        pieces = [piece.without(ids) for piece in self._pieces]
        if new is None and tuple(pieces) == self._pieces:
            return self
        pieces = [piece for piece in pieces if len(piece.ids)]
        if new is not None:
            # Merging pieces of like size copies each run a logarithmic number of times.
            while pieces and len(pieces[-1].ids) < min(2 * new.num_rows, _FULL_PIECE):
                new = pa.concat_tables([pieces.pop().runs, new]).combine_chunks()
            pieces.append(_Piece.of(new))
        return ScoredRuns(self.schema, tuple(pieces))
