import pyarrow as pa
import pytest

from spangate.insight.templates import template, templates


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Error: flight HAT030 not available on date 2024-05-13", "Error: flight <*> not available on date <*>"),
        ("total price is $1,002.50, but paid -957.", "total price is <*>, but paid <*>."),
        ("Order #W123 isn't the user's", "Order <*> isn't the user's"),
        ("No pod 'web' in \"shop\" or `test`", "No pod <*> in <*> or <*>"),
        ("job 3f2b8c1e-aaaa-bbbb-cccc-0123456789ab timed out after 30s", "job <*> timed out after <*>"),
        ("items [1, 2, 3] are sold out", "items [<*>] are sold out"),
        ("HTTP 503 from https://example.com/a?b=c.", "HTTP 503 from <*>."),
        ("404 Not Found: /var/lib/file.txt", "404 Not Found: <*>"),
        ("Error: 500.25 is too much", "Error: <*> is too much"),
        ("no user ann@example.com or [redacted:email]", "no user <*> or <*>"),
        (
            '{"code": "not_found", "message": "No order 17", "owner": "ann"}',
            '{"code": "not_found", "message": "No order <*>", "owner": <*>}',
        ),
        ('Traceback (most recent call last):\n  File "a.py", line 3\nKeyError: 7\n', "KeyError: <*>"),
        ("Non-pending  order\ncannot be cancelled", "Non-pending order cannot be cancelled"),
        (None, ""),
    ],
)
def test_values_are_masked_and_causes_are_kept(message, expected):
    assert template(message) == expected


def test_a_long_message_is_cut():
    assert len(template("so wrong " * 100_000)) == 160


def test_a_column_keeps_its_order_and_its_missing_messages():
    assert templates(pa.chunked_array([["a 1", None], ["b", "a 2"]])).to_pylist() == ["a <*>", "", "b", "a <*>"]
    assert templates(pa.array([], pa.string())).to_pylist() == []
