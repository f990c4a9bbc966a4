"""Trace files after a failed export, or a trip through a spreadsheet."""

import io
from pathlib import Path

import pytest

from spangate.ingest import files
from tests.support.pipeline import cli

PHOENIX = (Path(__file__).parents[1] / "frameworks/recordings/exports/phoenix-frame.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PHOENIX.replace(",0.25,", ',"0,25",'), "llm.cost.total is '0,25', which is not a number"),
        (PHOENIX.replace("0000000000000002", "1.23457E+15"), "was rounded by a spreadsheet"),
        ("Trace,Started\n1,2\n", "not CSV with the column names"),
        ("PK\x03\x04", "a zip archive or a workbook"),
    ],
    ids=["decimal comma", "rounded id", "other table", "workbook"],
)
def test_the_cause_is_named(text, words):
    problems = [
        each.content for each in files.records(io.BytesIO(text.encode())) if isinstance(each.content, Exception)
    ]
    assert words in str(problems[0])


def test_an_empty_file_gets_a_warning(store):
    assert "standard input holds no spans" in cli("ingest", "-", "--store", store.path, stdin="").stderr
