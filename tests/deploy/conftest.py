import httpx
import pytest

from tests.support.deployment import guarded_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with guarded_server(tmp_path_factory.mktemp("deploy")) as running:
        yield running


@pytest.fixture(scope="module")
def client():
    """It has no token, so a request carries only what a shipped file gives it."""
    with httpx.Client(trust_env=False, timeout=60) as plain:
        yield plain
