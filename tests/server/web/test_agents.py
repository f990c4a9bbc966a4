import json
import random
import re

import numpy as np
import pyarrow as pa
import pytest

from spangate.contract.metrics import Metric, share
from spangate.core import clock
from spangate.ingest.otlp.schema import TIME
from spangate.scoring.sample import Sample
from spangate.server.web import links, trends
from spangate.server.web.periods import DAY, STEPS, Periods
from spangate.server.web.run_index import RunIndex
from spangate.store.store import Store
from tests.support import agents, stepped
from tests.support.agents import SEARCH
from tests.support.pages import page, verdict
from tests.support.pipeline import contract, gate, score

RULES = agents.CONTRACT | {"gates": [{"metric": "verified_completion", "min": 0.5, "basis": "point"}]}


@pytest.fixture(scope="module")
def two_agents(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("agents") / "store")
    agents.fill(store)
    return store, score(store, contract(**RULES), by=["day"], brief=True)


@pytest.fixture(scope="module")
def server(two_agents):
    store, _ = two_agents
    (rules := store.path.parent / "rules.yaml").write_text(json.dumps(RULES))
    for agent in ("billing", SEARCH):
        gate(store, contract(**RULES), "v2", selection={"agent": agent})
    with stepped.running(store.path, rules) as running:
        declared = {"contract": "shared", "release": "v2", "agent": "billing", "since": "2026-03-03T00:00:00Z"}
        running.client.put("/api/canaries/trial", json=declared).raise_for_status()
        running.client.put("/api/monitors/watch", json={"contract": "shared"}).raise_for_status()
        yield running


def charts(found):
    return {each.one("h3").text.removesuffix(" p95, and p50 dashed"): each for each in found.all(".trend")}


def points(chart):
    return [(each.one("title").text, each.attributes["href"]) for each in chart.all(".point")]


def test_each_agent_has_its_own_row_and_decision_for_a_shared_release(server):
    rows = {
        (card.all("a")[0].text, row.all("a")[0].text): [cell.text for cell in row.all("td")[:2]]
        for card in page(server, "/").all(".agent")
        for row in card.one("tbody").all("tr")
    }
    assert {key: (re.search("pass|fail|not gated", word)[0], runs) for key, (word, runs) in rows.items()} == {
        ("billing", "v1"): ("not gated", "8"),
        ("billing", "v2"): ("fail", "9"),
        (SEARCH, "v2"): ("pass", "16"),
    }
    choices = {text: href for text, href in page(server, "/releases/v2").links() if href.startswith("/releases")}
    assert {name: verdict(page(server, href)) for name, href in choices.items()} == {"billing": "fail", SEARCH: "pass"}
    assert "16 of 16" in page(server, choices[SEARCH]).one(".rates").text
    assert "on 16 runs" in page(server, choices[SEARCH] + "&view=now").one(".verdict").text


def test_each_point_leads_to_the_runs_that_it_counts(server):
    drawn = charts(page(server, links.agent("billing", by="day")))
    assert [said for said, _ in points(drawn["Runs with a tool error"])] == [
        *("Mar 1: 0%, 0 of 4 runs", "Mar 2: 0%, 0 of 4 runs"),
        *("Mar 3: 75%, 3 of 4 runs", "Mar 4: 60%, 3 of 5 runs, 1 unknown"),
    ]
    for title in ("Runs", "Runs with a tool error", "Verified", "Broke one-call", "Partial evidence"):
        for said, href in points(drawn[title])[2:]:
            counted = re.search(r"(\d+) (?:of|runs)", said)[1]
            assert page(server, href).one("#total").text.split()[0] == counted, (title, said)


def test_releases_and_canaries_are_marked_on_their_own_agents_charts(server):
    own, other = (charts(page(server, links.agent(name, by="day")))["Runs"] for name in ("billing", SEARCH))
    assert [line.attributes["x1"] for line in own.all(".release")] == ["0.0%", "50.0%"]
    assert (own.one(".canary").attributes["x"], other.all(".canary")) == ("50.0%", [])
    assert "No alert" in page(server, dict(page(server, "/").links())["watch"]).text


def test_the_charts_say_what_the_scorecard_says(two_agents):
    store, card = two_agents
    index = RunIndex(store)
    found = trends.of_agent(index, index.sample(), "billing", trends.TrendQuery(release="v2", by="day"))
    drawn = {each.title: [point.value for point in each.points.values()] for each in found.general + found.scored}
    days = card["agents"]["billing"]["releases"]["v2"]["slices"]["day"].values()
    assert drawn["Verified"] == [day["verified_completion"]["rate"] for day in days]
    assert drawn["Time a run"] == [day["budgets"]["duration"]["p95"] for day in days]
    assert drawn["Cost a run, USD"] == pytest.approx([day["cost_usd_mean"] for day in days])


@pytest.mark.parametrize(
    ("address", "status", "said"),
    [
        ("/agents/biling", 404, "did you mean 'billing'"),
        ("/agents/billing?by=minute", 400, "a chart holds 400"),
        ("/agents/billing?since=yesterday", 400, "not a time"),
        ("/agents/billing?since=0001-01-01", 400, "outside the years"),
        ("/agents/billing?since=2026-03-02&until=2026-03-01", 400, "should be before"),
        ("/agents/?id=billing&since=2026-04-01&by=&release=", 200, "No run matches"),
        ("/agents/billing?environment=%00", 400, "KEY=VALUE"),
        ("/releases/v1?agent=nobody", 404, "'v1' of 'nobody'"),
    ],
)
def test_a_bad_choice_gets_a_page_that_says_why(server, address, status, said):
    assert said in page(server, address, status).one("main").text


def test_a_time_is_within_the_bounds_of_its_period():
    chance = random.Random(0)
    for _ in range(200):
        first = chance.randrange(20_000 * DAY)
        last = first + int(10 ** chance.uniform(0, 14))
        periods = Periods.covering(first, last, chance.randrange(1, 2000))
        times = np.array([first, chance.randint(first, last), last])
        for time, place in zip(times.tolist(), periods.places(times).tolist(), strict=True):
            assert periods.begins(place) <= clock.moment(time) < periods.begins(place + 1)
        assert (place, periods.start % min(STEPS[periods.step], DAY)) == (periods.count - 1, 0)
        assert periods.step != "week" or periods.begins(0).weekday() == 0


def test_sampled_runs_weigh_as_they_do_in_the_scorecard():
    chance, size = np.random.default_rng(0), 300
    columns = {
        "start_time": pa.array(chance.integers(3 * DAY, size=size), TIME),
        "task_id": pa.nulls(size, pa.string()),
        "sample_probability": chance.choice([0.1, 0.5, 1], size),
        "value": pa.array(chance.integers(5, size=size), mask=chance.random(size) < 0.2),
    }
    runs, number = Sample.of(pa.table(columns)), Metric("value", "value", unit="number")
    timeline = trends.Timeline(runs, Periods(0, "day", 3), {})
    drawn = (timeline.rate("", share(number), {}), timeline.spread("", number), timeline.mean("", number))
    for day in range(3):
        own = runs.where(f"epoch_us(start_time) // {DAY} = {day}")
        expected = [own.rate(share(number)).to_json()["rate"], own.percentiles(number, [95])[0].value]
        assert [each.points[day].value for each in drawn] == pytest.approx([*expected, own.total(number).mean])
