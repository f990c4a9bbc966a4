import json
import re
import subprocess
from urllib.parse import urlsplit

import pytest

from spangate.server.web import links
from tests.support.pages import MARKUP, OFFENDER, page, verdict
from tests.support.pipeline import eventually, query

# The plain runs are alike, and the lists and the narrower views have tests of their own.
ALIKE = re.compile(
    r"v[12]-\d|^/runs\?(?!label|task=%27)|span=|^/(agents|changes|patterns).*[?&](since|release|figure)="
)


def listed(site, **filters):
    found = page(site.server, links.runs(**filters))
    return [row.all("td")[0].text for row in found.all("tr")[1:]]


def test_every_link_leads_to_a_page_on_which_markup_is_text(site):
    waiting, seen, marked = ["/"], {"/"}, set()
    while waiting:
        found = page(site.server, address := waiting.pop())
        assert (len(found.all("script")), found.all("img")) == (1, []), address
        if MARKUP[:30] in found.one("main").text:
            marked.add(urlsplit(address).path.split("/")[1])
        for _, href in found.links():
            href = href.partition("#")[0]
            if href and href not in seen and not ALIKE.search(href):
                seen.add(href)
                waiting.append(href)
    assert marked == {"", "agents", "canaries", "changes", "patterns", "releases", "runs", "review"}
    assert {links.run(name) for name in (OFFENDER, "..", "line\nbreak")} <= seen


@pytest.mark.parametrize("address", ["/", "/releases/v2?baseline=v1", "/canaries/broken", links.release(MARKUP)])
def test_each_count_is_the_number_of_runs_that_its_link_lists(site, address):
    lists = [(text, href) for text, href in page(site.server, address).links() if urlsplit(href).path == "/runs"]
    counts = {href: found[1] for text, href in lists if (found := re.match(r"(?:broken in )?(\d+)(?![\d.%])", text))}
    assert len(counts) >= (40 if "v2" in address else 2)
    assert {href: page(site.server, href).one("#total").text.split()[0] for href in counts} == counts


def test_a_gate_lists_the_runs_that_count_against_it(site):
    against = {}
    for gate in page(site.server, "/releases/v2").one(".reasons").all("li"):
        rows = page(site.server, dict(gate.links())["All such runs"]).all("tr")[1:]
        against[gate.one("h3").text.split()[-1]] = sorted(row.all("td")[0].text.split("~")[0] for row in rows)
    # The outcome gate is inconclusive, so the runs without an outcome count against it too.
    unverified = sorted(["v2-0", "v2-1", "v2-8", "v2-10", "v2-4", "v2-11", "v2-torn", "two-releases"])
    assert against == {"outcome": unverified, "known-tools": ["v2-6"], "calls": ["v2-7"]}


def test_the_grid_and_the_slices_put_the_worst_first(site):
    found = page(site.server, "/releases/v2")
    grid = [task.text for task in found.one(".tasks").all("li")]
    assert grid == ["task-5 F ! ✓", "task-10 ✕ ✓ !", "task-0 F ? ✕ ?", "task-15 ? ✓ ✓"]
    (slices,) = (each for each in found.all(".scroll") if each.attributes["aria-label"] == "Slices")
    rates = [float(row.all("td")[1].text.rstrip("%")) for row in slices.all("tr")[1:]]
    assert (len(rates), rates) == (5, sorted(rates, reverse=True))


@pytest.mark.parametrize(
    ("filters", "condition"),
    [
        ({"release": "v2", "outcome": "false_success"}, "release = 'v2' AND false_success"),
        (
            {"rule": "looked-up"},
            "run_id IN (SELECT run_id FROM findings WHERE rule_id = 'looked-up' AND verdict = 'violated')",
        ),
        ({"task": "task-5"}, "task_id = 'task-5'"),
        ({"label": "tenant=b", "outcome": "passed"}, "labels['tenant'] = 'b' AND passed"),
        (
            {"since": "2025-10-01", "until": "2025-11-01T00:00+02:00"},
            "month(start_time) = 10 AND year(start_time) = 2025",
        ),
        ({"since": "2h"}, "release = 'v3'"),
    ],
)
def test_a_filter_lists_what_sql_finds(site, filters, condition):
    expected = query(site.store, f"SELECT left(run_id, 20) FROM runs JOIN scores USING (run_id) WHERE {condition}")
    assert expected
    assert sorted((run_id[:20],) for run_id in listed(site, **filters)) == sorted(expected)


