import io
from datetime import UTC, datetime

import pytest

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
        ("a,c,,", "needs the key 'passed'"),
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
        ("a,c,true\n", "utf-8", "no CSV header"),
        ("run_id,check,passed\né,c,true\n", "cp1252", "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(text, encoding, words):
    (error,) = read(text, encoding)
    assert words in str(error)
