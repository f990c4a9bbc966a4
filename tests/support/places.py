"""A store's place, in a folder or on S3, for tests that hold for both."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from spangate.app import operations
from spangate.store.local_folder import LocalFolder
from spangate.store.s3.folder import S3Folder
from spangate.store.s3.settings import S3Settings

PLACES = ["folder", pytest.param("s3", marks=pytest.mark.external)]


class Place:
    """Made from the `request` of a fixture that has `params=PLACES`."""

    def __init__(self, request):
        self.is_local = request.param == "folder"
        if self.is_local:
            self.location = str(request.getfixturevalue("tmp_path") / "store")
            self.folder = LocalFolder(Path(self.location))
        else:
            self.location = request.getfixturevalue("url")
            self.folder = S3Folder(self.location, S3Settings())

    def open(self):
        return operations.open_store(self.location, writes=True)

    @contextmanager
    def read_only(self):
        """Meanwhile spangate finds the store read-only, and the test fails if a file in the folder changes."""
        with pytest.MonkeyPatch.context() as patch:
            if not self.is_local:
                # Each of the two S3 clients then refuses to write.
                patch.setenv("SPANGATE_S3_READ_ONLY", "true")
                yield
                return
            # Mode bits do not bind root, so the system's answer is replaced.
            access, before = os.access, self._files()

            def denying(path, mode, **options):
                return access(path, mode, **options) and not (mode & os.W_OK and str(path).startswith(self.location))

            patch.setattr(os, "access", denying)
            yield
            assert self._files() == before

    def _files(self):
        return {path: path.stat().st_mtime_ns for path in [self.folder.path, *self.folder.path.rglob("*")]}
