"""Requests to one bucket, with every failure as one of this product's errors."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from obstore import exceptions
from obstore.store import S3Store

from spangate.errors import UnavailableError
from spangate.store.s3.settings import S3Settings

# Few, because every caller in a server tries again by itself, and should report the failure meanwhile.
_RETRIES = 3


class Bucket:
    def __init__(self, name: str, settings: S3Settings) -> None:
        self.name, self.settings = name, settings.completed()
        connection: Any = self.settings.connection()
        transport: Any = self.settings.transport()
        patience = self.settings.timeout_seconds
        self.delta_options = connection | transport | {"max_retries": str(_RETRIES), "retry_timeout": f"{patience}s"}
        with self._asking(""):
            self._client = S3Store(
                name,
                config=connection,
                client_options=transport,
                retry_config={"max_retries": _RETRIES, "retry_timeout": timedelta(seconds=patience)},
            )

    def get(self, key: str) -> tuple[bytes, str]:
        """An object and its ETag."""
        with self._asking(key):
            found = self._client.get(key)
            tag = str(found.meta["e_tag"])
            return bytes(found.bytes()), tag

    def tail(self, key: str, length: int) -> tuple[bytes, int]:
        """Up to `length` bytes from an object's end, and its whole size."""
        with self._asking(key):
            found = self._client.get(key, options={"range": {"suffix": length}})
            size = found.meta["size"]
            return bytes(found.bytes()), size

    def between(self, key: str, start: int, end: int) -> bytes:
        with self._asking(key):
            return bytes(self._client.get_range(key, start=start, end=end))

    def modified(self, key: str) -> float:
        with self._asking(key):
            return self._client.head(key)["last_modified"].timestamp()

    def put(self, key: str, data: bytes) -> None:
        with self._asking(key, writes=True):
            self._client.put(key, data, use_multipart=False)

    def swap(self, key: str, data: bytes, tag: str | None) -> str | None:
        """Write if the object still has this ETag, or with None, is absent. Returns its new ETag if so."""
        with self._asking(key, writes=True):
            try:
                return self._client.put(key, data, mode="create" if tag is None else {"e_tag": tag})["e_tag"]
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return None

    def delete(self, key: str) -> None:
        with self._asking(key, writes=True):
            self._client.delete(key)

    def listing(self, prefix: str) -> tuple[dict[str, float], list[str]]:
        """The objects directly under a prefix with their times, and the prefixes under it."""
        with self._asking(prefix):
            found = self._client.list_with_delimiter(prefix or None)
        objects = {each["path"].rpartition("/")[2]: each["last_modified"].timestamp() for each in found["objects"]}
        return objects, [each.rpartition("/")[2] for each in found["common_prefixes"]]

    def keys_after(self, prefix: str, key: str) -> list[str]:
        with self._asking(prefix):
            return [each["path"] for each in self._client.list(prefix, offset=key).collect()]

    @contextmanager
    def _asking(self, key: str, writes: bool = False) -> Iterator[None]:
        place = f"s3://{self.name}/{key}"
        if writes and self.settings.read_only:
            raise PermissionError(errno.EROFS, "cannot be written while s3.read_only is set", place)
        try:
            yield
        except (exceptions.BaseError, FileNotFoundError) as error:
            where = f"at {self.settings.endpoint}"
            if "NoSuchBucket" in str(error):
                raise UnavailableError(f"{place}: there is no such bucket {where}; create it first") from None
            if isinstance(error, FileNotFoundError):
                raise FileNotFoundError(errno.ENOENT, "no such object", place) from None
            if isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError):
                raise UnavailableError(
                    f"access to {place} {where} is denied; check the keys and their rights"
                ) from None
            raise UnavailableError(f"cannot reach {place} {where}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    """The client's first paragraph, and the system's own words from the dump that follows it."""
    summary, _, dump = str(error).partition("\n\nDebug source")
    return "; ".join([" ".join(summary.split())[:400], *re.findall(r'message: "([^"]*)"', dump)[-1:]])
