"""`spangate.json`, which marks a folder as a store and says what its tables may hold.

Tables and columns are only ever added. A spangate refuses a store that lists one it does not know: it would
misread the rows, drop the column when it merges files, and miss the table when it erases a run.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from spangate.errors import SpangateError
from spangate.store import checksums, format_1, parquet
from spangate.store.damage import DamagedError
from spangate.store.folder import Folder

NAME = "spangate.json"
# Raise this only for a change that is not a new table or column.
FORMAT_VERSION = 2
_FIX = 'write {"format": 1} in its place, and open the store with the latest spangate that has used it'


@dataclass(frozen=True)
class Marker:
    version: int
    # By table, the path of every column and nested field.
    columns: dict[str, frozenset[str]]

    @classmethod
    def of(cls, schemas: Mapping[str, pa.Schema]) -> Self:
        return cls(FORMAT_VERSION, {name: frozenset(parquet.leaves(schema)) for name, schema in schemas.items()})

    def write(self, folder: Folder) -> None:
        columns = {table: sorted(paths) for table, paths in self.columns.items()}
        folder.write(NAME, checksums.seal_json(json.dumps({"format": self.version, "columns": columns}).encode()))


def read(folder: Folder, known: Marker) -> Marker:
    """The store's marker, unless it has more than `known`."""
    try:
        document = json.loads(checksums.unseal_json(folder.read(NAME) or b""))
        version = document["format"]
        if version not in range(1, known.version + 1):
            raise SpangateError(
                f"{folder.location} has store format {version}, and this spangate reads formats up to "
                f"{known.version}; upgrade spangate"
            )
        listed = dict.fromkeys(format_1.COLUMNS, ()) if version == 1 else document["columns"]
        found = Marker(version, {table: frozenset(map(str, paths)) for table, paths in listed.items()})
    except checksums.ChecksumError as error:
        raise DamagedError(folder.location, NAME, str(error), _FIX) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamagedError(folder.location, NAME, "it should name the store's format and columns", _FIX) from None
    for table, paths in found.columns.items():
        if table not in known.columns:
            unknown = f"the table {table}"
        elif extra := paths - known.columns[table]:
            unknown = f"the column {table}.{min(extra)}"
        else:
            continue
        raise SpangateError(f"{folder.location} has {unknown}, which a later spangate added; upgrade spangate")
    return found
