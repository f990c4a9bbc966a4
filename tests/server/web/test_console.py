import csv
import io

import pytest

from spangate.errors import MalformedError
from spangate.server.web import console
from tests.support.pages import MARKUP, page, parsed
from tests.support.pipeline import query


def run(site, sql, **fields):
    return site.server.client.post(
        "/sql", data={"query": sql} | fields, headers={"Origin": site.server.http}, follow_redirects=True
    )


def rows(response):
    table = parsed(response.raise_for_status().text).one(".result")
    return [[cell.text for cell in row.all("td")] for row in table.all("tr")[1:]]


def test_every_table_is_listed_and_every_ready_query_finds_rows(site):
    found = page(site.server, "/sql")
    public = query(site.store, "SELECT view_name FROM duckdb_views WHERE NOT internal AND view_name NOT LIKE 'stored%'")
    assert {(each.text,) for each in found.one(".schema").all("summary")} == set(public)
    ready = [each.attributes["value"] for each in found.one("aside").all("button")]
    assert [bool(rows(run(site, sql))) for sql in ready] == [True] * 6


def test_a_result_is_text(site):
    response = run(site, """SELECT release, NULL, chr(27) || chr(8238) AS "<img>" FROM runs WHERE run_id = '..'""")
    assert (rows(response), "<img" in response.text) == ([[MARKUP, "NULL", r"\x1b\u202e"]], False)


def test_a_query_changes_nothing_and_reaches_only_the_tables(site, tmp_path):
    (private := tmp_path / "private.csv").write_text("word\nswordfish\n")
    attempts = (
        f"FROM '{private}'",
        f"FROM read_text('{private}')",
        f"FROM '{site.store.path}/runs/../spangate.json'",
        f"FROM '{site.server.http}/rows.csv'",
        f"COPY runs TO '{tmp_path}/copy.csv'",
        f"COPY (PIVOT runs ON release) TO '{site.store.path}/runs/copy.csv'",
        f"WITH c AS (COPY runs TO '{site.store.path}/runs/copy.csv') SELECT 1",
        "SELECT 1; DROP VIEW runs",
        "SET enable_external_access = true",
        "SELECT getenv('HOME')",
        "",
    )
    for sql in attempts:
        response = run(site, sql)
        assert (response.status_code, "swordfish" in response.text) == (400, False), sql
    assert list(tmp_path.iterdir()) == [private]


def test_a_link_fills_in_a_query_and_does_not_run_it(site):
    found = page(site.server, "/sql?query=SELECT+1")
    assert (found.one("textarea").text, found.all(".result")) == ("SELECT 1", [])


def test_a_pivot_finds_its_own_columns(site):
    assert rows(run(site, "PIVOT (SELECT release FROM runs WHERE release IN ('v1', 'v3')) ON release")) == [["60", "1"]]


def test_a_result_has_an_address_that_runs_only_its_own_query(site):
    address = run(site, "SELECT 6 * 7").url
    assert rows(site.server.client.get(address)) == [["42"]]
    for changed in ({"query": "SELECT 1"}, {"ran": "é"}):
        assert page(site.server, address.copy_merge_params(changed)).all(".result") == []
    assert rows(run(site, f"SELECT 1 -- {'x' * 70_000}")) == [["1"]]


def test_a_cell_is_whole_and_long_ones_leave_room_for_fewer_rows(site):
    response = run(site, "SELECT repeat('x', 1_500_000) || 'end' FROM range(9)")
    assert ([cell[-4:] for (cell,) in rows(response)], "there are more" in response.text) == (["xend"] * 3, True)


def test_a_long_result_is_cut_on_the_page_and_never_in_a_file(site):
    response = run(site, "FROM range(1_000_000_000)")
    assert (len(rows(response)), "there are more" in response.text) == (console.MOST_SHOWN, True)
    most = console.MOST_DOWNLOADED
    assert len(run(site, f"FROM range({most})", csv=1).text.splitlines()) == most + 1
    assert run(site, f"FROM range({most + 1})", csv=1).status_code == 413


def test_an_endless_query_is_stopped(site, monkeypatch):
    monkeypatch.setattr(console, "MAX_SECONDS", 0.1)
    with pytest.raises(MalformedError, match=r"more than 0\.1 seconds"):
        console._rows(site.store, "SELECT sum(hash(range)) FROM range(1_000_000_000_000_000)", 1)


def test_a_spreadsheet_finds_no_formula_in_a_download(site):
    response = run(site, """SELECT '=1+1' AS "@a", -5 AS b, '-2+3' AS c, 'x,"y"' || chr(10) || 'z' AS d""", csv=1)
    assert response.headers["content-disposition"].startswith("attachment")
    found = list(csv.reader(io.StringIO(response.text)))
    assert found == [["'@a", "b", "c", "d"], ["'=1+1", "-5", "'-2+3", 'x,"y"\nz']]
