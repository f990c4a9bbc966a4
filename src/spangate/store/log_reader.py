"""Read a table's Delta log, and trust no commit or checkpoint that is not as it was written."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

from spangate.store import commits, damage
from spangate.store.commits import Actions, File, Snapshot
from spangate.store.damage import DamagedError
from spangate.store.folder import Folder, Handle
from spangate.store.verifier import Verifier

FOLDER = "_delta_log"
_READ_AT_ONCE = 1000


class LogReader:
    def __init__(self, table_folder: Folder, verifier: Verifier) -> None:
        self._table_folder, self._log, self._verifier = table_folder, table_folder.child(FOLDER), verifier
        # The versions of those that the last `load` did without.
        self.damaged_checkpoints: list[int] = []
        # A rebuild makes this a set. Damaged commits then count as empty, and their versions collect here.
        self.overlooked: set[int] | None = None

    def actions(self, version: int) -> Actions | None:
        commit = self._log.read(commits.name_of(version))
        return None if commit is None else self._decode(version, commit)

    def verify(self) -> list[DamagedError]:
        """Read every commit, also those that a checkpoint covers, which a reader who is behind still needs."""
        found, versions = [], commits.versions(self._log.names_after(""))
        for start in range(0, len(versions), _READ_AT_ONCE):
            some = versions[start : start + _READ_AT_ONCE]
            for version, commit in zip(some, self._log.read_all(list(map(commits.name_of, some))), strict=True):
                try:
                    if commit is not None:
                        self._decode(version, commit)
                except DamagedError as error:
                    found.append(error)
        return found

    def verify_copy(self, files: Mapping[str, bytes]) -> None:
        """Raise if one of these files of the log is damaged. A copy has no earlier commits to fall back on."""
        decoded = {each: self._decode(each, files[commits.name_of(each)]) for each in commits.versions(list(files))}
        version, name = commits.last_checkpoint(list(files))
        if name and _restored(version, decoded[version], lambda: pa.BufferReader(files[name])) is None:
            problem, fix = "it is not as it was written", "run: spangate store compact"
            raise DamagedError(self._table_folder.location, f"{FOLDER}/{name}", problem, fix)

    def load(self) -> Snapshot:
        """From the last sound checkpoint and the commits after it, of which none may be missing."""
        hint = commits.before_checkpoint(self._log.read("_last_checkpoint"))
        names, damaged = self._log.names_after(hint), list[int]()
        snapshot = self._from_checkpoint(names, damaged)
        if hint and snapshot.version < 0:
            names, damaged = self._log.names_after(""), []
            snapshot = self._from_checkpoint(names, damaged)
        self.damaged_checkpoints = damaged
        versions = range(snapshot.version + 1, max([0, *commits.versions(names)]) + 1)
        later = self._log.read_all([commits.name_of(each) for each in versions])
        if damaged and None in later:
            problem = "it is not as it was written, and the commits before it are gone"
            raise DamagedError(
                self._table_folder.location,
                f"{FOLDER}/{commits.checkpoint_name(min(damaged))}",
                problem,
                damage.RESTORE,
            )
        snapshot = commits.apply(snapshot, list(map(self._decode, versions, later)))
        if self.overlooked is not None:
            self.verify()
        if self.overlooked:
            # Any file may be one that those commits added.
            files = {name: File(name, 0, 0) for name in self._table_folder.files(".parquet")}
            return replace(snapshot, files=files | snapshot.files)
        return snapshot

    def _from_checkpoint(self, names: list[str], damaged: list[int]) -> Snapshot:
        version, name = commits.last_checkpoint(names)
        while name:
            if snapshot := _restored(version, self.actions(version) or [], partial(self._log.source, name)):
                return snapshot
            self._log.forget(name)
            damaged.append(version)
            version, name = commits.last_checkpoint([other for other in names if other < name])
        return Snapshot(-1, {})

    def _decode(self, version: int, commit: bytes | None) -> Actions:
        try:
            if commit is not None:
                return commits.decode(commit)
            problem = "it is missing"
        except ValueError as error:
            problem = damage.cause_of(error)
        if self.overlooked is None:
            raise self._verifier.damaged(f"{FOLDER}/{commits.name_of(version)}", problem)
        self.overlooked.add(version)
        return [{"commitInfo": {"txnId": commits.ANY_ID}}]


def _restored(version: int, commit: Actions, checkpoint: Callable[[], Handle]) -> Snapshot | None:
    """What a checkpoint holds, or None if it is not what the commit of its version says."""
    # A checkpoint leaves out what its commit says about itself.
    info = commits.info_of(commit)
    try:
        actions = [{"commitInfo": info}, *commits.in_checkpoint(checkpoint())]
        snapshot = commits.apply(Snapshot(version - 1, {}), [actions])
        return snapshot if info.get(commits.DIGEST) in (None, commits.digest(snapshot)) else None
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        return None
