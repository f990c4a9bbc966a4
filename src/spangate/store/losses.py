"""Acknowledged data that a damaged log lost.

The record is in the store and holds nothing from the traces, so it reaches those who cannot see the log, and
outlives an erasure of the damaged file.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from spangate.core import clock
from spangate.core.messages import suggest
from spangate.errors import NotFoundError
from spangate.store import checksums, disk, log
from spangate.store.damage import DamagedError
from spangate.store.folder import Folder

NAME = "losses.json"
SUFFIX = ".damaged"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loss:
    # The log file's, without its suffix.
    name: str
    # Where the file was kept, on the machine that found the damage.
    path: str
    # The lost records arrived between these times, in microseconds.
    since: int
    until: int
    # A dismissed loss stays listed, since its file may lie on another machine and be found again.
    dismissed_at: int | None = None

    @property
    def cause(self) -> str:
        since, until = (clock.iso(clock.moment(time)) for time in (self.since, self.until))
        return f"acknowledged data that arrived between {since} and {until} was lost to damage in {self.path}"

    @property
    def fix(self) -> str:
        return f"send that data again if you can, and then run: spangate store dismiss {self.name}"


@dataclass(frozen=True)
class _Note:
    losses: list[Loss]


_NOTE = TypeAdapter(_Note)


def standing(folder: Folder, kept: Iterable[Path]) -> list[Loss]:
    """Those not dismissed. `kept` are the damaged files within reach, of which an earlier spangate made no record."""
    return [loss for loss in _known(folder, kept) if loss.dismissed_at is None]


def record(folder: Folder, files: Sequence[Path]) -> None:
    if files and not {path.stem for path in files} <= {loss.name for loss in _known(folder, ())}:
        with folder.lock("losses"):
            _write(folder, _known(folder, files))


def set_aside(folder: Folder, path: Path) -> None:
    """The record goes first, so that after a crash the damage is found again."""
    record(folder, [path])
    loss = _of(path.rename(path.with_suffix(SUFFIX)))
    disk.sync(path.parent)
    _logger.warning("%s; the file's other records are stored. To fix it, %s", loss.cause, loss.fix)


def dismiss(folder: Folder, kept: Sequence[Path], name: str) -> Loss:
    """From now on decisions disregard the loss. Its file is deleted, if it is among `kept`."""
    name = Path(name).name.removesuffix(SUFFIX)
    with folder.lock("losses"):
        known = {loss.name: loss for loss in _known(folder, kept)}
        if name not in known:
            raise NotFoundError(f"there is no damaged log {name!r}; {suggest(name, known)}")
        known[name] = replace(known[name], dismissed_at=known[name].dismissed_at or clock.now_us())
        _write(folder, list(known.values()))
    for path in kept:
        if path.stem == name:
            path.unlink(missing_ok=True)
    return known[name]


def _write(folder: Folder, losses: list[Loss]) -> None:
    folder.write(NAME, checksums.seal_json(_NOTE.dump_json(_Note(losses))))


def _known(folder: Folder, files: Iterable[Path]) -> list[Loss]:
    try:
        note = folder.read(NAME)
        recorded = [] if note is None else _NOTE.validate_json(checksums.unseal_json(note)).losses
    except (checksums.ChecksumError, ValidationError):
        fix = "restore it from a backup, or delete it to disregard the losses that it listed"
        raise DamagedError(folder.location, NAME, "it is not as it was written", fix) from None
    names = {loss.name for loss in recorded}
    return recorded + [_of(path) for path in files if path.stem not in names]


def _of(path: Path) -> Loss:
    return Loss(path.stem, str(path.with_suffix(SUFFIX).absolute()), *log.period(path))
