"""A run can be read whole, alone, beside another or in its conversation."""

import json
import random
from types import SimpleNamespace

import pytest

from spangate.app import operations
from spangate.core import clock
from spangate.scoring import run_report
from spangate.server import child
from spangate.server.web import (
    comparison,
    content,
    conversation,
    links,
    rendering,
    reports,
    run,
    run_index,
    run_state,
    timeline,
)
from spangate.server.web.background_cache import Cached
from spangate.server.web.run_index import RunIndex
from spangate.store.store import Store
from spangate.trajectory import system_prompts
from tests.support import pages
from tests.support.pages import MARKUP, page
from tests.support.pipeline import eventually, ingest, ingest_file, query, report
from tests.support.spans import SECOND, START, Trace, merged

LONG = "one line\n" * 3336 + "the end"
RULES = [
    {"id": "calls", "budget": {"tool_calls": 2}},
    {"id": "never", "severity": "blocker", "forbid_tools": ["delete"]},
]


def instructed(text):
    return {"gen_ai.system_instructions": json.dumps([{"type": "text", "content": text}])}


def traces():
    long = Trace("long", attributes={"eval.label.tenant": "acme"})
    for prompt in ("Be brief.", "Be brief.", "Be kind."):
        long.model("Fine", tokens=(1200, 34), more=instructed(prompt))
    outer = long.tool("read", {"city": "東京"}, LONG)
    long.span("GET /file", parent=outer, at=(3.25, 3.5))
    long.tool("read", result="x" * 100_000 + "past the limit")
    long.tool("read")
    long.tool("delete")
    yield long
    for name, bags in (("bad", 3), ("good", 1)):
        trace = Trace(name, attributes={"eval.task.id": "book", "eval.trial": bags})
        trace.tool("think", {"thought": f"I am {name}"}, "")
        trace.tool("book", {"user": "ana", "total_baggages": bags}, "booked")
        yield trace
    for n, name in enumerate(("turn-c", "turn-b", "turn-a")):
        trace = Trace(name, attributes={"gen_ai.conversation.id": MARKUP}, start=START + n * 60 * SECOND)
        trace.model(hears=f"Question {n}")
        trace.tool("delete" if n == 1 else "read", {"n": n}, "ok")
        trace.model(f"Answer {n}")
        yield trace


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run_pages")
    store, rules = Store(folder / "store"), folder / "rules.yaml"
    rules.write_text(json.dumps({"contract": "c", "rules": RULES, "outcome": {"require": "goal_state"}}))
    ingest(store, merged(trace.finished() for trace in traces()))
    report(store, *({"run_id": name, "passed": name != "bad"} for name in ("bad", "good", "turn-a")))
    with child.running(store.path, "--rules", rules) as running:
        eventually(lambda: len(query(store, "FROM scores")) == 6)
        yield running


def test_the_steps_have_the_system_prompt_where_it_changes_and_each_calls_tokens(server):
    found = page(server, "/runs/long%20")
    prompts = [[each.text for each in found.one(f"#step-{n}").all(".system")] for n in (1, 2, 3)]
    assert prompts == [["SystemBe brief."], [], ["System, changedBe kind."]]
    assert found.one("#step-2").one(".tokens").text.startswith("1,200 tokens in, 34 out")
    trace_id = page(server, "/runs/long?view=spans").one(".spans").all("dd")[0].text
    assert (trace_id in found.one("aside").text, "acme" in found.one("aside").text) == (True, True)


def test_the_banner_names_every_broken_rule_and_leads_with_the_gravest(server):
    banner = page(server, "/runs/long").one(".verdict")
    assert "delete" in banner.one(".lead").text
    rules = [each.text.split(":")[0] for each in banner.all("li")]
    assert rules == ["Rule never (blocker), at step 7.", "Rule calls (error), at step 6, the first divergence"]


def test_a_text_is_as_long_as_its_fold_says_or_leads_to_the_rest(server):
    found = page(server, "/runs/long")
    assert '{"city": "東京"}' in found.one("#step-4").text
    fold, cut = (found.one(f"#step-{n}").one("details") for n in (4, 5))
    assert (fold.one(".more").text, fold.one("pre").children) == ("30,031 characters", [LONG])
    assert cut.one(".more").text == "the first 100,000 of 100,014 characters"
    assert page(server, cut.links()[0][1]).one("#step-5").one("pre").text.endswith("past the limit")
    sought = page(server, "/runs/long?q=THE+end").one("#step-4").one("details")
    assert ("open" in sought.attributes, sought.one("mark").text) == (True, "the end")


def test_raw_spans_are_a_tree_with_durations(server):
    rows = [each for each in page(server, "/runs/long?view=spans").one(".spans").all("summary") if each.all(".what")]
    found = [(len(row.all(".indent")), row.one("strong").text, row.one(".timing").text) for row in rows]
    assert [found[0], *found[4:6]] == [
        (0, "invoke_agent", "7 s"),
        (1, "execute_tool read", "1 s"),
        (2, "GET /file", "250 ms"),
    ]


