import re
from pathlib import Path

import pytest

from spangate import SpangateError
from spangate.app import operations, settings
from spangate.store import compaction
from tests.conftest import ROOT
from tests.support.pipeline import ingest, query
from tests.support.spans import Trace


def test_the_documented_file_loads_and_the_environment_overrides_it():
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("settings.md", "redaction.md"))
    _opening, *sections = re.findall(r"```toml\n(.*?)```", pages, re.DOTALL)
    example = "".join(sections)
    Path("spangate.toml").write_text("\ufeff" + example.replace("\n", "\r\n"))
    loaded = settings.load({"SPANGATE_RUNS_GROUP_BY": "conversation", "SPANGATE_REDACTION_KEYS": '["dob"]'})
    assert (loaded.runs.group_by, loaded.runs.attributes["release"]) == ("conversation", ["app.build"])
    assert (loaded.redaction.keys, loaded.redaction.exempt_keys) == (["dob"], ["support_email"])
    assert loaded.prices["large-*"].output == 10


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[run]", "did you mean 'runs'?"),
        ("[runs]\ngroup_by = 'conversations'", "did you mean 'conversation'?"),
        ("[runs.attributes]\nrelase = 'x'", "did you mean 'release'?"),
        ("[prices]\nm = {input = 1}", "needs the key 'output'"),
        ("[runs", "line 1|end of document"),
    ],
)
def test_errors_name_the_cause(text, words):
    Path("spangate.toml").write_text(text)
    with pytest.raises(SpangateError, match=words):
        settings.load({})


def test_new_settings_rebuild_the_runs_and_stay_with_the_store(store, monkeypatch):
    for _ in range(9):
        ingest(store, Trace(attributes={"gen_ai.conversation.id": "c"}).finished())
    compaction.compact(store)
    compaction.vacuum(store, keep_s=0)
    assert query(store, "SELECT count(*) FROM runs") == [(9,)]
    with monkeypatch.context() as patch:
        patch.setenv("SPANGATE_RUNS_GROUP_BY", "conversation")
        operations.open_store(store.path)
    assert query(store, "SELECT run_id, len(trace_ids) FROM runs") == [("c", 9)]


def test_a_command_with_other_settings_leaves_a_live_servers_runs_alone(store, monkeypatch, caplog):
    ingest(store, *(Trace(attributes={"gen_ai.conversation.id": "c"}).finished() for _ in range(2)))
    server = operations.open_store(store.path, serves=True)
    version = store["runs"].snapshot().version
    monkeypatch.setenv("SPANGATE_RUNS_GROUP_BY", "conversation")
    assert query(store, "SELECT count(*) FROM runs") == [(2,)]
    assert store["runs"].snapshot().version == version
    assert "restart it to change them" in caplog.text
    operations.open_store(server.path, serves=True)
    assert query(store, "SELECT count(*) FROM runs") == [(1,)]
