import pytest

from spangate.judge import client
from tests.support.judges import scripted


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE_S", 0)
    with scripted() as found:
        yield found
