"""Which part of the work a server does, when several share a store."""

from enum import StrEnum
from pathlib import Path

from spangate.errors import SpangateError


class ServerRole(StrEnum):
    ALL = "all"
    RECEIVER = "receiver"
    GATE = "gate"

    @property
    def receives(self) -> bool:
        return self is not ServerRole.GATE

    @property
    def decides(self) -> bool:
        return self is not ServerRole.RECEIVER

    def check(self, store: str, log_dir: Path | None, rules: Path | None) -> None:
        if log_dir is None and (self is ServerRole.RECEIVER or (self.receives and store.startswith("s3://"))):
            raise SpangateError(
                "this server needs --log-dir: a folder of its own, on a disk that outlives it, "
                "for what it has acknowledged and not yet committed"
            )
        if log_dir is not None and "s3:" in log_dir.parts:
            raise SpangateError("--log-dir must be a local folder")
        if log_dir is not None and not self.receives:
            raise SpangateError("a gate keeps no log; leave out --log-dir")
        if rules is not None and not self.decides:
            raise SpangateError("a receiver scores nothing; give --rules to the gate")
