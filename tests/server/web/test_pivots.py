"""SQL from the network may PIVOT, and gains nothing else by it."""

import pytest

from spangate.core import duck, pivots

SOURCE = "(SELECT range % 2 AS a, 'é' || range % 3 AS b, range AS c FROM range(6))"


def check(query):
    duck.check_reads_only(pivots.with_values_listed(query))


@pytest.mark.parametrize(
    "query",
    [
        f"PIVOT {SOURCE} ON a",
        f"pivot {SOURCE} on a -- by a",
        f"PIVOT {SOURCE} ON a, concat(b, 'x') USING sum(c);",
        f"PIVOT {SOURCE} ON a IN (0, 1), b USING sum(c) ORDER BY 1 LIMIT 1",
        f"WITH wide AS (PIVOT {SOURCE} ON b GROUP BY a) FROM wide JOIN wide other ON true",
        "SELECT 'pivot x on y'",
    ],
)
def test_a_pivot_reads_only(query):
    check(query)
    assert duck.connect().sql(query).fetchall()


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("PIVOT (FROM read_text('x')) ON content", "calls read_text"),
        (f"PIVOT {SOURCE} ON a IN (FROM checkpoint())", "one SELECT|calls checkpoint"),
        (f"WITH c AS (COPY (PIVOT {SOURCE} ON a) TO 'x.csv') FROM c", "holds a COPY"),
        ("FROM (WITH c AS (DELETE FROM t RETURNING *) FROM c)", "holds a DELETE"),
        (f"CREATE TABLE t AS PIVOT {SOURCE} ON a", "one SELECT"),
        (f"COPY (PIVOT {SOURCE} ON a) TO 'x.csv'", "one SELECT"),
        (f"PIVOT {SOURCE} ON a; DROP VIEW runs", "one SELECT"),
    ],
)
def test_a_pivot_hides_nothing_from_the_check(query, problem):
    with pytest.raises(ValueError, match=problem):
        check(query)
