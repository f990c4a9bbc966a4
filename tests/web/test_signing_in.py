import httpx
import pytest

from spangate.server import child
from spangate.server.access import SESSION_S, Access, Role
from spangate.server.settings import AccessSettings
from tests.support.canaries import write_contract

TOKENS = {role: f"{role}-{'x' * 16}" for role in ("send", "read", "admin")}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    with pytest.MonkeyPatch.context() as patch:
        for role, token in TOKENS.items():
            patch.setenv(f"SPANGATE_ACCESS_{role.upper()}_TOKEN", token)
        with child.running(folder / "store", "--rules", write_contract(folder / "refund.yaml")) as running:
            yield running


@pytest.fixture
def browser(server):
    with httpx.Client(base_url=server.http, headers={"Origin": server.http}, trust_env=False) as client:
        yield client


def sign_in(browser, role, **fields):
    return browser.post("/sign-in", data={"token": TOKENS.get(role, role), **fields})


def test_the_cookie_opens_the_pages_and_not_the_api(browser):
    assert 'name="token"' in browser.get("/").text
    assert [sign_in(browser, role).status_code for role in ("wrong", "send", "read")] == [401, 401, 303]
    assert TOKENS["read"] not in str(browser.cookies)
    assert [browser.get(path).status_code for path in ("/", "/api/canaries")] == [200, 401]
    browser.post("/sign-out")
    assert browser.get("/").status_code == 401
    assert browser.get("/", headers={"Authorization": f"Bearer {TOKENS['read']}"}).status_code == 200


@pytest.mark.parametrize("given", ["//example.com", "/\\example.com", "/\t/example.com", "https://example.com", ""])
def test_signing_in_leads_only_to_these_pages(browser, given):
    assert sign_in(browser, "read", next=given).headers["location"] == "/"
    assert sign_in(browser, "read", next="/runs/a%2Fb?view=spans").headers["location"] == "/runs/a%2Fb?view=spans"


def test_a_form_must_come_from_these_pages(server, browser):
    form = {"token": TOKENS["admin"]}
    assert server.client.post("/sign-in", data=form).status_code == 403
    for origin in ("http://example.com", "null"):
        assert browser.post("/sign-in", data=form, headers={"Origin": origin}).status_code == 403
    assert not browser.cookies


def test_a_session_ends_with_its_time_and_with_its_token(monkeypatch):
    access, rotated = (Access(AccessSettings(read_token=each * 16), "127.0.0.1") for each in "ab")
    session = access.session(Role.READ)
    assert access.token_of_session(session) == "a" * 16
    assert rotated.token_of_session(session) is None
    assert access.token_of_session(f"9{session}") is None
    monkeypatch.setattr("spangate.server.access.SESSION_S", -SESSION_S)
    assert access.token_of_session(access.session(Role.READ)) is None