def test_the_pages_of_a_list_hold_each_run_once(site):
    first, second, third = (listed(site, release="v1", page=number) for number in (1, 2, 3))
    assert listed(site)[0].startswith(OFFENDER[:10]), "the newest run comes first"
    assert (len(first), sorted(first + second), third) == (50, sorted(f"v1-{n}" for n in range(60)), [])


def test_a_run_shows_its_divergence_and_a_passing_run_of_its_task(site):
    found = page(site.server, "/runs/v2-5")
    assert (verdict(found), found.one(".divergence").attributes["id"]) == ("broke a rule", "step-1")
    assert "violated looked-up" in found.one(".divergence").text
    assert ("claims success It is issued" in found.text, "passed goal_state" in found.text) == (True, True)
    beside = page(site.server, "/runs/v2-5?view=compare").one(".pairs")
    assert beside.all("th")[1].text == "v2-9 ✓ passed"
    assert [row.text.split(" {")[0] for row in beside.all(".differs")] == ["≠ missing from this run 1 lookup"]


def test_a_run_that_lacks_evidence_is_not_shown_to_pass(site):
    states = {name: verdict(page(site.server, f"/runs/v2-{name}")) for name in (0, 2, 4, 8, "torn")}
    assert states == {0: "false success", 2: "passed", 4: "unknown", 8: "failed", "torn": "unknown"}


@pytest.mark.parametrize(
    ("address", "status", "said"),
    [
        ("/runs/absent", 404, "no run 'absent'"),
        ("/runs/%00", 404, "no run"),
        ("/runs/v2-5?view=compare&other=absent", 404, "no run 'absent'"),
        ("/runs/v2-5?page=0", 400, "age"),
        ("/releases/absent", 404, "'absent'"),
        ("/releases/v2?baseline=v2", 400, "its own baseline"),
        ("/releases/v2?baseline=%00", 400, "baseline"),
        ("/releases/v2?contract=absent", 404, "'absent'"),
        ("/canaries/absent", 404, "absent"),
        ("/runs?outcome=pased", 400, "passed"),
        ("/runs?since=yesterday", 400, "not a time"),
        ("/runs?since=0001-01-01T00:00%2B05:00", 200, "runs"),
        ("/runs?label=tenant", 400, "KEY=VALUE"),
        ("/runs?budget=steps:a:", 400, "NAME:LOW:HIGH"),
        ("/runs?release=%00&task=%00&rule=%00", 200, "No run meets"),
    ],
)
def test_a_bad_address_gets_a_page_that_says_why(site, address, status, said):
    assert said in page(site.server, address, status).one("main").text


def test_an_unknown_address_is_a_page_for_a_browser_and_json_for_a_program(site):
    browser, program = (site.server.client.get("/absent", headers={"Accept": kind}) for kind in ("text/html", "*/*"))
    assert (browser.status_code, "There is no page at this address" in browser.text) == (404, True)
    assert (program.status_code, program.json()) == (404, {"error": "Not Found"})


def test_every_page_has_a_policy_that_allows_nothing_from_elsewhere(site):
    for address in ("/", "/runs", "/runs/v2-5", "/releases/v2", "/canaries/open", "/sql", "/review", "/runs/absent"):
        policy = site.server.client.get(address).headers["content-security-policy"]
        sources = {source for rule in policy.split("; ") for source in rule.split()[1:] if "sha256-" not in source}
        assert (policy.split("; ")[0], sources) == ("default-src 'none'", {"'none'", "'self'", "data:"})


def test_the_command_on_an_empty_home_page_sends_a_first_trace(guarded, tokens, monkeypatch):
    command = "".join(page(guarded, "/").one("#by-hand").children)
    monkeypatch.setenv("SEND_TOKEN", tokens["send"])
    monkeypatch.setenv("no_proxy", "*")
    assert json.loads(subprocess.run(["sh", "-c", command], capture_output=True, check=True).stdout) == {}
    eventually(lambda: "v1" in dict((found := page(guarded, "/")).links()) and not found.all("#by-hand"))
    assert "hello" in page(guarded, f"/runs/{1:032}").one(".steps").text
