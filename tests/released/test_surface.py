"""Nothing that was released is removed or renamed."""

import pytest

import spangate
from spangate.app.settings import Settings
from spangate.cli.main import app
from spangate.core import duck
from tests.released import reports, surface
from tests.released.sections import SECTIONS


def breaks(section):
    return surface.breaks(surface.released(section), SECTIONS[section]())


@pytest.mark.parametrize("section", SECTIONS)
def test_what_was_released_is_still_there(section):
    assert surface.released(section)
    assert breaks(section) == []


def test_a_removed_command_is_found(monkeypatch):
    kept = [command for command in app.registered_commands if command.callback.__name__ != "doctor"]
    monkeypatch.setattr(app, "registered_commands", kept)
    assert {"gone: spangate doctor", "gone: spangate doctor --format = json"} <= set(breaks("commands"))


def test_a_renamed_or_retyped_column_is_found(monkeypatch):
    load = duck.load
    changed = "(SELECT * REPLACE (step::INTEGER AS step) RENAME (kind AS sort) FROM stored_steps);"
    monkeypatch.setattr(duck, "load", lambda *place: load(*place).replace("stored_steps;", changed))
    assert breaks("columns") == ["gone: steps.kind VARCHAR", "gone: steps.step BIGINT"]


def test_a_removed_key_is_found(monkeypatch):
    schema = Settings.model_json_schema()
    del schema["$defs"]["SamplingSettings"]["properties"]["keep_share"]
    schema["required"] = ["s3"]
    monkeypatch.setattr(Settings, "model_json_schema", lambda: schema)
    assert {"gone: settings.sampling.keep_share", "new: settings requires s3"} <= set(breaks("keys"))


@pytest.mark.parametrize(
    ("replacement", "found"),
    [
        (lambda path=None, more=None: None, []),
        (lambda place=None: None, ["gone: {} takes path by name", "gone: {} takes path in place 1"]),
        (lambda *, path=None: None, ["gone: {} takes path in place 1"]),
        (lambda path=None, *, more: None, ["new: {} requires more"]),
    ],
)
def test_a_signature_may_only_grow(monkeypatch, replacement, found):
    monkeypatch.setattr(spangate, "open", replacement)
    assert breaks("exports") == [line.format("spangate.open") for line in found]


def test_a_renamed_field_is_found_at_any_depth():
    before, after = (set(reports.fields("gate ", {"gates": [{key: 1}]})) for key in ("id", "name"))
    assert surface.breaks(before, after) == ["gone: gate .gates[].id"]


def test_extending_adds_lines_and_never_drops_one(monkeypatch, tmp_path):
    monkeypatch.setattr(surface, "SNAPSHOTS", tmp_path)
    assert surface.extend("section", {"a", "a requires b"}) == 2
    assert surface.extend("section", {"a", "c"}) == 1
    with pytest.raises(SystemExit, match="gone: a"):
        surface.extend("section", {"c", "d"})
    assert surface.released("section") == {"a", "a requires b", "c"}