def test_spans_that_are_each_others_parents_are_still_shown():
    pairs = (("a", "b"), ("b", "a"), ("c", "lost"), ("d", "d"))
    spans = [
        {"trace_id": "t", "span_id": own, "parent_span_id": above, "start_unix_nano": None} for own, above in pairs
    ]
    assert [(each["span_id"], each["depth"]) for each in timeline.as_tree(spans)] == [
        ("c", 0),
        ("a", 0),
        ("b", 1),
        ("d", 0),
    ]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (json.dumps({"a": "東京 😀"}), '{"a": "東京 😀"}'),
        (json.dumps([json.dumps(["東"])]), r'["[\"東\"]"]'),
        (r'{"cut": "\u6771', '{"cut": "東'),
        *((same, same) for same in (r'{"code": "\\u6771"}', r'["\u200b\u0000\ud800"]', r"write \u6771", r'["\u67"]')),
    ],
)
def test_escapes_are_shown_as_letters_only_where_json_means_them(text, shown):
    assert content.unescaped(text) == shown


def test_a_conversation_is_on_one_page_in_order(server):
    address = next(href for _, href in page(server, "/runs/turn-b").links() if href.startswith("/conversations/"))
    found = page(server, address)
    said = [each.one("pre").text for each in found.all(".speech")]
    assert said == [f"{kind} {n}" for n in range(3) for kind in ("Question", "Answer")]
    assert [each.one("h2").one(".badge").text[2:] for each in found.all(".turn")] == [
        "unknown",
        "broke a rule",
        "passed",
    ]
    assert ("violated never" in found.one("#run-2").text, found.all("img")) == (True, [])
    assert page(server, dict(found.links())["3 runs"]).one("#total").text == "3 runs"
    assert page(server, "/runs?label=trial=3").one("tbody").links()[0][0] == "bad"
    page(server, links.conversation("absent"), 404)


def test_the_pages_of_a_vast_conversation_hold_each_step_once():
    turns = [{"steps": list(range(size))} for size in (1500, 0, 3000, 1499, 1)]
    found = conversation._in_pages(turns)
    assert [[len(turn["steps"]) for turn in each] for each in found] == [[1500, 0, 499], [2000], [501, 1499], [1]]
    assert sum(turn["ends"] for each in found for turn in each) == len(turns)


def test_the_comparison_names_the_field_and_lets_one_choose_the_other_run(server):
    found = page(server, "/runs/bad?view=compare")
    assert [each.text for each in found.one(".differs").all(".fields")] == ["total_baggages 3", "total_baggages 1"]
    assert found.one(".others").links()[0][0] == "good: passed"
    assert "turn-a" in page(server, "/runs/?id=long&view=compare&other=+turn-a").one("thead").text
    assert "no run 'absent'" in page(server, "/runs/bad?view=compare&other=absent", 404).one("#other-problem").text


def test_a_comparison_on_a_list_that_the_store_has_overtaken_says_so_and_renews_itself(store, monkeypatch):
    ingest(store, Trace("only", attributes={"eval.task.id": "t"}).finished())
    operations.refresh(store)
    index, described = RunIndex(store), run_report.describe(store, "only")
    for is_current, said in ((True, "is known to have passed"), (False, "may have changed since")):
        monkeypatch.setattr(run_index, "get", lambda _, now=is_current: Cached(index, clock.now(), now))
        values = run._comparison_view(None, described, None)
        text = rendering.render("run_compare.html", run=described["run"], visit=SimpleNamespace(address=""), **values)
        assert (said in text, values["waiting"]) == (True, not is_current)


def test_a_run_that_an_abort_cites_for_a_budget_says_so():
    reason = SimpleNamespace(id="cost", decision="abort", reason="too dear", example_runs=["a", "b"], span_id=None)
    canaries = [SimpleNamespace(name="v2", reasons=[reason])]
    blank = {"findings": [], "scores": [], "outcomes": [], "first_divergence": None}
    cited = [run_state.of(blank | {"run": {"run_id": n, "last_received_at": None}}, canaries)["aborts"] for n in "bc"]
    assert cited == [[{"canary": "v2", "reason": "too dear"}], []]


def test_content_that_came_as_log_records_is_shown_once_under_its_span(store, recorded):
    for name in ("otlp", "logs.otlp", "logs.otlp"):
        ingest_file(store, recorded / f"captures/openai_v2_logs.{name}.jsonl")
    ((run_id, distinct),) = query(store, "SELECT run_id, (SELECT count(*) FROM logs) FROM runs")
    described = run_report.describe(store, run_id)
    spans = timeline.placed(timeline.as_tree(reports._read_spans(store, tuple(described["run"]["trace_ids"]))))
    assert [each["depth"] for each in spans if each["kind"] == "log record"] == [2] * distinct
    values = {"items": spans, "waiting": False, "wanted": None, "page": 1, "pages": 1}
    assert "You are a support agent" in rendering.render("run_spans.html", **described, **values)
    assert reports._read_prompts(store, described)[1].startswith("You are a support agent")


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.system_instructions": "Be brief."},
        {
            "gen_ai.input.messages": json.dumps(
                [{"role": "system", "parts": [{"type": "text", "content": "Be brief."}]}]
            )
        },
        *(
            {"openinference.span.kind": "LLM", "input.value": json.dumps(request)}
            for request in ({"system": [{"text": "Be brief."}]}, {"config": {"system_instruction": "Be brief."}})
        ),
    ],
)
def test_the_system_prompt_is_read_wherever_a_tracer_puts_it(store, attributes):
    trace = Trace("r")
    trace.model("Fine", more=attributes)
    trace.model("Fine", hears="Hello")
    ingest(store, trace.request())
    spans = store.lookup("spans", "trace_id").rows([trace.trace_id.hex()]).sort_by("start_time")
    assert system_prompts.read(spans, store["logs"].schema.empty_table()) == ["Be brief.", None]


