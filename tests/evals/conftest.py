import sys

import pytest


@pytest.fixture(autouse=True)
def _own_modules(monkeypatch):
    """The runner imports each test's sandbox into this process."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("till", None)
