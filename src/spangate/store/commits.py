"""The files of a Delta log: commits, with a JSON action on each line, and Parquet checkpoints of those actions.

delta-rs takes 40 to 110 ms of CPU to open a table or write a commit. Commits that only add and remove files are simple
enough to read and write here. It still writes the checkpoints and schema changes, and trims the log.
"""

import re
import time
import uuid
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import orjson
import pyarrow.parquet as pq

from spangate.store import checksums
from spangate.store.folder import Handle

Actions: TypeAlias = list[dict[str, Any]]

# A reader that is further behind than this has to read every file again.
_CONFIGURATION = {"delta.logRetentionDuration": "interval 7 days"}
DIGEST, ANY_ID = "tableCrc32", "any"
_OPENING = b'{"commitInfo":{'


@dataclass(frozen=True)
class File:
    name: str
    rows: int
    size: int


class Head(NamedTuple):
    """One commit of a table. Without an id, any commit of that version is meant."""

    version: int
    id: str | None


@dataclass(frozen=True)
class Snapshot:
    version: int
    files: dict[str, File]
    marks: dict[str, int] = field(default_factory=dict)
    commit_id: str | None = None
    # By table, the latest commit that was seen before this one was made. See `ages`.
    saw: dict[str, Head] = field(default_factory=dict)

    @property
    def head(self) -> Head:
        return Head(self.version, self.commit_id)


def digest(snapshot: Snapshot) -> int:
    """A checkpoint has no checksum. The commit of its version has this, of all that spangate reads from it."""
    files = sorted((file.name, file.rows, file.size) for file in snapshot.files.values())
    return zlib.crc32(orjson.dumps([files, sorted(snapshot.marks.items())]))


def name_of(version: int) -> str:
    return f"{version:020}.json"


def before_checkpoint(pointer: bytes | None) -> str:
    """A name that sorts just before the checkpoint that `_last_checkpoint` names. That file is only a hint."""
    try:
        return f"{orjson.loads(pointer or b'')['version']:020}"
    except (ValueError, KeyError, TypeError):
        return ""


def pointing_to(version: int, checkpoint: Handle) -> bytes:
    """The contents of `_last_checkpoint`."""
    return orjson.dumps({"version": version, "size": pq.read_metadata(checkpoint).num_rows})


def last_checkpoint(names: Iterable[str]) -> tuple[int, str | None]:
    """Its version and name, or 0 and None."""
    found = (match for name in names if (match := re.fullmatch(r"(\d{20})\.checkpoint\.parquet", name)))
    return max(((int(match[1]), match[0]) for match in found), default=(0, None))


def checkpoint_name(version: int) -> str:
    return f"{version:020}.checkpoint.parquet"


def versions(names: Iterable[str]) -> list[int]:
    """Of the commits, oldest first."""
    return sorted(int(name[:20]) for name in names if re.fullmatch(r"\d{20}\.json", name))


def in_checkpoint(source: Handle) -> Actions:
    with pq.ParquetFile(source) as file:
        rows = file.read(["add.path", "add.size", "add.stats", "txn.appId", "txn.version"], use_threads=False)
    return [{kind: action} for kind in rows.column_names for action in rows[kind].drop_null().to_pylist()]


def creating(schema_json: str) -> bytes:
    metadata = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema_json,
        "partitionColumns": [],
        "createdTime": _now_ms(),
        "configuration": _CONFIGURATION,
    }
    protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    return _encode("CREATE TABLE", [{"protocol": protocol}, {"metaData": metadata}])


def changing(
    add: Iterable[File],
    remove: Iterable[str],
    marks: Mapping[str, int],
    changes_rows: bool,
    saw: Mapping[str, Head],
    checkpointed: Snapshot | None = None,
) -> bytes:
    """`checkpointed` is the table so far, if this commit will have a checkpoint."""
    now = _now_ms()
    common = {"partitionValues": {}, "modificationTime": now, "dataChange": changes_rows}
    actions: Actions = [
        *({"add": {"path": f.name, "size": f.size, "stats": f'{{"numRecords":{f.rows}}}', **common}} for f in add),
        *({"remove": {"path": name, "deletionTimestamp": now, "dataChange": changes_rows}} for name in remove),
        *({"txn": {"appId": name, "version": number}} for name, number in marks.items()),
    ]
    more = {DIGEST: digest(apply(checkpointed, [actions]))} if checkpointed else {}
    return _encode("WRITE", actions, saw={table: list(head) for table, head in saw.items()}, **more)


def standing_in(schema_json: str | None) -> bytes:
    """In place of a damaged commit, whose id is lost. It changes no rows. The first of a table needs its schema."""
    return _encode("WRITE", decode(creating(schema_json))[1:] if schema_json else [], txnId=ANY_ID)


def decode(commit: bytes) -> Actions:
    actions = [orjson.loads(line) for line in checksums.unseal_json(commit, _OPENING).splitlines()]
    if not actions or not all(isinstance(action, dict) for action in actions):
        raise ValueError("a commit is not a list of actions")
    return actions


def apply(snapshot: Snapshot, later: Sequence[Actions]) -> Snapshot:
    files, marks = dict(snapshot.files), dict(snapshot.marks)
    for actions in later:
        for name in removed(actions):
            files.pop(name, None)
        files |= {action["add"]["path"]: _file(action["add"]) for action in actions if "add" in action}
        marks |= {action["txn"]["appId"]: action["txn"]["version"] for action in actions if "txn" in action}
    commit_id, saw = snapshot.commit_id, snapshot.saw
    for info in map(info_of, later):
        commit_id = info.get("txnId")
        saw = {table: Head(*head) for table, head in info["saw"].items()} if "saw" in info else saw
    return Snapshot(snapshot.version + len(later), files, marks, commit_id, saw)


def info_of(actions: Actions) -> dict[str, Any]:
    return next((action["commitInfo"] for action in actions if "commitInfo" in action), {})


def with_new_rows(actions: Actions) -> list[File]:
    return [_file(action["add"]) for action in actions if "add" in action and action["add"]["dataChange"]]


def removed(actions: Actions) -> list[str]:
    return [action["remove"]["path"] for action in actions if "remove" in action]


def only_rearranges(actions: Actions | None) -> bool:
    if actions is None or any("txn" in action for action in actions):
        return False
    return not any(action[kind]["dataChange"] for action in actions for kind in ("add", "remove") if kind in action)


def _encode(operation: str, actions: Actions, **more: object) -> bytes:
    """The id makes the bytes unique, so that a writer can recognize its own commit."""
    info = {"timestamp": _now_ms(), "operation": operation, "engineInfo": "spangate", "txnId": str(uuid.uuid4())}
    return checksums.seal_json(b"\n".join(map(orjson.dumps, [{"commitInfo": info | more}, *actions])), _OPENING)


def _file(add: Mapping[str, Any]) -> File:
    return File(add["path"], orjson.loads(add["stats"])["numRecords"], add["size"])


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
