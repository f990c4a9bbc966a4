"""From an acknowledged violation to a visible abort: under a flood, and at 60% of the load that the flood showed."""

import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np

from benchmarks import copies, workload
from benchmarks.ingest import over_http, rows, wait_until_queryable
from spangate.server import child
from spangate.store.store import Store

SPANS_A_REQUEST, LOAD = 500, 0.6
CONTRACT = (
    workload.CONTRACT.replace("{id: once,", "{id: once, severity: blocker,").replace(
        "{id: calls, budget: {tool_calls: 6}}", "{id: calls, severity: blocker, budget: {tool_calls: 4}}"
    )
    + "canary: {abort_on: [{metric: rules.first, max: 0.05}]}"
)
# Each blocker's id, and the last tool of a run that breaks it.
VIOLATIONS = {
    "a forbidden call": ("tools", "delete_order"),
    "a second refund": ("once", "issue_refund"),
    "a budget": ("calls", "notify"),
}
_WARM_UP_S, _BETWEEN_TRIALS_S, _LONGEST_WAIT_S = 5, 0.73, 60


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    """The load is all of one canary that stays open. Each trial is a canary of its own, on the same server."""
    (rules := folder / "bench.yaml").write_text(CONTRACT)
    pace = None
    for case, trials in (("under a flood", int(60 * scale)), (f"at {LOAD:.0%} load", int(150 * scale))):
        store, kinds = Store(folder / str(pace)), list(islice(cycle(VIOLATIONS), max(trials, len(VIOLATIONS))))
        with child.running(store.path, "--rules", rules, log=subprocess.DEVNULL) as server:
            _declare(server, "v1", since="2020-01-01T00:00:00Z")
            started = time.monotonic()
            with _load(server, pace):
                time.sleep(_WARM_UP_S)
                latencies = np.array([_trial(server, number, kind) for number, kind in enumerate(kinds)])
            wait_until_queryable(store, scored=True)
            rate = rows(store, "spans") / (time.monotonic() - started)
        yield f"{len(kinds)} aborts {case}, {rate:,.0f} spans/s scored", _described(latencies)
        yield from ((f"  {kind}", _described(latencies[np.array(kinds) == kind])) for kind in VIOLATIONS)
        pace = LOAD * rate


@contextmanager
def _load(server: child.Child, spans_a_second: float | None) -> Iterator[None]:
    """Without a pace, two senders send as fast as they are answered."""
    (request,) = workload.requests(SPANS_A_REQUEST // workload.SPANS_PER_RUN, SPANS_A_REQUEST)
    templates = [copies.template(workload.ExportTraceServiceRequest.FromString(request))]
    done, started, numbers = threading.Event(), time.monotonic(), count()

    def send() -> None:
        for number in numbers:
            due = started + number * SPANS_A_REQUEST / spans_a_second if spans_a_second else 0
            if done.wait(max(0, due - time.monotonic())):
                return
            over_http(server, copies.copy(templates, number), 1)

    senders = [threading.Thread(target=send) for _ in range(2)]
    for sender in senders:
        sender.start()
    try:
        yield
    finally:
        done.set()
        for sender in senders:
            sender.join()


def _trial(server: child.Child, number: int, kind: str) -> float:
    (rule, last_tool), url = VIOLATIONS[kind], _declare(server, release := f"bad-{number}")
    time.sleep(_BETWEEN_TRIALS_S)
    spans = list(workload.run_spans(10**9 + 100 * number, time.time_ns(), last_tool))
    if rule == "calls":
        spans.append(extra := workload.Span.FromString(spans[-3].SerializeToString()))
        extra.span_id = b"one more"
        extra.attributes[2].value.string_value = "call_4"
    over_http(server, [workload.request_of(spans, release)], 1)
    acknowledged = time.monotonic()
    while (found := server.client.get(url).json())["decision"] != "abort":
        assert time.monotonic() < acknowledged + _LONGEST_WAIT_S
        time.sleep(0.02)
    assert found["reasons"][0]["id"] == rule
    return time.monotonic() - acknowledged


def _declare(server: child.Child, release: str, since: str | None = None) -> str:
    body = {"contract": "bench", "release": release, "since": since}
    return server.client.put(f"/api/canaries/{release}", json=body).raise_for_status().url.path


def _described(latencies: np.ndarray) -> str:
    p50, p99 = np.percentile(latencies, [50, 99], method="inverted_cdf")
    return f"p50 {p50:.2f} s, p99 {p99:.2f} s, most {latencies.max():.2f} s"
