"""The commit files of a Delta log: a JSON action on each line. Pure.

delta-rs replays the log for every commit that it writes, which takes 40 to 110 ms of CPU. A commit that only adds and
removes files is simple enough to write here. Checkpoints and schema changes stay with delta-rs.
"""

import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import orjson

Actions: TypeAlias = list[dict[str, Any]]

# A reader that is further behind than this has to read every file again.
_CONFIGURATION = {"delta.logRetentionDuration": "interval 7 days"}


@dataclass(frozen=True)
class File:
    name: str
    rows: int
    size: int


@dataclass(frozen=True)
class Snapshot:
    version: int
    files: dict[str, File]
    # The marks of the commits that were applied one by one. Ask `Table.mark`, which also knows the earlier ones.
    marks: dict[str, int] = field(default_factory=dict, compare=False)


def name_of(version: int) -> str:
    return f"{version:020}.json"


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


def changing(add: Iterable[File], remove: Iterable[str], marks: Mapping[str, int], changes_rows: bool) -> bytes:
    now = _now_ms()
    common = {"partitionValues": {}, "modificationTime": now, "dataChange": changes_rows}
    actions: Actions = [
        *({"add": {"path": f.name, "size": f.size, "stats": f'{{"numRecords":{f.rows}}}', **common}} for f in add),
        *({"remove": {"path": name, "deletionTimestamp": now, "dataChange": changes_rows}} for name in remove),
        *({"txn": {"appId": name, "version": number}} for name, number in marks.items()),
    ]
    return _encode("WRITE", actions)


def decode(commit: bytes) -> Actions:
    return [orjson.loads(line) for line in commit.splitlines()]


def apply(snapshot: Snapshot, actions: Actions) -> Snapshot:
    files = dict(snapshot.files)
    for name in removed(actions):
        files.pop(name, None)
    files |= {action["add"]["path"]: _file(action["add"]) for action in actions if "add" in action}
    marks = {action["txn"]["appId"]: action["txn"]["version"] for action in actions if "txn" in action}
    return Snapshot(snapshot.version + 1, files, snapshot.marks | marks)


def with_new_rows(actions: Actions) -> list[File]:
    return [_file(action["add"]) for action in actions if "add" in action and action["add"]["dataChange"]]


def removed(actions: Actions) -> list[str]:
    return [action["remove"]["path"] for action in actions if "remove" in action]


def only_rearranges(actions: Actions | None) -> bool:
    if actions is None or any("txn" in action for action in actions):
        return False
    return not any(action[kind]["dataChange"] for action in actions for kind in ("add", "remove") if kind in action)


def _encode(operation: str, actions: Actions) -> bytes:
    """The id makes the bytes unique, so that a writer can recognize its own commit."""
    info = {"timestamp": _now_ms(), "operation": operation, "engineInfo": "spangate", "txnId": str(uuid.uuid4())}
    return b"\n".join(map(orjson.dumps, [{"commitInfo": info}, *actions]))


def _file(add: Mapping[str, Any]) -> File:
    return File(add["path"], orjson.loads(add["stats"])["numRecords"], add["size"])


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
