import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import httpx
import pytest

from spangate.app import operations
from spangate.core import duck
from spangate.errors import UnavailableError
from spangate.server import child
from spangate.store import receivers, views
from spangate.store.writer import MAX_UNCOMMITTED_BYTES
from tests.support import canaries
from tests.support.pipeline import cli, cli_json, contract, eventually, gate, ingest, post, query, score
from tests.support.spans import Trace, merged

pytestmark = pytest.mark.external

FIRST = {"id": "first", "severity": "blocker", "require_before": {"tool": "refund", "earlier": "lookup"}}
FINDINGS = "SELECT run_id, rule_id, verdict, step, span_id, reason FROM findings ORDER BY ALL"


@pytest.fixture
def start(url):
    with ExitStack() as stack:
        yield lambda *options: stack.enter_context(child.running(url, *options, log=subprocess.DEVNULL))


def as_receiver(log_dir):
    return "--role", "receiver", "--log-dir", log_dir


def together(*starts):
    with ThreadPoolExecutor(len(starts)) as pool:
        return list(pool.map(lambda each: each(), starts))


def kill(server):
    server.process.send_signal(signal.SIGKILL)
    server.process.wait()


def test_findings_equal_one_machines_when_runs_are_spread_and_a_receiver_is_killed(url, start, store, tmp_path):
    rules = canaries.write_contract(
        tmp_path / "refund.yaml", rules=[FIRST, {"id": "once", "at_most_once": {"tool": "refund"}}]
    )
    # Two gates, as during a rolling update.
    one, other, _, _ = together(
        *(partial(start, *as_receiver(name)) for name in "ab"),
        *[partial(start, "--role", "gate", "--rules", rules)] * 2,
    )
    traces = [Trace(f"run-{n}") for n in range(120)]
    for n, trace in enumerate(traces):
        for tool in ["lookup" if n % 3 else "greet", "refund", "refund" if n % 5 == 0 else "thank"]:
            trace.tool(tool, {"order": n})
        trace.root()
    for first in range(0, len(traces), 10):
        halves = [merged(t.request(t.spans[half::2]) for t in traces[first : first + 10]) for half in (0, 1)]
        post(one, halves[0]).raise_for_status()
        post(other, halves[1]).raise_for_status()
        if first == 50:
            kill(other)
            # As an exporter does when it missed the answer.
            post(one, merged(t.request(t.spans[1::2]) for t in traces[:10])).raise_for_status()
            other = start(*as_receiver("b"))

    ingest(store, merged(trace.request() for trace in traces))
    score(store, contract(contract="refund", rules=[FIRST, {"id": "once", "at_most_once": {"tool": "refund"}}]))
    expected, shared = query(store, FINDINGS), operations.open_store(url, writes=True)
    assert len(expected) == 40 + 24
    eventually(lambda: query(shared, FINDINGS) == expected, 120)
    counts = "SELECT (SELECT count(*) FROM spans), (SELECT count(*) FROM runs), (SELECT count(*) FROM steps)"
    assert query(shared, counts) == [(480, 120, 360)]


