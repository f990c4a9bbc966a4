"""Searching, sorting and filtering the list of runs."""

import json
import random
import time
from types import SimpleNamespace

import pytest
from fastapi import Request

from spangate.app import operations
from spangate.core import clock
from spangate.server.web import links, run_index, run_search, runs
from spangate.server.web.background_cache import Cached
from spangate.server.web.page_request import PageRequest
from spangate.server.web.run_index import RunIndex
from spangate.store.store import Store
from tests.support.pages import MARKUP, page, parsed
from tests.support.pipeline import ingest, query
from tests.support.spans import SECOND, START, Trace, merged


@pytest.fixture(scope="module")
def parted(tmp_path_factory):
    """Two parts of twelve runs with random tools. The first runs of each also hold an awkward text."""
    store, chance = Store(tmp_path_factory.mktemp("parted")), random.Random(1)
    traces = [Trace(f"r{n}", start=START + n // 2 * SECOND) for n in range(24)]
    for trace in traces:
        for tool in chance.choices("abc", k=chance.randrange(4)):
            trace.tool(tool, {"n": 1}, "ok")
        trace.model("Done", tokens=chance.choice([None, (5, 1), (9, 1)]))
    traces[0].tool("a", json.dumps({"city": "東京 École 😀"}))
    traces[1].tool("a", result=json.dumps({"body": json.dumps({"note": 'say "no"\nto a/b (1+1)'})}))
    traces[12].model("It is in 東京", hears="Where is A-17?")
    traces[13].tool("b", error="QuotaExceeded")
    traces[14].attributes["eval.key.order"] = "A-17"
    for some in (traces[:12], traces[12:]):
        ingest(store, merged(trace.finished() for trace in some))
        operations.refresh(store)
    return store, RunIndex(store)


def searched(parted, text=None, tools=(), until=None):
    store, index = parted
    search = run_search.search(
        store, index, index.sample(), text, tools, time.monotonic() + 600 if until is None else until
    )
    return {row["run_id"]: search.steps[row["run"]] for row in index.newest(search.found, 0, 99)}, len(search.unread)


def listed(site, **filters):
    return [row.all("td")[0].text for row in page(site.server, links.runs(**filters)).all("tr")[1:]]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("東京", {"r0", "r12"}),
        ("éCOLE 😀", {"r0"}),
        ('"no" to a/b (1+1)', {"r1"}),
        ("a-17", {"r12", "r14"}),
        ("quotaexceeded", {"r13"}),
        ("A.17", set()),
        ("\\", {"r0", "r1"}),
        ("\0" + "é" * 199, set()),
    ],
)
def test_a_text_is_found_however_json_spelt_it(parted, text, found):
    assert searched(parted, text)[0].keys() == found


def test_a_search_by_tool_finds_what_sql_does_and_each_runs_first_call(parted):
    first = "SELECT run_id, min(step) FROM steps WHERE kind = 'tool' AND name = ? GROUP BY 1"
    a, b, c = (dict(query(parted[0], first, tool)) for tool in "abc")
    assert searched(parted, tools=["a"]) == (a, 0)
    assert searched(parted, tools=["b", "a"])[0] == {run: b[run] for run in a.keys() & b.keys()} != {}
    assert searched(parted, tools=["(none)"])[0].keys() == {f"r{n}" for n in range(24)} - {*a, *b, *c} != set()
    assert searched(parted, "école", ["a"])[0].keys() == {"r0"}
    assert searched(parted, tools=["small"]) == ({}, 0), "a model is no tool"


def test_a_search_that_runs_out_of_time_counts_what_is_left_and_goes_on_from_there(parted):
    rounds = [searched(parted, "done", until=0) for _ in range(2)]
    assert [(len(found), unread) for found, unread in rounds] == [(12, 12), (24, 0)]
    assert "r23" in rounds[0][0], "the newest part is read first"


def test_the_page_of_an_unfinished_search_says_so_and_renews_itself(parted, monkeypatch):
    monkeypatch.setattr(run_index, "get", lambda _: Cached(parted[1], clock.now()))
    app = SimpleNamespace(state=SimpleNamespace(menu=[]))
    request = Request({"type": "http", "query_string": b"q=one", "app": app})
    late = PageRequest(request, SimpleNamespace(store=parted[0]), None, deadline=-9)
    first, second = (parsed(runs.runs(late).body.decode()) for _ in range(2))
    assert "has read 12 of 24 runs" in first.one("#progress").text
    assert (first.one("#total").text, "data-refresh" in first.one("body").attributes) == ("12 runs so far", True)
    assert (second.one("#total").text, "data-refresh" in second.one("body").attributes) == ("24 runs", False)


@pytest.mark.parametrize("column", ["start_time", "steps", "input_tokens + output_tokens"])
@pytest.mark.parametrize("direction", ["ASC", "DESC"])
def test_the_pages_of_a_sorted_list_are_in_the_order_that_sql_gives(parted, column, direction):
    store, index = parted
    rows = (row for n in range(0, 25, 5) for row in index.ordered(index.sample(), n, 5, column, direction == "DESC"))
    order = f"{column} {direction} NULLS LAST, start_time DESC, run_id"
    assert [(row["run_id"],) for row in rows] == query(store, f"SELECT run_id FROM runs ORDER BY {order}")


def test_the_list_searches_and_sorts(site):
    assert sorted(listed(site, q=" COULD not ")) == ["v2-8", "v2-9"]
    assert listed(site, tool="delete") == listed(site, label="tool=delete", release="v2 ") == ["v2-6"]
    found = page(site.server, links.runs(q=MARKUP, sort="steps"))
    assert (found.all("img"), found.one("#total").text) == ([], "1 run")
    assert found.one("tbody").links()[0][1].endswith("#step-1")
    heading = dict(page(site.server, "/runs?release=v2").one("thead").links())["Steps"]
    assert page(site.server, heading).all("tr")[1].all("td")[0].text == "v2-7"
    assert "did you mean 'delete'?" in page(site.server, "/runs?tool=delet").one("#runs").text


def test_a_column_of_the_run_is_a_label_too(site):
    ((dialect, count),) = query(site.store, "SELECT dialect, count(*) FROM runs WHERE release = 'v1' GROUP BY 1")
    found = page(site.server, links.runs(release="v1", label=[f"dialect = {dialect}", "conversation_id=(none)"]))
    assert found.one("#total").text == f"{count} runs"


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("since", "yesterday", "not a time"),
        ("label", "tennant=a", "did you mean 'tenant'?"),
        ("relase", "v1", "cannot filter by 'relase'; did you mean 'release'?"),
        ("sort", "-durations", "did you mean 'duration'?"),
        ("q", "x" * 201, "at most 200 characters"),
        ("page", "0", "greater than or equal to 1"),
    ],
)
def test_a_bad_filter_keeps_the_form_and_lists_nothing(site, name, value, said):
    found = page(site.server, links.runs(task="task-5", **{name: value}), 400)
    typed = {each.attributes["name"]: each.attributes["value"] for each in found.one(".filters").all("input")}
    assert said in found.one(".filters").one(f"#{name}-problem").text
    assert (typed["task"], typed.get(name, value), found.all("tr")) == ("task-5", value, [])
