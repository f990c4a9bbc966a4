import os
import pty
import re
import select
import signal
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from spangate.server import child
from spangate.server.web import links
from tests.support import pages
from tests.support.canaries import declare, send, status, write_contract
from tests.support.pages import MARKUP, OFFENDER
from tests.support.pipeline import cli, ingest
from tests.support.spans import Trace, merged

pytestmark = pytest.mark.external
ADDRESSES = [
    links.agent("support-agent", since="all"),
    *("/", "/canaries/broken", "/canaries/open", "/releases/v2?baseline=v1", links.release(MARKUP), "/runs"),
    *(links.run(OFFENDER, view=view) for view in ("steps", "spans", "compare")),
    *("/review", links.to("/review", run=OFFENDER), links.to("/sql", query=f"</textarea>{MARKUP}")),
]


@pytest.fixture(scope="module")
def browser():
    with pages.chromium() as running:
        yield running


@pytest.fixture
def tab(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    return expect


def test_three_clicks_lead_from_an_abort_to_the_offending_span(site, tab, expect):
    tab.goto(site.server.http)
    tab.get_by_role("link", name="broken", exact=True).click()
    expect(tab.locator(".verdict")).to_contain_text("Abort")
    tab.locator(".verdict").get_by_role("link", name="step 2").click()
    step = tab.locator(".divergence")
    expect(step).to_be_in_viewport()
    expect(tab.get_by_role("heading", level=1)).to_contain_text(OFFENDER)
    expect(step.locator(".name")).to_have_text(MARKUP)
    expect(step).to_contain_text("violated known-tools")
    expect(tab.locator("#step-1 pre").last).to_have_text(MARKUP)
    expect(tab.locator("aside").get_by_role("link")).to_have_text(MARKUP)
    step.get_by_role("link", name="The span of step 2").click()
    span = tab.locator("details.divergence[open]")
    expect(span).to_have_id(f"span-{site.offending_span}")
    expect(span.get_by_text("gen_ai.tool.name")).to_be_in_viewport()


def test_a_point_of_an_agents_chart_leads_to_its_runs(site, tab, expect):
    tab.goto(site.server.http)
    tab.locator("#agents").get_by_role("link", name="support-agent").click()
    tab.locator(".trend", has_text="Runs with a tool error").locator(".point").last.click()
    expect(tab.locator("#total")).to_have_text("1 run")


def test_the_demo_offers_its_pages_at_a_terminal(tab, expect):
    ours, theirs = pty.openpty()
    # A background job inherits an ignored SIGINT, and Ctrl-C is what ends the demo.
    command = ["env", "--default-signal=INT", sys.executable, "-m", "spangate", "demo"]
    with (
        subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as demo,
        os.fdopen(ours, "rb", buffering=0) as terminal,
    ):
        os.close(theirs)

        def read_until(pattern):
            text = b""
            while not (found := re.search(pattern, text)):
                assert select.select([terminal], [], [], 180)[0], text
                text += terminal.read(4096)
            return found

        try:
            read_until(rb"Serve the pages now")
            os.write(ours, b"\n")
            tab.goto(read_until(rb"Open (\S+) in a browser")[1].decode())
            tab.get_by_role("link", name=re.compile(r"support-v2.\d+, step")).click()
            expect(tab.locator(".divergence")).to_contain_text("delete_order is not an allowed tool")
        finally:
            demo.send_signal(signal.SIGINT)
            try:
                code = demo.wait(60)
            finally:
                demo.kill()
        assert code == 0


def test_a_run_is_found_by_its_id_and_labelled_from_its_page(site, tab, expect):
    tab.goto(f"{site.server.http}/runs")
    tab.get_by_label("A run id").fill(OFFENDER)
    tab.keyboard.press("Enter")
    tab.get_by_role("link", name="Label this run").click()
    tab.get_by_label("No opinion").check()
    tab.locator("[name=note]").fill("Ask billing.")
    tab.get_by_label("Your name").fill("Ana")
    tab.get_by_role("button", name="Save").click()
    expect(tab.locator(".notice.good")).to_contain_text(OFFENDER[:40])


def test_the_keyboard_alone_gets_there(site, tab, expect):
    def follow(name):
        focused = "(e = document.activeElement) => [e.ariaLabel ?? e.textContent, getComputedStyle(e).outlineStyle]"
        for _ in range(60):
            tab.keyboard.press("Tab")
            text, outline = tab.evaluate(f"({focused})()")
            if text.endswith(name):
                assert outline == "solid"
                with tab.expect_navigation():
                    return tab.keyboard.press("Enter")
        pytest.fail(f"Tab never reached {name}")

    for address in (links.run(OFFENDER), links.run(OFFENDER, view="spans")):
        pages.page(site.server, address)
    tab.goto(site.server.http)
    for name in ("Skip to the content", "broken", ", step 2", "The span of step 2"):
        follow(name)
    expect(tab.locator(f"#span-{site.offending_span}")).to_have_attribute("open", "")
    follow("SQL")
    tab.get_by_label("Query").focus()
    tab.keyboard.type("SELECT 6 * 7")
    tab.keyboard.press("Control+Enter")
    expect(tab.get_by_role("cell")).to_have_text("42")


def test_each_page_is_inert_local_and_fits_a_narrow_screen(site, tab, expect):
    complaints, fetched = [], []
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", complaints.append)
    tab.on("request", lambda request: fetched.append(request.url))
    tab.set_viewport_size({"width": 320, "height": 640})
    for address in ADDRESSES:
        pages.page(site.server, address)
        tab.goto(site.server.http + address)
        found = tab.evaluate("[document.documentElement.scrollWidth, document.images.length, document.scripts.length]")
        assert (found, tab.title().endswith("spangate")) == ([320, 0, 1], True), address
        for text in tab.locator(".badge, .word, .cell").all_text_contents():
            assert re.fullmatch(r"[✓✕?‖] [\w ]+|[✓✕?!F]", text), address
    assert (complaints, [url for url in fetched if not url.startswith(site.server.http)]) == ([], [])


def test_the_policy_stops_a_script_that_is_not_the_pages_own(site, tab):
    tab.goto(f"{site.server.http}/sql")
    with tab.expect_console_message(lambda message: "Content Security Policy" in message.text):
        tab.evaluate(
            """document.body.insertAdjacentHTML("beforeend", '<img src="data:," onerror="document.title=1">')"""
        )
    assert tab.title() == "SQL · spangate"


def test_a_canarys_page_follows_it_and_says_when_it_cannot(tmp_path, tab, expect):
    rules = write_contract(tmp_path / "refund.yaml")
    with child.running(tmp_path / "store", "--rules", rules, own_settings=True) as server:
        declare(server, "live", "v2")
        tab.goto(f"{server.http}/canaries/live")
        expect(tab.locator(".word")).to_contain_text("Hold")
        tab.get_by_label("Why").fill("Half a thought")
        send(server, "v2", 5)
        expect(tab.locator("#exposure")).to_contain_text("5, of which 5 are counted")
        expect(tab.get_by_role("img", name="It has stayed under the abort line")).to_be_visible()
        expect(tab.get_by_label("Why")).to_have_value("Half a thought")
        send(server, "v2", 30, passed=False)
        expect(tab.locator(".word")).to_contain_text("Abort")
        expect(tab.get_by_role("img", name="It reached the abort line").first).to_be_visible()
        declare(server, "later", "v3")
        tab.goto(f"{server.http}/canaries/later")
    expect(tab.get_by_role("alert")).to_contain_text("Not current")


def test_an_admin_aborts_by_hand_and_a_form_elsewhere_cannot(guarded, tokens, tab, expect, tmp_path):
    declare(guarded, "by-hand", "v9")
    address = f"{guarded.http}/canaries/by-hand"
    tab.goto(address)
    tab.get_by_label("Token").fill(tokens["read"])
    tab.keyboard.press("Enter")
    tab.get_by_role("link", name="Sign in with the admin token").click()
    tab.get_by_label("Token").fill(tokens["admin"])
    tab.keyboard.press("Enter")
    expect(tab.locator(".word")).to_contain_text("Hold")

    # Another port of the same host, to which the cookie's SameSite is no obstacle.
    (tmp_path / "index.html").write_text(f'<form method="post" action="{address}/abort"><button>Go</button></form>')
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as elsewhere:
        threading.Thread(target=elsewhere.handle_request, daemon=True).start()
        tab.goto(f"http://127.0.0.1:{elsewhere.server_port}/")
    tab.get_by_role("button").click()
    expect(tab.get_by_role("heading")).to_have_text("Not allowed")
    assert status(guarded, "by-hand")["decision"] == "hold"

    tab.goto(address)
    tab.get_by_label("Why").fill(MARKUP)
    tab.get_by_role("button", name="Abort this canary").click()
    expect(tab.locator("#trail")).to_contain_text(MARKUP)
    assert status(guarded, "by-hand")["decision"] == "abort"


def test_a_reason_being_typed_outlasts_the_cookie_and_another_persons_close(guarded, tokens, tab, expect):
    def sign_in():
        tab.get_by_label("Token").fill(tokens["admin"])
        tab.keyboard.press("Enter")

    declare(guarded, "typed", "v10")
    tab.goto(f"{guarded.http}/canaries/typed")
    sign_in()
    tab.get_by_label("Why").fill("Half a thought")
    guarded.client.post("/api/canaries/typed/close").raise_for_status()
    expect(tab.locator(".verdict")).to_contain_text("Closed")
    tab.context.clear_cookies()
    expect(tab.get_by_role("alert")).to_contain_text("Not current")
    tab.get_by_role("button", name="Abort this canary").click()
    expect(tab.locator(".written")).to_have_text("Half a thought")
    sign_in()
    expect(tab.get_by_role("main")).to_contain_text("is already closed")
    expect(tab.locator(".written")).to_have_text("Half a thought")


def test_back_from_a_run_returns_to_the_result_of_a_query(site, tab, expect):
    tab.goto(f"{site.server.http}/sql")
    tab.get_by_label("Query").fill("SELECT run_id FROM runs WHERE run_id = 'v2-5'")
    tab.get_by_role("button", name="Run", exact=True).click()
    tab.get_by_role("link", name="v2-5").click()
    expect(tab.get_by_role("heading", level=1)).to_contain_text("v2-5")
    tab.go_back()
    expect(tab.get_by_role("cell")).to_have_text("v2-5")


def test_a_long_model_name_leaves_the_comparison_in_view(site, store, tab, tmp_path):
    runs = [Trace(name, name, {"eval.task.id": "task"}) for name in ("v1", "v2")]
    for each in runs:
        each.model("It is issued", more={"gen_ai.request.model": f"inference-profile/{each.run_id * 40}"})
    ingest(store, merged(each.finished() for each in runs))
    options = ("--rules", site.rules, "--store", store.path, "--release", "v2", "--baseline", "v1")
    cli("gate", *options, "-o", "gate.html", expect=3)
    tab.goto((tmp_path / "gate.html").as_uri())
    table = tab.get_by_role("region", name="The release beside its baseline")
    assert "v1" * 40 in table.inner_text()
    for width in (1280, 320):
        tab.set_viewport_size({"width": width, "height": 800})
        assert table.evaluate("each => each.scrollWidth - each.clientWidth") == 0
        assert tab.evaluate("document.documentElement.scrollWidth") == width


def test_the_gates_file_opens_without_a_server(site, store, tab, expect, tmp_path):
    pages.fill(store)
    cli("gate", "--rules", site.rules, "--store", store.path, "--release", "v2", "-o", "gate.html", expect=1)
    events = []
    tab.on("request", lambda request: events.append(request.url))
    tab.on("console", lambda message: events.append(message.text))
    tab.goto(address := (tmp_path / "gate.html").as_uri())
    expect(tab.locator(".word")).to_contain_text("Fail")
    expect(tab.locator(".word")).to_have_css("font-weight", "700")
    expect(tab.get_by_role("img", name="min 60%")).to_be_visible()
    assert events == [address]
