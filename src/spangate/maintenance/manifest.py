"""What a backup holds: each file's bytes under their SHA-256 in `files/`, and a manifest that gives their paths.

The manifest is written last and replaced atomically, so it always describes a whole backup. A backup has no
`spangate.json` of its own, so nothing can open it as a store and change it.
"""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import BaseModel, StringConstraints, ValidationError

from spangate.errors import SpangateError
from spangate.store.commits import Head
from spangate.store.folder import Folder

NAME, FILES = "backup.json", "files"
# Each holds one file in memory.
COPIES_AT_ONCE = 4
# No part starts with a dot, so a path stays inside the store.
_Path = Annotated[str, StringConstraints(pattern=r"^[\w-][\w.-]*(/[\w-][\w.-]*)*$")]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Entry(BaseModel):
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
    size: int


class Manifest(BaseModel):
    backup_format: Literal[1] = 1
    store: str
    # Everything that the store had acknowledged before this is in the backup, unless a warning says otherwise.
    taken_at: str
    heads: dict[str, Head]
    files: dict[_Path, Entry]
    # The redaction key is kept apart from the files, where only its owner may read it.
    key_sha256: str | None
    webhooks_owed: int
    warnings: list[str]
    checksum: str = ""

    def _checksum(self) -> str:
        return digest(self.model_dump_json(exclude={"checksum"}).encode())

    def write(self, folder: Folder) -> None:
        folder.write(NAME, self.model_copy(update={"checksum": self._checksum()}).model_dump_json(indent=1).encode())

    @classmethod
    def read(cls, folder: Folder) -> Self | None:
        if (data := folder.read(NAME)) is None:
            return None
        try:
            manifest = cls.model_validate_json(data)
        except ValidationError:
            raise SpangateError(f"{folder.location}/{NAME} is damaged, or was written by a later spangate") from None
        if manifest.checksum != manifest._checksum():
            raise SpangateError(f"{folder.location}/{NAME} is damaged: it does not match its checksum")
        return manifest


def other_files(folder: Folder, *expected: str) -> list[str]:
    """Besides locks, drafts and what a new file system has."""
    return sorted(name for name in folder.names() if name not in (*expected, "lost+found") and name[0] != ".")


def refuse_nesting(store: Folder, backup: Folder) -> None:
    outer, inner = sorted((f"{store.location}/", f"{backup.location}/"), key=len)
    if inner.startswith(outer):
        raise SpangateError(f"the backup {backup.location} and the store {store.location} must not hold each other")
