from spangate.cli.render import terminal


def test_a_heading_may_have_two_lines_but_no_control_code():
    (column,) = terminal.table("repeated\ncalls\x1b").columns
    assert column.header.plain == "repeated\ncalls\\x1b"
