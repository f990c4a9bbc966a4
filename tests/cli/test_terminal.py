import io
import sys

import pytest

from spangate.cli.render import terminal
from tests.support.pipeline import cli


def test_a_heading_may_have_two_lines_but_no_control_code():
    (column,) = terminal.table("repeated\ncalls\x1b").columns
    assert column.header.plain == "repeated\ncalls\\x1b"


def test_a_cell_keeps_its_line_breaks_and_no_other_control_code(store):
    shown = cli("sql", "SELECT e'one\\r\\ntwo\\rthree\\n' AS answer", "--store", store.path).stdout
    assert [line.strip() for line in shown.splitlines()[2:]] == ["one", "two\\rthree", "1 row"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(monkeypatch, capsys, is_terminal):
    errors = io.StringIO()
    errors.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", errors)
    monkeypatch.setenv("TERM", "xterm")
    with terminal.working("Scoring [v1]"):
        print("result")
    assert capsys.readouterr().out == "result\n"
    assert "Scoring [v1]" in errors.getvalue() if is_terminal else errors.getvalue() == ""
