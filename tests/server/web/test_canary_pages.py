"""A canary explains itself, no state of it breaks a page, and what a person typed is never lost."""

import httpx
import pytest

from spangate.server.web import canary as canary_page
from tests.support import stepped
from tests.support.canaries import declare, reaches, send, status, traffic, write_contract
from tests.support.pages import MARKUP, page, parsed
from tests.support.pipeline import post

POLICY = {
    "max_run_time": "1s",
    "abort_on": [{"metric": "tool_calls_p50", "max": 5}, {"metric": "verified_completion", "min": 0.9}],
    "exposure": {"max_duration": "150m"},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("canaries")
    with stepped.running(folder / "store", write_contract(folder / "refund.yaml", canary=POLICY)) as running:
        running.client.headers["Origin"] = running.http
        yield running


def abort(server, name, reason):
    return server.client.post(f"/canaries/{name}/abort", data={"reason": reason, "name": "Ana"})


def test_every_state_of_a_canary_has_its_pages_and_a_late_abort_keeps_its_text(server):
    for name in ("new", "closed", "aborted", "both"):
        declare(server, name, f"r-{name}")
    assert [abort(server, name, "First").status_code for name in ("aborted", "both")] == [303, 303]
    for name in ("closed", "both"):
        server.client.post(f"/api/canaries/{name}/close").raise_for_status()
    server.step()
    for name in ("new", "closed", "aborted", "both"):
        for address in ("/", f"/canaries/{name}", f"/releases/r-{name}"):
            assert name in page(server, address).one("main").text
    for name, decision in (("closed", "hold"), ("aborted", "abort")):
        refused = abort(server, name, MARKUP)
        assert (refused.status_code, parsed(refused.text).one(".written").text) == (409, MARKUP)
        assert (f"is already {name}" in refused.text, status(server, name)["decision"]) == (True, decision)
    replies = [server.client.post(f"/api/canaries/{name}/abort") for name in ("closed", "aborted", "both")]
    assert ([each.status_code for each in replies], status(server, "closed")["decision"]) == ([409, 200, 200], "hold")
    trail = [each.text.partition(" UTC ")[2] for each in page(server, "/canaries/both").one(".trail").all("li")]
    assert trail == [
        "closed by a caller with no token",
        "abort by hand, by Ana, as a caller with no token First",
        "declared at a weight of 10% by a caller with no token",
    ]


def test_a_page_that_breaks_says_so_with_the_navigation(server, monkeypatch, caplog):
    declare(server, "odd", "r-odd")
    monkeypatch.setattr(canary_page, "_history", lambda *_: {}["a private key"])
    found = page(server, "/canaries/odd", 500)
    assert (("Home", "/") in found.one("header").links(), "private" in found.one("main").text) == (True, False)
    assert "a private key" in caplog.text


def test_a_hold_gives_its_cause_on_the_home_page_and_its_own(server):
    declare(server, "held", "v2")
    send(server, "v2", 20)
    server.until(lambda: status(server, "held")["counted_runs"] == 20)
    assert [each["decision"] for each in status(server, "held")["reasons"]] == ["hold", "promote"]
    assert "more runs like these" in page(server, "/").text
    (silent,), request = traffic("v2", 1)
    post(server, request).raise_for_status()
    server.step()
    send(server, "v2", 80)
    server.until(lambda: "holds back 80 later runs" in status(server, "held")["reasons"][0]["reason"])
    found = page(server, "/canaries/held")
    for part in (".verdict", "#signals", "#exposure"):
        assert f"Run {silent.run_id}: its outcome has not come" in found.one(part).text
    assert ("aborts at 2 h 30 min" in found.text, found.text.count("Evidence for promotion promotes at 40")) == (
        True,
        2,
    )


def test_an_abort_tells_the_moment_of_crossing_from_all_its_runs(server):
    declare(server, "bad", "v3")
    send(server, "v3", 30, passed=False)
    reaches(server, "bad", "abort")
    found = page(server, "/canaries/bad")
    assert ("of the first" in found.one(".verdict").text, "automatically" in found.one(".verdict").text) == (True, True)
    assert "all its counted runs: 0% (0 of 30 runs)" in found.one("#signals").text


def test_a_form_that_lost_its_cookie_is_sent_again_after_signing_in(guarded, tokens):
    def fields(response):
        return {each.attributes["name"]: each.attributes.get("value") for each in parsed(response.text).all("input")}

    declare(guarded, "late", "v7")
    options = {"headers": {"Origin": guarded.http}, "trust_env": False, "follow_redirects": True}
    with httpx.Client(base_url=guarded.http, **options) as browser:
        asked = browser.post("/canaries/late/abort", data={"reason": MARKUP})
        assert (asked.status_code, parsed(asked.text).one(".written").text) == (401, MARKUP)
        mistyped = browser.post("/sign-in", data=fields(asked) | {"token": "mistyped"})
        assert (fields(mistyped), "mistyped" in mistyped.text) == (fields(asked), False)
        reader = browser.post("/sign-in", data=fields(asked) | {"token": tokens["read"]})
        assert (reader.status_code, parsed(reader.text).one(".written").text) == (403, MARKUP)
        assert tokens["read"] not in reader.text
        browser.cookies.clear()
        foreign = browser.post("/canaries/late/abort", data={"reason": "Planted"}, headers={"Origin": "null"})
        assert (foreign.status_code, "Planted" in foreign.text) == (403, False)
        assert browser.post("/sign-in", data=fields(asked) | {"token": tokens["admin"]}).url.path == "/canaries/late"
    assert status(guarded, "late")["reasons"][0]["reason"] == MARKUP