def call(name, arguments="{}", result="ok", status="ok"):
    blank = dict.fromkeys(("error_type", "error_message", "decision"))
    return blank | {"kind": "tool", "name": name, "arguments": arguments, "result": result, "status": status}


def compared(own, theirs):
    return [
        (*pair["differences"], *(f["path"] for f in pair["fields"]))
        for pair in comparison.aligned(own, theirs)["pairs"]
    ]


@pytest.mark.parametrize(
    ("own", "theirs", "found"),
    [
        (call("a", '{"b":2,"a":1.0, "c":"\\u6771"}'), call("a", '{"a": 1, "b": 2, "c": "東"}'), ()),
        (call("a", '{"a":true}'), call("a", '{"a":1}'), ("other arguments", "a")),
        (call("a", '{"a":null}'), call("a", "{}"), ("other arguments", "a")),
        (call("a", '{"a":[{"b":1},{"b":2}]}'), call("a", '{"a":[{"b":1},{"b":"2"}]}'), ("other arguments", "a[1].b")),
        (call("a", result='{"seats":0}'), call("a", result='{"seats":4}'), ("another result", "seats")),
        (call("a", "[" * 5000), call("a", "1e9999999999999999999999"), ("other arguments",)),
        (call("a", status="error"), call("a"), ("another status",)),
    ],
)
def test_calls_differ_in_what_they_mean(own, theirs, found):
    assert compared([own], [theirs]) == [found]


def test_a_success_is_paired_with_the_later_success_and_not_the_attempt():
    failed, looks = call("book", '{"n":1}', status="error"), [call("look"), call("see")]
    found = compared([failed, *looks, call("book", '{"n":2}')], [call("book", '{"n":1}'), *looks])
    assert found == [("only in this run",), (), (), ("other arguments", "in another order", "n")]


def test_only_a_call_that_takes_a_note_is_harmless():
    calls = [call(name, '{"text": "a few words"}', "") for name in ("think", "send_message")] + [call("get_user")]
    assert [pair["matters"] for pair in comparison.aligned(calls, [])["pairs"]] == [False, True, True]


def test_each_action_is_in_one_pair_and_a_run_equals_itself():
    chance = random.Random(3)
    for _ in range(100):
        own, theirs = (
            [
                call(chance.choice("abc"), str(chance.randrange(3)), status=chance.choice(["ok", "error"]))
                | {"step": n}
                for n in range(chance.randrange(8))
            ]
            for _ in range(2)
        )
        pairs = comparison.aligned(own, theirs)["pairs"]
        assert [pair["own"] for pair in pairs if pair["own"]] == own
        assert sorted(pair["theirs"]["step"] for pair in pairs if pair["theirs"]) == list(range(len(theirs)))
        assert compared(own, own) == [()] * len(own)


@pytest.mark.external
def test_a_search_leads_to_its_step_and_everything_unfolds_on_a_phone(server):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    with pages.chromium() as browser:
        tab = browser.new_page(viewport={"width": 375, "height": 700})
        tab.goto(f"{server.http}/runs")
        tab.get_by_label("Text").fill("東京")
        tab.keyboard.press("Enter")
        expect(tab.locator("#total")).to_have_text("1 run")
        # On a large store, the first answer is a page that waits.
        waiting = rendering.render("waiting.html", what="Run", refresh_s=0.1, visit=SimpleNamespace(caller=None))
        tab.route("**/runs/long?*", lambda route: route.fulfill(body=waiting, content_type="text/html"), times=1)
        tab.get_by_role("link", name="long").click()
        expect(tab.locator("#step-4 mark")).to_be_in_viewport()
        assert tab.locator("#step-4 .start").inner_text().startswith("one line\none line")
        tab.get_by_role("button", name="Expand all").click()
        expect(tab.locator("details:not([open])")).to_have_count(0)
        for address in (links.conversation(MARKUP), "/runs/long?view=spans", "/runs/bad?view=compare"):
            tab.goto(server.http + address)
            expect(tab.locator(".spinner")).to_have_count(0)
            assert tab.evaluate("document.documentElement.scrollWidth") <= 375
        tab.get_by_label("Compare with").fill("turn-a")
        tab.keyboard.press("Enter")
        expect(tab.locator(".pairs thead")).to_contain_text("turn-a")
