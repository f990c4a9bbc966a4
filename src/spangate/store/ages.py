"""Whether a store's tables are of one age, which a copy that was made file by file beside a server is not.

Every commit records the latest commit that its writer had seen in each other table. A table that lacks a commit which
another saw has gone back in time. The commit's id is compared too, since version numbers are used again after that.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from spangate.errors import MixedAgesError, SpangateError
from spangate.store.commits import Head, Snapshot
from spangate.store.damage import DERIVED
from spangate.store.table import Table

# The marks of `runs` name versions of these, also in stores from before commits recorded what they saw.
_SOURCES = ("spans", "logs")
FIX = "restore every table from one backup; or send the lost data again, and run: spangate store rebuild --accept-loss"

Tables = Mapping[str, Table]


@dataclass(frozen=True)
class Behind:
    """`table` lacks the commit of this version, which the tables of `seen_by` saw."""

    table: str
    version: int
    seen_by: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.table} is older than {', '.join(self.seen_by)}, and has lost its commit {self.version}"


class Witness:
    """Says what a commit should record. Once it has read each table, it makes do with what this process has seen."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._has_looked = False

    def look(self) -> None:
        """Call with no table's lock held."""
        if not self._has_looked:
            snapshots(self._tables)
            self._has_looked = True

    def saw(self, own: Table, before: Mapping[str, Head]) -> dict[str, Head]:
        """A commit that has gone missing stays on record, however far its table gets afterwards."""
        heads = dict(before)
        for name, table in self._tables.items():
            known, earlier = table.last_seen, before.get(name)
            if table is own or known.version <= 0:
                continue
            with suppress(SpangateError, OSError, ValueError):
                if earlier is None or (known.version > earlier.version and table.has(earlier)):
                    heads[name] = known
        return heads


def snapshots(tables: Tables) -> dict[str, Snapshot]:
    """Of the tables that can be read. Whoever needs one of the others will hear why it cannot."""
    found = {}
    for name, table in tables.items():
        try:
            found[name] = table.snapshot()
        except (SpangateError, OSError, ValueError):
            # This raises if the whole store is out of reach, so that an outage costs no timeout for each table.
            table.folder.modified("_delta_log")
    return found


def claims(name: str, snapshot: Snapshot) -> Iterator[tuple[str, Head]]:
    """The commits of other tables that were made before this snapshot."""
    yield from snapshot.saw.items()
    if name == "runs":
        yield from ((source, Head(snapshot.marks.get(source, 0), None)) for source in _SOURCES)


def behind(tables: Tables) -> list[Behind]:
    read, missed = snapshots(tables), dict[str, dict[str, int]]()
    for name, snapshot in list(read.items()):
        for other, head in claims(name, snapshot):
            if other not in read:
                continue
            # It may have been read before the table that saw it.
            if read[other].version < head.version:
                read[other] = tables[other].snapshot()
            if read[other].version < head.version or not tables[other].has(head):
                missed.setdefault(other, {})[name] = head.version
    return [Behind(name, max(by.values()), tuple(by)) for name, by in missed.items()]


def cut(tables: Tables) -> dict[str, Snapshot]:
    """A snapshot of each table, with every commit that any of the others saw. Writers need not stop for it."""
    found: dict[str, Snapshot] = {}
    # What is derived first, so that its sources are seldom read twice.
    unread = sorted(tables, key=lambda name: name not in DERIVED)
    while unread:
        before, found = found, found | {name: tables[name].snapshot() for name in unread}
        seen = (claim for name, snapshot in found.items() for claim in claims(name, snapshot))
        unread = list({name for name, head in seen if name in found and found[name].version < head.version})
        if found == before:
            refuse(tables["runs"].folder.location.removesuffix("/runs"), behind(tables))
    return found


def irreplaceable(found: Collection[Behind]) -> list[Behind]:
    return [each for each in found if each.table not in DERIVED]


def refuse(location: str, found: Collection[Behind], fix: str = FIX) -> None:
    if found:
        raise MixedAgesError(
            f"the tables of {location} are of different ages, as in a copy that was made while they were written: "
            f"{'; '.join(map(str, found))}. To fix it, {fix}"
        )


def accept(tables: Tables, found: Collection[Behind]) -> None:
    """Take the tables that were behind as they now are."""
    for name in {name for each in found for name in each.seen_by}:
        tables[name].commit([], forgets=[each.table for each in found])
