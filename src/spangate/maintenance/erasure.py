"""Erase chosen runs from every file, and not only from the tables as readers see them."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import pyarrow as pa

from spangate.contract.model import Contract
from spangate.core import clock
from spangate.errors import ConflictError, NotFoundError, UnavailableError
from spangate.maintenance import freeing, removal, rewriting, scrub_decisions
from spangate.maintenance.inspection import UNREADABLE
from spangate.maintenance.removal import Targets
from spangate.scoring import context
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.selection import Selection
from spangate.store import receivers, result_upkeep
from spangate.store.damage import DamagedError
from spangate.store.store import Store
from spangate.trajectory import builder

# Once the runs have left the tables, only this says what is still to be erased.
_UNFINISHED = "erasing.json"
# Long enough for a scorer that had already read the runs to write what it found.
PAUSE_S = 2.0
_MOST_PASSES = 5
# A file that no commit names may be about to get one, unless it is this old.
_ABANDONED_S = 300


def erase(store: Store, ids: Sequence[str], where: Selection | None, dry_run: bool = False) -> dict[str, Any]:
    """An id is a run's or one of its traces'. An id that was given to several executions erases them all.

    Any erasure that was interrupted is finished too.
    """
    with store.lock("erase"), freeing.with_room(store):
        started = time.time()
        _empty_log(store)
        builder.catch_up(store)
        with store.lock("derive"):
            targets, run_ids = _choose(store, ids, where)
        report = {"dry_run": dry_run, "runs": run_ids, "rows": {}, "deleted_files": 0, "remaining_files": []}
        if dry_run or not targets.run_ids:
            return report
        store.write_sealed_note(_UNFINISHED, json.dumps(asdict(targets)).encode())
        rows: Counter[str] = Counter()
        deleted, remaining = 0, list[str]()
        for number in range(_MOST_PASSES):
            if number:
                time.sleep(PAUSE_S)
                _empty_log(store)
            with store.lock("derive"):
                removed = removal.remove(store, targets, at_once=True) + _unquote(store, targets)
                gone, remaining = _delete_copies(store, targets, started)
                result_upkeep.sweep(store, erasing=True)
                remaining += (f"results/{name}" for name in store.results.undeleted())
            rows, deleted = rows + removed, deleted + gone
            if number and not (removed or remaining):
                store.write_note(_UNFINISHED, b"")
                break
        else:
            remaining = remaining or ["rows that are still arriving"]
        # The record that cannot be read could be anyone's, and the others are in the tables. The loss stays listed.
        for path in store.log_files("*.damaged"):
            path.unlink(missing_ok=True)
            deleted += 1
        return report | {"rows": dict(rows), "deleted_files": deleted, "remaining_files": remaining}


def is_unfinished(store: Store) -> bool:
    return bool(store.note(_UNFINISHED))


def _empty_log(store: Store) -> None:
    """A segment that its server still holds would bring the runs back."""
    segments = store.log_files("*.log")
    store.absorb_log()
    if behind := receivers.wait_for(store):
        raise UnavailableError(f"{behind[0]}; erase again once it has caught up, or retire it")
    if held := [path for path in segments if path.exists()]:
        raise UnavailableError(f"a server has not committed {held[0]}; erase again once it has, or stop it")


def _choose(store: Store, ids: Sequence[str], where: Selection | None) -> tuple[Targets, list[str]]:
    note = store.sealed_note(_UNFINISHED, "delete it, and erase the same runs again") if is_unfinished(store) else None
    unfinished = Targets(**json.loads(note or json.dumps(asdict(Targets([], [], [])))))
    columns = ["run_id", "given_run_id"]
    named = pa.concat_tables(store.lookup("runs", column).rows(ids, columns) for column in columns)
    by_run = named["run_id"].to_pylist()
    others = [name for name in ids if name not in by_run and name not in named["given_run_id"].to_pylist()]
    by_trace = store.lookup("runs", "trace_ids").rows([name.lower() for name in others], ["run_id", "trace_ids"])
    chosen = [*by_run, *by_trace["run_id"].to_pylist(), *(_selected(store, where) if where else ())]
    runs = store.lookup("runs", "run_id").rows(chosen, removal.COLUMNS)
    if (more := removal.sharers(store, runs, removal.COLUMNS)).num_rows:
        names = ", ".join(map(repr, more["run_id"].to_pylist()[:10]))
        raise ConflictError(f"spans are erased by whole traces, and other runs share those traces; name {names} too")
    found = removal.targets_of(store, runs)
    known = {*found.trace_ids, *unfinished.run_ids, *unfinished.trace_ids}
    loose = [name for name in others if not known & {name, name.lower()}]
    # Outcomes and spans can be stored without a run.
    outcomes = [name for name in loose if rewriting.holding(store, "outcomes", "run_id", [name])]
    traces = [
        n.lower() for n in loose if any(rewriting.holding(store, t, "trace_id", [n.lower()]) for t in ("spans", "logs"))
    ]
    if unknown := [name for name in loose if name not in outcomes and name.lower() not in traces]:
        raise NotFoundError(f"there is no run, trace or outcome {unknown[0]!r}, so nothing was erased")
    run_ids = sorted({*found.run_ids, *outcomes, *traces, *unfinished.run_ids})
    trace_ids = sorted({*found.trace_ids, *traces, *unfinished.trace_ids})
    outcome_ids = sorted({*found.outcome_ids, *unfinished.outcome_ids})
    shared_ids, log_ids = (
        sorted({*found.shared_ids, *unfinished.shared_ids}),
        sorted({*found.log_ids, *unfinished.log_ids}),
    )
    return Targets(run_ids, trace_ids, outcome_ids, shared_ids, log_ids), run_ids


def _selected(store: Store, where: Selection) -> Iterator[str]:
    evaluator = Evaluator(Contract(contract="erase"), context.of_store(store))
    for name in store["runs"].snapshot().files:
        for runs in store["runs"].stream(name):
            yield from evaluator.select(runs, where)["run_id"].to_pylist()


def _unquote(store: Store, targets: Targets) -> Counter[str]:
    changed: Counter[str] = Counter()
    names = {*targets.run_ids, *targets.trace_ids}
    for table in scrub_decisions.QUOTING:
        counts = {file: _rows_about(store, table, file, targets) for file in store[table].snapshot().files}
        changed[table] = sum(counts.values())
        rewriting.rewrite(
            store[table],
            [file for file, rows in counts.items() if rows],
            partial(scrub_decisions.scrub, table, names),
            marks={"erased": clock.now_us()},
        )
    return +changed


def _rows_about(store: Store, table: str, file: str, targets: Targets) -> int:
    if table in scrub_decisions.QUOTING:
        names = {*targets.run_ids, *targets.trace_ids}
        pairs = (
            (rows.to_pylist(), scrub_decisions.scrub(table, names, rows).to_pylist())
            for rows in store[table].stream(file)
        )
        return sum(old != new for before, after in pairs for old, new in zip(before, after, strict=True))
    # A table that names no run, as `gaps`, may still name their conversation.
    columns = targets.columns(table)
    return sum(int(targets.owns(table, rows).sum()) for rows in store[table].stream(file, columns)) if columns else 1


def _delete_copies(store: Store, targets: Targets, started: float) -> tuple[int, list[str]]:
    """Delete the files outside the tables that hold the runs. Returns how many, and those that must wait."""
    deleted, remaining = 0, []
    for name, table in store.tables.items():
        written = table.on_disk()
        replaced = table.removed_since(0)
        # A part's steps count when its runs do.
        listed = {*table.snapshot().files, *(store["runs"].snapshot().files if name == "steps" else ())}
        for file in written.keys() - listed:
            try:
                holds = _rows_about(store, name, file, targets) > 0
            except FileNotFoundError:
                continue
            except (DamagedError, *UNREADABLE):
                # A busy server always has a file half written, with what came after the log was emptied.
                holds = written[file] < started
            if not holds:
                continue
            if file in replaced or name in freeing.WRITTEN_UNDER_LOCK or written[file] < time.time() - _ABANDONED_S:
                table.delete(file)
                deleted += 1
            else:
                remaining.append(f"{name}/{file}")
    return deleted, remaining
