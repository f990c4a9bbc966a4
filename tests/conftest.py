import gc
import os
import shutil
import uuid
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from spangate.server import child
from spangate.store.store import Store
from tests.support import object_store
from tests.support.programs import LOOPBACK

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_collection_finish():
    """Spare every later garbage collection a walk over the imported libraries."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("SPANGATE_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped where nothing may be: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("SPANGATE_", "OTEL_")) and not name.startswith("SPANGATE_TEST_"):
            monkeypatch.delenv(name)
    # The tests' senders do not back off. Those that do set their own wait.
    monkeypatch.setenv("SPANGATE_RETRY_WAIT", "0s")
    # Under xdist it is set, and lines would wrap elsewhere than in a test that runs alone.
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def recorded():
    """Recorded runs that are not part of the repository."""
    folder = Path(os.environ.get("SPANGATE_TEST_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the recorded runs are absent; set SPANGATE_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def _empty_store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("empty") / "store").path


@pytest.fixture
def store(tmp_path, _empty_store):
    """A copy takes a tenth of the time that creating the tables does."""
    return Store(shutil.copytree(_empty_store, tmp_path / "store"))


@pytest.fixture(scope="session")
def _prefilled(tmp_path_factory, _empty_store):
    @cache
    def folder(fill):
        store = Store(shutil.copytree(_empty_store, tmp_path_factory.mktemp("prefilled") / "store"))
        fill(store)
        return store.path

    return folder


@pytest.fixture
def prefilled(tmp_path, _prefilled):
    """`prefilled(fill)` is the test's own copy of a store on which `fill(store)` ran, once for all tests."""
    return lambda fill: Store(shutil.copytree(_prefilled(fill), tmp_path / fill.__name__))


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """One server for a module, and its store."""
    store = Store(tmp_path_factory.mktemp("server") / "store")
    with child.running(store.path) as server:
        yield server, store


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with object_store.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as port:
        yield port


@pytest.fixture
def url(s3_port, monkeypatch):
    """Of a store on S3 that does not exist yet, with the environment set to reach it."""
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
