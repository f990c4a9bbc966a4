import json

import httpx
import pytest

from spangate.server import child
from spangate.store.store import Store
from tests.support.judges import calibrate, chat, scripted, with_judge
from tests.support.pages import chromium, parsed
from tests.support.pipeline import eventually, ingest, query, report
from tests.support.spans import merged

TOKENS = {role: f"{role}-{'x' * 16}" for role in ("read", "admin")}
RULES = with_judge(tools={"mutating": "refund"}, outcome={"require": "goal_state", "claim": {"answer_matches": "sent"}})
MARKUP = '"><img src=x onerror="document.title=1">'
ODD_ID = f"a&b/{MARKUP}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    store = Store(folder / "store")
    traces = [chat("plain"), chat(ODD_ID, f"Thanks, the money is sent. {MARKUP}", tools=["lookup", "refund"])]
    ingest(store, merged(trace.finished() for trace in traces))
    report(store, {"run_id": ODD_ID, "passed": False})
    with scripted() as endpoint:
        endpoint.judge(store, RULES)
    (folder / "rules.yaml").write_text(json.dumps(RULES.to_json()))
    with pytest.MonkeyPatch.context() as patch:
        for role, token in TOKENS.items():
            patch.setenv(f"SPANGATE_ACCESS_{role.upper()}_TOKEN", token)
        with child.running(store.path, "--rules", folder / "rules.yaml") as server:
            yield server, store


def test_only_an_admin_on_these_pages_can_label(site):
    server, store = site
    form = {"run": "plain", "reviewer": "ben", "passed": "pass"}
    with httpx.Client(base_url=server.http, headers={"Origin": server.http}, trust_env=False) as browser:

        def status(origin=server.http, **fields):
            return browser.post("/review", data=form | fields, headers={"Origin": origin}).status_code

        assert (browser.get("/review").status_code, status()) == (401, 401)
        browser.post("/sign-in", data={"token": TOKENS["read"]})
        eventually(lambda: "run=plain" in browser.get("/review").text)
        eventually(lambda: "What happened" in browser.get("/review", params={"run": ODD_ID}).text)
        pages = [browser.get("/review", params=params).raise_for_status().text for params in ({}, {"run": ODD_ID})]
        assert all("onerror" in page and "<img" not in page for page in pages)
        assert ('name="reviewer"' in pages[1], status()) == (False, 403)
        browser.post("/sign-in", data={"token": TOKENS["admin"]})
        assert status("http://example.com") == 403
        assert [status(passed="maybe"), status(reviewer=" "), status(note="x" * 10_001)] == [400] * 3
        assert [status(run="absent"), status(contract="absent")] == [404] * 2
        assert query(store, "FROM labels WHERE reviewer = 'ben'") == []
        assert status() == 303
        assert "run=plain" not in browser.get("/review").text
        eventually(lambda: 'value="pass" checked' in browser.get("/review?run=plain&reviewer=ben").text)
        assert status(passed="none") == 303
        eventually(lambda: "run=plain" in browser.get("/review").text)


def test_a_note_is_stored_or_deleted_whatever_the_opinion_or_the_page_says_that_nothing_was(site):
    server, _ = site
    headers = {"Authorization": f"Bearer {TOKENS['admin']}"}
    with httpx.Client(base_url=server.http, headers=headers, trust_env=False, follow_redirects=True) as browser:

        def form():
            return parsed(browser.get("/review?run=plain&reviewer=cy").text).all("textarea")

        def save(**fields):
            answer = browser.post("/review", data={"run": "plain", "reviewer": "cy"} | fields)
            return parsed(answer.text).one("main").all(".notice")[0].text.split()[0], eventually(form)[0].text

        assert save(passed="none") == ("Nothing", "")
        assert save(passed="none", note="Unsure") == ("Saved", "Unsure")
        assert save(passed="none", note="Unsure") == save(passed="none", note="") == ("Nothing", "Unsure")
        assert save(passed="pass", note="Fine") == ("Saved", "Fine")
        assert 'name="showed_note"' in browser.get("/review?run=plain&reviewer=cy").text
        assert save(passed="pass", note="", showed_note="1") == save(passed="none") == ("Saved", "")


@pytest.mark.external
def test_a_reviewer_labels_the_riskiest_run_in_a_browser(site):
    from playwright.sync_api import expect

    server, store = site
    expect.set_options(timeout=60_000)
    with chromium() as browser:
        page = browser.new_page()
        complaints = []
        page.goto(f"{server.http}/review")
        page.on("console", lambda message: complaints.append(message.text))
        page.get_by_label("Token").fill(TOKENS["admin"])
        page.get_by_role("button", name="Sign in").click()
        queue = page.get_by_role("list", name="Runs to review").get_by_role("link")
        expect(queue).to_have_text([ODD_ID, "plain"])
        expect(page.get_by_text("a state check failed")).to_be_hidden()
        page.get_by_text("may give its outcome away").first.click()
        expect(page.get_by_text("a state check failed")).to_be_visible()
        queue.first.click()
        expect(page.get_by_role("region", name="What happened")).to_contain_text(MARKUP)
        page.get_by_role("group", name="tone").get_by_label("Fail").check()
        page.get_by_label("Note").fill(MARKUP)
        page.get_by_label("Your name").fill("Ana")
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        page.get_by_role("button", name="Save").click()
        expect(queue).to_have_text(["plain"])
        queue.first.click()
        expect(page.get_by_label("Your name")).to_have_value("Ana")
    assert complaints == []
    stored = query(store, "SELECT run_id, judge, passed, note, disagrees_with FROM labels WHERE reviewer = 'Ana'")
    assert stored == [(ODD_ID, "tone", False, MARKUP, ["judges.tone"])]
    assert [each["run_id"] for each in calibrate(store, RULES)["disagreements"]] == [ODD_ID]
