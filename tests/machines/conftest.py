import pytest

from tests.support import object_store


@pytest.fixture
def link(url, s3_port, monkeypatch):
    """Whatever opens the store from now on goes through this."""
    link = object_store.Link(s3_port)
    monkeypatch.setenv("SPANGATE_S3_ENDPOINT", link.endpoint)
    yield link
    link.close()