def test_nothing_is_decided_on_what_a_dead_receiver_may_hold(url, link, start, tmp_path, monkeypatch):
    policy = {"max_run_time": "1s", "settle": "1s", "exposure": {"min_runs": 1}, "health": {"max_scorer_lag": "1h"}}
    rules = tmp_path / "refund.yaml"
    canaries.write_contract(rules, rules=[FIRST, *canaries.CONTRACT["rules"]], canary=policy)
    shared = operations.open_store(url, writes=True)
    doomed = start(*as_receiver("doomed"))
    (name,) = (each.name for each in receivers.listed(shared))
    monkeypatch.delenv("SPANGATE_S3_ENDPOINT")
    shared = operations.open_store(url, writes=True)
    alive, judge = together(partial(start, *as_receiver("alive")), partial(start, "--role", "gate", "--rules", rules))
    for release in ("careful", "harmful", "plainly-harmful"):
        canaries.declare(judge, release, release)

    link.cut()
    careful = Trace("careful", "careful", start=time.time_ns())
    lookup, refund = careful.tool("lookup", at=(0, 0.001)), careful.tool("refund", at=(0.002, 0.003))
    post(doomed, careful.request([lookup])).raise_for_status()
    canaries.send(doomed, "harmful", 1, tool="delete")
    kill(doomed)
    post(alive, careful.request([refund, careful.root()])).raise_for_status()
    canaries.tell(judge, [careful], True)
    canaries.send(alive, "harmful", 5)
    # What the gate can see still counts, and by then it has seen all the rest, which is older.
    time.sleep(3)
    canaries.send(alive, "plainly-harmful", 1, tool="delete")
    canaries.reaches(judge, "plainly-harmful", "abort")
    assert [canaries.status(judge, each)["decision"] for each in ("careful", "harmful")] == ["hold", "hold"]
    monkeypatch.setattr(receivers, "_PATIENCE_S", 0)
    with pytest.raises(UnavailableError, match=name):
        gate(shared, contract(rules=canaries.CONTRACT["rules"]), "harmful")
    assert post(judge, careful.request()).status_code == 403
    assert alive.client.get("/api/canaries").status_code == 404

    back = start(*as_receiver("doomed"))
    canaries.reaches(judge, "harmful", "abort")
    canaries.reaches(judge, "careful", "promote")
    assert query(shared, "SELECT canary FROM canary_events WHERE event = 'promote'") == [("careful",)]

    kill(back)
    cli("receivers", "retire", name, "--store", url)
    assert len(cli_json("receivers", "list", "--store", url)) == 1
    canaries.declare(judge, "later", "later")
    canaries.send(alive, "later", 1)
    canaries.reaches(judge, "later", "promote")
    alive.process.terminate()
    alive.process.wait()
    assert receivers.listed(shared) == []


def test_an_outage_under_load_loses_and_doubles_nothing(url, link, start, tmp_path):
    server, acknowledged = start("--log-dir", "log", "--rules", canaries.write_contract(tmp_path / "c.yaml")), set()
    for name in ("over", "open"):
        canaries.declare(server, name, name)
    server.client.post("/api/canaries/over/abort", json={"reason": "by hand"}).raise_for_status()

    def send(padding):
        trace = Trace()
        trace.span("work", {"padding": "a few words " * (padding // 12)})
        status = post(server, trace.finished()).status_code
        assert status in (200, 503)
        if status == 200:
            acknowledged.update(span.span_id.hex() for span in trace.spans)
        return status

    def metric(name):
        lines = server.client.get("/metrics").raise_for_status().text.splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"spangate_{name} "))

    def load(until):
        while not until():
            send(100)
            time.sleep(0.01)

    def ready():
        return server.client.get("/readyz").status_code == httpx.codes.OK

    with ThreadPoolExecutor(2) as pool:
        outage_over = []
        senders = [pool.submit(load, lambda: outage_over) for _ in range(2)]
        try:
            eventually(lambda: len(acknowledged) > 200)
            link.cut()
            eventually(lambda: not ready())
            eventually(lambda: send(4 << 20) == 503, 120)
            assert metric("uncommitted_bytes") < MAX_UNCOMMITTED_BYTES + (5 << 20)
            assert canaries.status(server, "over")["decision"] == "abort"
            assert server.client.get("/api/canaries/open").status_code == 503
            link.restore()
            eventually(lambda: ready() and send(100) == 200, 120)
        finally:
            outage_over.append(True)
        for sender in senders:
            sender.result()
    eventually(lambda: server.client.get("/readyz").json()["status"] == "ok", 120)
    shared, db = operations.open_store(url, writes=True), duck.connect()
    assert operations.refresh(shared) == []
    views.attach(db, shared)
    assert sorted(span for (span,) in db.sql("SELECT span_id FROM spans").fetchall()) == sorted(acknowledged)
    assert db.sql("SELECT count(*) FROM runs").fetchall() == [(len(acknowledged) // 2,)]
