"""The contracts that a server scores by, read again when their files change."""

import logging
from pathlib import Path

from spangate.contract import load
from spangate.contract.model import Contract
from spangate.errors import SpangateError

_logger = logging.getLogger(__name__)


class Contracts:
    """A bad file stops the start. Later it only leaves the old contracts in place."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._sources = self._read()
        self._accepted = self._sources
        self.current: dict[str, Contract] = load.load_all(path) if path else {}
        self.error: str | None = None

    def reload(self) -> None:
        """A change counts once it has stood for two calls, since half a file can be a valid, weaker contract."""
        sources, before = self._read(), self._sources
        self._sources = sources
        if self._path is None or sources != before or sources == self._accepted:
            return
        self._accepted = sources
        try:
            self.current, self.error = load.load_all(self._path), None
            _logger.info("contracts reloaded: %s", ", ".join(f"{c.name} ({c.hash})" for c in self.current.values()))
        except (SpangateError, OSError) as error:
            self.error = str(error)
            _logger.error("the contracts in use stay, because: %s", error)

    def _read(self) -> dict[Path, bytes] | None:
        try:
            return {file: file.read_bytes() for file in load.files_in(self._path)} if self._path else None
        except (SpangateError, OSError):
            return None
