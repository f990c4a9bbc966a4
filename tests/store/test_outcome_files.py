import io
from datetime import UTC, datetime

import pytest

from spangate.judge import label_files
from spangate.store import outcome_files
from spangate.store.outcomes import Outcome

EXPECTED = [Outcome(run_id="007", check="paid", passed=False, observed_at=datetime(2025, 1, 31, 14, 5, tzinfo=UTC))]
AS_JSON = '{"run_id": "007", "check": "paid", "passed": false, "observed_at": "2025-01-31T15:05:00+01:00"}'


def read(text, encoding="utf-8"):
    return list(outcome_files.read(io.BytesIO(text.encode(encoding)), "f"))


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff\r\n{AS_JSON}\r\n\r\n",
        f"[\n{AS_JSON}\n]",
        "run_id,check,passed,observed_at\n007,paid,false,2025-01-31 14:05\n",
        "\ufeffsep=;\r\nRun ID;Check;Passed;Observed At;\r\n007;paid;FALSE;31.01.2025 14:05;\r\n;;;;\r\n",
        "Checks, January\n\nCHECK_NAME\trun-id\tpassed\tobserved_at\teffect\npaid\t007\tNo\t1/31/2025 2:05 PM\t\n",
        'run_id, check, passed, observed_at\r"007", "paid", 0, "31 Jan 2025, 14:05 UTC"\r',
        "run_id|check|passed|observed_at\nrun_id|check|passed|observed_at\n007|paid|fail|1738332300\n",
        "run_id,check,passed,observed_at,x,x,#efect\n007,paid,false,2025-01-31 16:05 UTC+2,a,b,c\nTotal,1,0,\n",
        'run_id,check,passed,observed_at,release,source,key.id\n="007",paid,f,2025-01-31 14:05,NULL,NA,\\N\n',
        " run_id | check | passed | observed_at\n---+---\n 007 | paid | f | 2025-01-31 14:05:00+00\n(1 row)\n",
        "run_id,check,passed,observed_at\n\ufeffrun_id,check,passed,observed_at\n007,paid,0,2025-01-31 14:05\n",
        AS_JSON.replace("{", "{\n").replace(", ", ",\n"),
        '{"run_id": "007", "check_name": "paid", "passed": 0, "observed_at": "2025-01-31 14:05:00 UTC", "n": 1}',
    ],
)
def test_files_as_people_save_them(text):
    assert read(text) == EXPECTED


def test_keys_and_json_cells():
    (outcome,) = read('key.Ticket,check,passed,expected,observed,effect\nT-7,c,true,"{""n"": 1}",two,Duplicate\n')
    assert (outcome.key, outcome.expected, outcome.observed, outcome.effect) == (
        {"Ticket": "T-7"},
        {"n": 1},
        "two",
        "duplicate",
    )


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("a,c,true,01/02/2025", "f:2: observed_at '01/02/2025' can be read in more than one way"),
        ("a,c,true,14:05", "more than one way"),
        ("a,c,true,45688.58", "observed_at '45688.58'"),
        ("a,c,true,2025-01-31 14:05 XYZ", "is not a date and time"),
        ("a,c,maybe,", "f:2: passed: should be true or false"),
        ("a,c,,", "f:2: the row has nothing under passed"),
        ("1.07505E+17,c,true,", "rounded by a spreadsheet"),
        ("a,b,c,true,x", "5 cells"),
        ('"a,c,true,', "invalid CSV"),
    ],
)
def test_a_row_that_cannot_be_trusted_is_named(row, words):
    (error,) = read(f"run_id,check,passed,observed_at\n{row}\n")
    assert words in str(error)


@pytest.mark.parametrize(
    ("text", "encoding", "words"),
    [
        ("run_id,check,passed,efect\n", "utf-8", "did you mean 'effect'?"),
        ("run_id,check,passed,Side effects\n", "utf-8", "did you mean 'effect'?"),
        ("run_id,check,passed,relase\n", "utf-8", "did you mean 'release'?"),
        ("run_id,check,passed,Timestamp\n", "utf-8", "did you mean 'observed_at'?"),
        ("key.shop,keys.order,check,passed\n", "utf-8", "did you mean 'key.order'?"),
        ('{"run_id": "a", "check": "c", "passed": true, "efect": "partial"}', "utf-8", "did you mean 'effect'?"),
        ("run_id,check,passed,impact\na,c,true,Duplicate\n", "utf-8", "as an effect it would be a failure"),
        ("run_id,check,pased\n", "utf-8", "'pased', and lacks passed"),
        ('{"run_id": "a", "check": "c", "passed": true, "observed_at": 45688.58}', "utf-8", "is not a date"),
        ("a,c,true\n", "utf-8", "no CSV header"),
        ("run_id,check,passed\né,c,true\n", "cp1252", "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(text, encoding, words):
    (error,) = read(text, encoding)
    assert words in str(error)


@pytest.mark.parametrize(
    ("text", "count", "words"),
    [
        ("", 0, "f holds no outcomes"),
        ("[]", 0, "f holds no outcomes"),
        ("run_id,check,passed\n", 0, "f holds no outcomes"),
        ("run_id,check,passed,remarks\na,c,1,x\nb,c,1,y\n", 2, "f:1: ignored the column 'remarks'"),
        ("check,run_id,passed\nc,a,1\nGrand total,,1\n", 1, "f:3: ignored a row of totals"),
        ("run_id,check,passed,observed_at\na,c,1,2025-01-31\nb,c,1,2025-01-31\n", 2, "no time of day"),
    ],
)
def test_what_is_left_out_gets_one_warning(text, count, words, caplog):
    assert [type(each) for each in read(text)] == [Outcome] * count
    (warning,) = caplog.messages
    assert words in warning


def test_a_run_or_a_check_named_total_is_an_outcome():
    found = read("run_id,check,passed\n17,total,0\ntotal,paid,0\n'-x,sum,0\n")
    assert [(each.run_id, each.check) for each in found] == [("17", "total"), ("total", "paid"), ("-x", "sum")]


def test_a_file_that_is_cut_before_an_effect_is_not_a_pass():
    _, error = read("run_id,check,passed,effect\na,c,true,\nb,c,true")
    assert "f:3: the file ends in the middle of this row" in str(error)


def test_a_sheet_of_labels_may_be_half_filled(tmp_path):
    (path := tmp_path / "labels.csv").write_text("run_id,passed,notes\na,no,x\nb,,\nTotal,0,\n")
    assert [(label.run_id, label.passed) for label in label_files.read(path, "label")] == [("a", False)]
