import json
import re
from pathlib import Path

import pytest

from spangate.app import settings
from spangate.contract.load import parse
from spangate.errors import SpangateError
from spangate.judge import label_files
from tests.conftest import ROOT
from tests.support.judges import chat, with_judge
from tests.support.pipeline import cli, cli_json, ingest
from tests.support.spans import merged

LINES = '{"run_id": "a", "passed": true}\n{"run_id": "7", "passed": false}\n'


def write(name, rows):
    Path(name).write_text("".join(json.dumps({"run_id": k, "passed": v}) + "\n" for k, v in rows.items()))
    return name


def read(text, encoding="utf-8"):
    Path("f").write_bytes(text.encode(encoding))
    return [(label.run_id, label.passed) for label in label_files.read(Path("f"), "label")]


def test_two_files_are_all_that_a_calibration_needs():
    labels = {f"r{n}": n < 25 for n in range(51)}
    verdicts = {f"r{n}": n < 20 or 25 <= n < 35 for n in range(50)} | {"unlabelled": True}
    found = cli_json("judge", "calibrate", "--labels", write("l", labels), "--verdicts", write("v", verdicts))
    assert found["kappa"] == pytest.approx(0.4)
    rates = [[found[f"true_{kind}_rate"][k] for k in ("count", "of", "unknown")] for kind in ("positive", "negative")]
    assert rates == [[20, 25, 0], [15, 26, 1]]
    assert [each["run_id"] for each in found["disagreements"]] == [f"r{n}" for n in range(20, 35)]
    assert sorted(path.name for path in Path().iterdir()) == ["l", "v"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        LINES + LINES.strip(),
        '[{"run_id": "a", "passed": true, "batch": 1}, {"run_id": 7, "passed": false}]',
        "March labels\r\nRun ID;Passed;Batch\r\na;TRUE;1\r\n;;\r\n7;no;1\r\n",
    ],
)
def test_labels_read_the_same_however_they_were_saved(text):
    assert read(text) == [("a", True), ("7", False)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LINES + '{"run_id": "a", "passed": false}', "f:3: run 'a' has another label at f:1"),
        (LINES + '{"run_id": "b", "passed": "maybe"}', "f:3: passed: should be true or false"),
        (LINES + '{"run_id": "b", "pased": true}', "f:3: needs the key 'passed'"),
        (LINES + "{", "f:3: not one JSON object"),
        ("id,label\na,true", "columns run_id and passed"),
        ("\n", "holds no labels"),
    ],
)
def test_a_bad_file_names_its_line(text, words):
    with pytest.raises(SpangateError, match=words):
        read(text)


def test_from_runs_to_a_calibration_on_the_command_line(store, endpoint, monkeypatch):
    monkeypatch.setenv("SPANGATE_STORE", str(store.path))
    Path("rules.yaml").write_text(json.dumps(with_judge().to_json()))
    Path("spangate.toml").write_text(f"[judge]\nurl = '{endpoint.url}'\napi_key = 'a-key-for-the-tests'")
    ingest(store, merged([chat("a").finished(), chat("b", "\x1b[2J [red]No").finished()]))
    assert "2 left" in cli("judge", "run", "--rules", "rules.yaml", "--max-tokens", 10, expect=3).stdout
    assert cli_json("judge", "run", "--rules", "rules.yaml")["judges"]["tone"]["judged"] == 2
    shown = cli("judge", "calibrate", "--labels", write("l", {"a": True, "b": True})).stdout
    assert "It said: \\x1b[2J [red]No" in shown
    assert cli_json("judge", "calibrate", "--rules", "rules.yaml", expect=1)["true_positive_rate"]["of"] == 2


def test_the_documented_contract_and_settings_load():
    page = (ROOT / "docs/judges.md").read_text()
    rules = parse(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])
    Path("spangate.toml").write_text(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[0])
    assert rules.metric(rules.gates[0].metric).judge in rules.judges
    assert settings.load({}).judge.url is not None
