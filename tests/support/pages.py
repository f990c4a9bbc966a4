"""Read the web pages, as text or in Chromium, and a store that gives them something of every kind to show."""

import shutil
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from html.parser import HTMLParser

import pytest

from tests.support.pipeline import eventually, ingest, report
from tests.support.spans import SECOND, Trace, merged

MARKUP = """'"></pre></title><img src=x onerror="document.title=1"><script>document.title=2</script>"""
OFFENDER = f"a/b?c#d&e%2F {MARKUP}"
CONTRACT = {
    "contract": "refund",
    "rules": [
        {"id": "known-tools", "severity": "blocker", "allow_tools": ["lookup", "refund"]},
        {"id": "looked-up", "require_before": {"tool": "refund", "earlier": "lookup"}},
    ],
    "outcome": {"require": "goal_state", "claim": {"answer_matches": "issued"}},
    "gates": [
        {"id": "outcome", "metric": "verified_completion", "min": 0.6},
        {"id": "calls", "metric": "tool_calls_p95", "max": 2, "basis": "point"},
    ],
    "canary": {"max_run_time": "1s", "abort_on": [{"metric": "verified_completion", "min": 0.9}]},
}
_EMPTY_TAGS = {"meta", "link", "input", "br", "img"}


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    @property
    def text(self):
        return " ".join("".join(self._pieces()).split())

    def all(self, name):
        """Descendants by `tag`, `.class` or `#id`."""
        found = []
        for child in (each for each in self.children if isinstance(each, Element)):
            classes = (f".{each}" for each in child.attributes.get("class", "").split())
            found += [child] * (name in (child.tag, f"#{child.attributes.get('id')}", *classes)) + child.all(name)
        return found

    def one(self, name):
        (found,) = self.all(name)
        return found

    def links(self):
        return [(each.text, each.attributes["href"]) for each in self.all("a")]

    def _pieces(self):
        for child in self.children:
            yield from child._pieces() if isinstance(child, Element) else [child]


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attrs):
        self.open[-1].children.append(element := Element(tag, dict(attrs)))
        if tag not in _EMPTY_TAGS:
            self.open.append(element)

    def handle_endtag(self, tag):
        if any(each.tag == tag for each in self.open):
            while self.open.pop().tag != tag:
                pass

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parsed(html):
    parser = _Parser()
    parser.feed(html)
    return parser.open[0]


def page(server, address, status=200):
    """Once nothing on it is awaited or out of date."""

    def whole():
        response = server.client.get(address)
        found = parsed(response.text)
        return not (found.all(".spinner") or found.all(".stale")) and (response.status_code, found)

    answered, found = eventually(whole)
    assert answered == status, f"{address}: {found.one('main').text}"
    return found


def verdict(found):
    return found.one(".word").text[2:].lower()


def refund(run_id, release, task=None, tools=("lookup", "refund"), answer="It is issued", labels=None, **options):
    attributes = {"eval.task.id": task} | {f"eval.label.{key}": value for key, value in (labels or {}).items()}
    trace = Trace(run_id, release, attributes, **options)
    for tool in tools:
        trace.tool(tool, {"order": "A-1"}, "done")
    trace.model(answer, hears="Refund my order", tokens=(20, len(tools)))
    return trace


def offender(run_id, release):
    """A live run whose second step breaks the blocker. Returns it and that step's span."""
    trace = Trace(run_id, release, {"eval.task.id": "task-0", f"eval.label.{MARKUP}": MARKUP}, start=time.time_ns())
    trace.tool("lookup", {"order": MARKUP}, MARKUP, at=(0, 1 / SECOND))
    span = trace.tool(MARKUP, {MARKUP: 1}, error=MARKUP, events=[(MARKUP, {MARKUP: MARKUP})], at=(1e-6, 2e-6))
    trace.model(f"It is issued {MARKUP}", hears=MARKUP, at=(3e-6, 4e-6))
    trace.root(at=(0, 1e-5))
    return trace, span


def fill(store):
    """v1 passes with 60 runs. v2 has 14, of every kind. The third release has markup for a name."""
    good = [refund(f"v1-{n}", "v1", f"task-{n % 15}") for n in range(60)]
    kinds = [
        *[{}] * 5,
        {"tools": ["refund"]},
        {"tools": ["lookup", "delete"]},
        {"tools": ["lookup", "lookup", "refund"]},
        *[{"answer": "I could not"}] * 2,
        *[{"answer": None}] * 2,
    ]
    mixed = [
        refund(f"v2-{n}", "v2", f"task-{n % 4 * 5}", labels={"tenant": "ab"[n % 2], "a=b": n % 3}, **kind)
        for n, kind in enumerate(kinds)
    ]
    torn = refund("v2-torn", "v2", "task-0", tools=["refund"], start=1_760_000_000 * SECOND)
    torn.tool("refund", parent=b"missing!")
    shared = [refund("two-releases", release) for release in ("v2", "v0")]
    odd = [refund(name, MARKUP, MARKUP, labels={"tenant": name}) for name in ("..", "line\nbreak")]
    ingest(store, merged(trace.finished() for trace in (*good, *mixed, torn, *shared, *odd)))
    report(store, *({"run_id": trace.run_id, "passed": True} for trace in good))
    report(store, *({"run_id": f"v2-{n}", "passed": n not in (0, 1, 8, 10)} for n in range(12) if n not in (4, 11)))
    report(store, {"run_id": "..", "passed": False, "check": MARKUP, "observed": MARKUP, "source": MARKUP})


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or pytest.skip("chromium is absent")
    offline = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
    offline.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=offline) as browser:
        yield browser
