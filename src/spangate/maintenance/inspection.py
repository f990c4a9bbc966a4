"""How large a store is, and whether it is sound. Neither changes it."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.errors import UnavailableError
from spangate.store import ages, checksums, commits, log_reader, lookup, secret
from spangate.store.damage import DERIVED, REBUILD, RESTORE, DamagedError, cause_of
from spangate.store.store import Store
from spangate.store.table import File, Table
from spangate.trajectory import builder

UNREADABLE = (OSError, pa.ArrowException, KeyError, ValueError)


@dataclass(frozen=True)
class Problem:
    table: str
    file: str | None
    problem: str
    fix: str


def size(store: Store) -> dict[str, Any]:
    tables = {name: _size_of(table) for name, table in store.tables.items()}
    logs = [0]
    for path in store.log_files("*"):
        with suppress(FileNotFoundError):
            logs.append(path.stat().st_size)
    results = 0
    for name in store.results.folder.files(".parquet"):
        with suppress(FileNotFoundError):
            results += store.results.folder.size(name)
    total = sum(logs) + results + sum(table["bytes"] + table["replaced_bytes"] for table in tables.values())
    return {
        "format": store.format_version,
        "bytes": total,
        "log_bytes": sum(logs),
        "results_bytes": results,
        "tables": tables,
    }


def check(store: Store) -> dict[str, Any]:
    problems: list[Problem] = []
    listed: dict[str, dict[str, File]] = {}
    # Between the commits of `runs` and `steps`, the two differ.
    with store.folder.lock("derive") if store.writable else nullcontext():
        for name, table in store.tables.items():
            try:
                listed[name] = table.snapshot().files
            except DamagedError as error:
                problems.append(Problem(name, error.file, error.problem, error.fix))
            except (*UNREADABLE, UnavailableError) as error:
                problems.append(Problem(name, None, f"its Delta log cannot be read: {cause_of(error)}", RESTORE))
    problems = list(dict.fromkeys([*problems, *_in_logs(store)]))
    problems += [Problem("", error.file, error.problem, error.fix) for error in damaged_notes(store)]
    for each in ages.behind({name: store[name] for name in listed if all(each.table != name for each in problems)}):
        older = f"it is older than {', '.join(each.seen_by)}, and has lost its commit {each.version}"
        problems.append(Problem(each.table, None, older, REBUILD if each.table in DERIVED else ages.FIX))
    for name, files in listed.items():
        fix = REBUILD if name in DERIVED else RESTORE
        problems += [Problem(name, f.name, found, fix) for f in files.values() if (found := damage(store[name], f))]
    if "runs" in listed and "steps" in listed:
        damaged = {problem.file for problem in problems}
        problems += _misaligned(listed["runs"], listed["steps"])
        problems += _mixed(store, sorted(listed["runs"].keys() & listed["steps"].keys() - damaged))
    problems = list(dict.fromkeys([*problems, *_losses(store)]))
    files_read = sum(map(len, listed.values()))
    unsealed = sum(len(store[name].verifier.unsealed & files.keys()) for name, files in listed.items())
    return {
        "ok": not problems,
        "files": files_read,
        "without_checksum": unsealed,
        "problems": [asdict(problem) for problem in problems],
    }


def damage(table: Table, file: File) -> str | None:
    """What is wrong with a file, found by checking and decoding all of it."""
    rows = 0
    try:
        table.verifier.verify(file.name)
        for group in table.stream(file.name):
            group.validate(full=True)
            rows += group.num_rows
    except FileNotFoundError:
        return "it is missing"
    except DamagedError as error:
        return error.problem
    except UnavailableError:
        raise
    except UNREADABLE as error:
        return f"it cannot be read: {cause_of(error)}"
    return None if rows == file.rows else f"it has {rows:,} rows, and the table lists {file.rows:,}"


def recheck(table: Table) -> list[DamagedError]:
    """The damage that this process has met in a table, less what has since been restored or replaced."""
    found = table.verifier.found
    for name, error in found.copy().items():
        with suppress(DamagedError):
            if name.startswith(log_reader.FOLDER):
                table.log_reader.actions(commits.versions([name.rpartition("/")[2]])[0])
                table.log_reader.load()
            elif (file := table.snapshot().files.get(error.file)) and damage(table, file):
                continue
            found.pop(name, None)
    return list(found.copy().values())


def _in_logs(store: Store) -> Iterator[Problem]:
    for name, table in store.tables.items():
        yield from (Problem(name, error.file, error.problem, error.fix) for error in table.log_reader.verify())
        with suppress(*UNREADABLE, UnavailableError):
            table.log_reader.load()
            for version in table.log_reader.damaged_checkpoints:
                file = f"{log_reader.FOLDER}/{commits.checkpoint_name(version)}"
                yield Problem(name, file, "it is not as it was written", "run: spangate store compact")


def damaged_notes(store: Store) -> list[DamagedError]:
    """Among the small files beside the tables."""
    found: dict[str, DamagedError] = {}
    for name in store.folder.files(".json"):
        try:
            checksums.unseal_json(store.note(name) or b"{}")
        except checksums.ChecksumError as error:
            fix = "restore it from a backup, or delete it and lose what it held"
            found[name] = DamagedError(store.location, name, str(error), fix)
    # These readers know a better fix for their own files.
    for read in (partial(builder.stored_config, store), partial(secret.verify, store.folder), store.losses):
        try:
            read()
        except DamagedError as error:
            found[error.file] = error
    return list(found.values())


def _losses(store: Store) -> list[Problem]:
    try:
        return [Problem("log", f"{loss.name}.damaged", loss.cause, loss.fix) for loss in store.losses()]
    except DamagedError as error:
        return [Problem("", error.file, error.problem, error.fix)]


def _size_of(table: Table) -> dict[str, int]:
    files = table.snapshot().files
    replaced = table.on_disk().keys() - files.keys()
    replaced_bytes = 0
    for name in replaced:
        # It may be half written, or just deleted.
        with suppress(DamagedError, *UNREADABLE):
            replaced_bytes += table.describe(name).size
    return {
        "rows": sum(file.rows for file in files.values()),
        "files": len(files),
        "bytes": sum(file.size for file in files.values()),
        "replaced_files": len(replaced),
        "replaced_bytes": replaced_bytes,
    }


def _misaligned(runs: dict[str, File], steps: dict[str, File]) -> Iterator[Problem]:
    for name in sorted(runs.keys() ^ steps.keys()):
        has, lacks = ("runs", "steps") if name in runs else ("steps", "runs")
        yield Problem("steps", name, f"{has} lists this part, and {lacks} does not", REBUILD)


def _mixed(store: Store, names: list[str]) -> Iterator[Problem]:
    """Steps apart from their run, and runs in more than one place. It holds 8 bytes a run."""

    def ids(name: str) -> pa.ChunkedArray:
        return store["runs"].read(name, ["run_id"])["run_id"]

    hashes = [np.zeros(0, np.uint64)]
    for name in names:
        own = ids(name)
        hashes.append(pl.Series(own).hash().to_numpy())
        if not all(lookup.among(rows, "run_id", own).all() for rows in store["steps"].stream(name, ["run_id"])):
            yield Problem("steps", name, "it has steps of a run that is not in this part", REBUILD)
    values, counts = np.unique(np.concatenate(hashes), return_counts=True)
    repeated, first_in = values[counts > 1], dict[str, str]()
    for name, own_hashes in zip(names, hashes[1:], strict=True):
        suspects = np.isin(own_hashes, repeated)
        again = []
        for run_id in ids(name).filter(suspects).to_pylist() if suspects.any() else ():
            again += [run_id] if run_id in first_in else []
            first_in.setdefault(run_id, name)
        if again:
            yield Problem("runs", name, f"its run {again[0]!r} is also in {first_in[again[0]]}", REBUILD)
