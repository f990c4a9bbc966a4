import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from spangate.server import child
from spangate.store.store import Store

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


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
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def recorded():
    """Recorded runs that are not part of the repository."""
    folder = Path(os.environ.get("SPANGATE_TEST_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the recorded runs are absent; set SPANGATE_TEST_DATA to their folder")
    return folder


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """One server for a module, and its store."""
    store = Store(tmp_path_factory.mktemp("server") / "store")
    with child.running(store.path) as server:
        yield server, store
