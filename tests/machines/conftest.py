import os
import uuid

import pytest

from tests.support import object_store
from tests.support.programs import LOOPBACK


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with object_store.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as port:
        yield port


@pytest.fixture
def url(s3_port, monkeypatch):
    """Of a store that does not exist yet, with the environment set to reach it."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{LOOPBACK}:{s3_port}")
    monkeypatch.setenv("AWS_REGION", object_store.REGION)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", object_store.KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", object_store.SECRET)
    monkeypatch.setenv("SPANGATE_REDACTION_KEY", "a key for the tests only")
    monkeypatch.setenv("SPANGATE_S3_LEASE_SECONDS", "2")
    return f"s3://{object_store.BUCKET}/{uuid.uuid4().hex}/store"


@pytest.fixture
def link(url, s3_port, monkeypatch):
    """Whatever opens the store from now on goes through this."""
    link = object_store.Link(s3_port)
    monkeypatch.setenv("SPANGATE_S3_ENDPOINT", link.endpoint)
    yield link
    link.close()
