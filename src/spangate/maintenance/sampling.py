"""Replace the spans of settled, low-risk runs by a record from which the run and its verdicts can be restored."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.model import Contract
from spangate.core import clock, duck
from spangate.core.clock import SECOND
from spangate.maintenance import holds, removal, rewriting
from spangate.maintenance.holds import Hold
from spangate.maintenance.risk import Risk
from spangate.maintenance.settings import SamplingSettings
from spangate.scoring import batch
from spangate.store import checksums, lookup, parts
from spangate.store.schemas import SAMPLED
from spangate.store.store import Store
from spangate.trajectory import builder, sampled
from spangate.trajectory.sessions import stored as sessions

_PROGRESS = "sampling.json"
_SOURCES = ("logs", "spans")


class Sampler:
    """With `resumes`, each run is considered once, when it settles. Otherwise every settled run is."""

    def __init__(self, store: Store, settings: SamplingSettings, resumes: bool, dry_run: bool = False) -> None:
        self._store, self._settings, self._resumes, self._dry_run = store, settings, resumes, dry_run
        self._arrivals: dict[str, tuple[int, int]] = {}

    def apply(
        self, now: int, contracts: Sequence[Contract], current_holds: Callable[[], list[Hold]]
    ) -> Iterator[Counter[str]]:
        store, initial = self._store, current_holds()
        policy = [self._settings.model_dump(), sorted(contract.hash for contract in contracts)]
        digest = hashlib.sha256(json.dumps(policy).encode()).hexdigest()
        opened = {hold.canary.name: hold.since for hold in initial if hold.canary.is_watched}
        # A monitor lets go of its runs as time passes, so wait for it, where a canary's are come back to.
        until = min([now - int(self._settings.after * SECOND), *(h.since for h in initial if not h.canary.is_watched)])
        since = self._resume_from(digest, opened)
        files = store["runs"].snapshot().files
        self._arrivals = {name: self._arrivals.get(name) or self._extent(name) for name in files}
        due = [files[name] for name, (first, last) in sorted(self._arrivals.items()) if first <= until and last > since]
        risk = Risk(store, self._settings, contracts) if due else None
        for names in batch.partitions(self._store, due):
            if risk:
                rows = pa.concat_tables(store["runs"].read(name, ["run_id", "last_received_at"]) for name in names)
                arrived = _arrivals(rows)
                ids = rows["run_id"].filter((since < arrived) & (arrived <= until))
                yield Counter(sampled_runs=self._sample(risk, ids, until, current_holds))
        if self._resumes:
            opened |= {hold.canary.name: hold.since for hold in current_holds() if hold.canary.is_watched}
            progress = {"policy": digest, "until": until, "canaries": opened}
            store.write_sealed_note(_PROGRESS, json.dumps(progress).encode())

    def _resume_from(self, digest: str, opened: dict[str, int]) -> int:
        try:
            saved = json.loads(checksums.unseal_json(self._store.note(_PROGRESS) or b"{}")) if self._resumes else {}
        except ValueError:
            saved = {}
        if saved.get("policy") != digest:
            return 0
        closed = (since - 1 for name, since in saved["canaries"].items() if name not in opened)
        return int(min([saved["until"], *closed]))

    def _extent(self, name: str) -> tuple[int, int]:
        arrived = _arrivals(self._store["runs"].read(name, ["last_received_at"]))
        return int(arrived.min()), int(arrived.max())

    def _sample(self, risk: Risk, ids: pa.ChunkedArray, until: int, current_holds: Callable[[], list[Hold]]) -> int:
        store = self._store
        runs, steps = parts.find(store, "run_id", ids)
        if risk.looks_back:
            mates = store.lookup("runs", "conversation_id").rows(runs["conversation_id"], ["run_id", "conversation_id"])
            runs, steps = parts.find(store, "run_id", [*ids.to_pylist(), *mates["run_id"].to_pylist()])
        low, entries = risk.low(runs, steps)
        with store.lock("derive"):
            free = self._free(runs, until, current_holds())
            going = free & lookup.among(runs, "run_id", low)
            is_outline = runs["remembered"].is_valid().to_numpy()
            if risk.looks_back:
                # A run that stays would turn unknown without the others of its conversation.
                going &= ~lookup.among(runs, "conversation_id", runs["conversation_id"].filter(~going & ~is_outline))
            if self._dry_run:
                return int((going & lookup.among(runs, "run_id", ids)).sum())
            # Outlines are included for what a crash or a repeat left of their spans.
            self._replace(
                runs.filter(going), steps, entries, removal.traces_of(runs.filter(going | (free & is_outline)))
            )
        builder.catch_up(store)
        return int(going.sum())

    def _free(self, runs: pa.Table, until: int, current: list[Hold]) -> np.ndarray:
        """For each run, whether it is settled, still as it was judged, alone in its traces and needed by no canary."""
        stored = self._store.lookup("runs", "trace_ids").rows(
            removal.traces_of(runs), ["run_id", "trace_ids", "revision"]
        )
        revisions = dict(zip(stored["run_id"].to_pylist(), stored["revision"].to_pylist(), strict=True))
        judged = zip(runs["run_id"].to_pylist(), runs["revision"].to_pylist(), strict=True)
        unchanged = np.array([revisions.get(run_id) == revision for run_id, revision in judged], bool)
        uses = pc.value_counts(lookup.keys_of(stored["trace_ids"])[0])
        shared = uses.field("values").filter(pc.greater(uses.field("counts"), 1))
        busy = lookup.among(runs, "trace_ids", pa.chunked_array([shared, rewriting.unsettled_traces(self._store)]))
        # The other prompts of a coding agent's session would be read differently without this one.
        busy |= sessions.depends_on_session(runs)
        free: np.ndarray = unchanged & (_arrivals(runs) <= until) & ~busy & ~holds.held(self._store, runs, current)
        return free

    def _replace(self, runs: pa.Table, steps: pa.Table, entries: pa.Table, traces: pa.Array) -> None:
        """The record is committed before any span goes. Spans that arrive meanwhile are in other files, and stay."""
        store = self._store
        files = {
            source: rewriting.holding(store, source, "trace_id", traces) - rewriting.underived(store, source)
            for source in _SOURCES
        }
        if runs.num_rows:
            prints = (
                sampled.fingerprints(source, lookup.having(rows, "trace_id", traces))
                for source, names in files.items()
                for name in names
                for rows in store[source].stream(name, sampled.IDENTIFYING[source])
            )
            records = _records(runs, steps, entries, [*prints])
            rewriting.drop(store, "sampled", "trace_ids", removal.traces_of(runs), [store["sampled"].write([records])])
        for source, names in files.items():
            rewriting.rewrite(store[source], names, lambda rows: rows.filter(~lookup.among(rows, "trace_id", traces)))


def _records(runs: pa.Table, steps: pa.Table, entries: pa.Table, prints: list[pa.Table]) -> pa.Table:
    db = duck.scratch()
    no_prints = pa.schema([("trace_id", pa.string()), ("fingerprint", pa.int64())]).empty_table()
    given = {"runs": runs, "steps": steps, "entries": entries, "prints": pa.concat_tables([no_prints, *prints])}
    for name, rows in given.items():
        db.register(name, rows)
    return db.sql(duck.load(__package__, "records.sql"), params={"now": clock.now()}).to_arrow_table().cast(SAMPLED)


def _arrivals(runs: pa.Table) -> np.ndarray:
    arrived: np.ndarray = runs["last_received_at"].cast(pa.int64()).to_numpy()
    return arrived
