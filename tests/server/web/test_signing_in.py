import httpx
import pytest

from spangate.app.server_settings import AccessSettings
from spangate.server.access import SESSION_S, Access
from tests.support.canaries import declare, status


@pytest.fixture
def browser(guarded):
    with httpx.Client(base_url=guarded.http, headers={"Origin": guarded.http}, trust_env=False) as client:
        yield client


@pytest.fixture
def sign_in(browser, tokens):
    return lambda role, **fields: browser.post("/sign-in", data={"token": tokens.get(role, role), **fields})


def test_the_cookie_opens_the_pages_and_not_the_api(browser, sign_in, tokens):
    assert 'name="token"' in browser.get("/").text
    assert [sign_in(role).status_code for role in ("wrong", "send", "read")] == [401, 401, 303]
    assert tokens["read"] not in str(browser.cookies)
    assert [browser.get(path).status_code for path in ("/", "/api/canaries")] == [200, 401]
    copied = dict(browser.cookies)
    browser.post("/sign-out")
    assert browser.get("/").status_code == 401
    browser.cookies.update(copied)
    assert browser.get("/").status_code == 401
    browser.cookies.clear()
    sign_in("read")
    assert browser.get("/").status_code == 200
    assert browser.get("/", headers={"Authorization": f"Bearer {tokens['read']}"}).status_code == 200


@pytest.mark.parametrize("given", ["//example.com", "/\\example.com", "/\t/example.com", "https://example.com", ""])
def test_signing_in_leads_only_to_these_pages(sign_in, given):
    assert sign_in("read", next=given).headers["location"] == "/"
    assert sign_in("read", next="/runs/a%2Fb?view=spans").headers["location"] == "/runs/a%2Fb?view=spans"


def test_a_form_must_come_from_these_pages(guarded, browser, tokens):
    form = {"token": tokens["admin"]}
    assert httpx.post(f"{guarded.http}/sign-in", data=form, trust_env=False).status_code == 403
    for origin in ("http://example.com", "null"):
        assert browser.post("/sign-in", data=form, headers={"Origin": origin}).status_code == 403
    assert not browser.cookies


def test_a_session_ends_with_its_time_and_with_its_token(monkeypatch):
    access, rotated = (Access(AccessSettings(read_token=each * 16), "127.0.0.1") for each in "ab")
    session = access.session("a" * 16)
    assert access.token_of_session(session) == "a" * 16
    assert rotated.token_of_session(session) is None
    assert access.token_of_session(f"9{session}") is None
    monkeypatch.setattr("spangate.server.access.SESSION_S", -SESSION_S)
    assert access.token_of_session(access.session("a" * 16)) is None


def test_every_page_needs_the_read_token(browser, tokens):
    paths = ("/", "/runs", "/runs/a", "/releases/a", "/canaries/a", "/review", "/sql")
    for headers, refusal in (({}, 401), ({"Authorization": f"Bearer {tokens['send']}"}, 403)):
        assert {browser.get(path, headers=headers).status_code for path in paths} == {refusal}
        assert browser.post("/sql", data={"query": "SELECT 1"}, headers=headers).status_code == refusal


def test_only_an_admin_on_these_pages_can_abort(guarded, browser, sign_in):
    def abort(origin=guarded.http):
        return browser.post("/canaries/kept/abort", data={"reason": "A page"}, headers={"Origin": origin}).status_code

    declare(guarded, "kept", "v8")
    assert abort() == 401
    sign_in("read")
    assert (abort(), "Abort this canary" in browser.get("/canaries/kept").text) == (403, False)
    sign_in("admin")
    assert (abort("http://example.com"), status(guarded, "kept")["decision"]) == (403, "hold")
    assert (abort(), status(guarded, "kept")["reasons"][0]["reason"]) == (303, "A page")
