import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from spangate.server import child
from spangate.store.store import Store
from tests.support import pages
from tests.support.canaries import declare, reaches, write_contract
from tests.support.pipeline import eventually, post, query


@dataclass
class Site:
    server: child.Child
    store: Store
    rules: Path
    offending_span: str


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """A server on `pages.fill`, where the canary `broken` has aborted and `open` holds. Tests add no runs to it."""
    folder = tmp_path_factory.mktemp("site")
    store, rules = Store(folder / "store"), folder / "refund.yaml"
    rules.write_text(json.dumps(pages.CONTRACT))
    pages.fill(store)
    with child.running(store.path, "--rules", rules, own_settings=True) as server:
        declare(server, "broken", "v3", baseline="v1")
        declare(server, "open", "v4")
        trace, span = pages.offender(pages.OFFENDER, "v3")
        post(server, trace.request()).raise_for_status()
        reaches(server, "broken", "abort")
        eventually(lambda: query(store, "FROM scores WHERE run_id = ?", pages.OFFENDER))
        yield Site(server, store, rules, span.span_id.hex())


@pytest.fixture(scope="package")
def tokens():
    return {role: f"{role}-{'x' * 16}" for role in ("send", "read", "admin")}


@pytest.fixture(scope="package")
def guarded(tmp_path_factory, tokens):
    """A server with tokens and no runs."""
    folder = tmp_path_factory.mktemp("guarded")
    with pytest.MonkeyPatch.context() as patch:
        for role, token in tokens.items():
            patch.setenv(f"SPANGATE_ACCESS_{role.upper()}_TOKEN", token)
        with child.running(folder / "store", "--rules", write_contract(folder / "refund.yaml")) as server:
            patch.undo()
            server.client.headers["Authorization"] = f"Bearer {tokens['admin']}"
            yield server
