"""The search for whole tokens, against its definition as one pattern."""

import json
import random

import pyarrow as pa

from spangate.contract.kinds import tokens
from spangate.core import duck

DEFINITION = r"""
CREATE TEMP MACRO has_token(text, needle, leaf) AS CASE
WHEN contains(text, '"' || needle || '"') THEN true
WHEN contains(text, needle) THEN regexp_matches(
    replace(
        ' ' || regexp_replace(text, '[\x01-\x03]', ' ', 'g') || '  ',
        needle,
        CASE WHEN leaf[1] = '"' THEN chr(1) WHEN contains(needle, '.') THEN chr(2) ELSE chr(3) END
    ),
    replace(
        '([^W.@-]|[^W][.@])(\x01|\x020*|\x03(\.0+)?)([^W.@-]|[.@-][^W])',
        'W', '\p{Latin}\p{Greek}\p{Cyrillic}\pN_\x01-\x03'
    )
) ELSE false END;
"""
PARTS = [*'aé北ж1150000..@-_ ,"#\n\x01', "A-1", "1.5"]


def leaf_of(chance):
    if chance.random() < 0.4:
        return chance.choice(["1", "15", "1.5", "-1", "0", "10.5", "50", "5.1"])
    return json.dumps("".join(chance.choices(PARTS, k=chance.randint(1, 3))))


def needle_of(leaf):
    return json.loads(leaf) if leaf[0] == '"' else leaf


def test_a_token_is_what_the_pattern_says():
    chance, rows = random.Random(1), []
    for leaf in (leaf_of(chance) for _ in range(20_000)):
        text = "".join(chance.choices([*PARTS, *[needle_of(leaf)] * 5], k=chance.randint(0, 7)))
        rows.append({"text": text, "needle": needle_of(leaf), "leaf": leaf})
    with duck.scratch() as db:
        db.execute(DEFINITION).register("cases", pa.Table.from_pylist(rows))
        expected = duck.fetch(db, "SELECT has_token(text, needle, leaf) FROM cases")[0].to_pylist()
    assert 2000 < sum(expected) < 18_000
    assert [row for row, found in zip(rows, expected, strict=True) if tokens.has_token(**row) != found] == []


def test_many_values_are_found_where_each_alone_would_be(monkeypatch):
    monkeypatch.setattr(tokens, "_PIECE_LENGTH", 3)
    monkeypatch.setattr(tokens, "_PIECES_AT_ONCE", 200)
    for chance in map(random.Random, range(20)):
        leaves = [leaf for leaf in (leaf_of(chance) for _ in range(200)) if " " not in leaf]
        needles = {leaf: needle_of(leaf) for leaf in leaves}
        sources = [(place, "".join(chance.choices([*PARTS, *";;"], k=80))) for place in range(40)]
        pairs = ((leaf, place, text) for leaf in needles for place, text in reversed(sources))
        expected = {leaf: place for leaf, place, text in pairs if tokens.has_token(text, needles[leaf], leaf)}
        assert len(needles) > max(len(expected), tokens._FEW_NEEDLES)
        assert tokens.first_places(needles, sources, lambda _: None) == expected
