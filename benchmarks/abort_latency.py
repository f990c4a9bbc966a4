"""From an acknowledged forbidden call to a visible abort, while a server takes 5,000 spans a second."""

import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import grpc
import numpy as np

from benchmarks import workload
from benchmarks.ingest import EXPORT
from spangate.server import child

SPANS_A_SECOND, SPANS_A_REQUEST = 5000, 500
_BETWEEN_TRIALS_S, _LONGEST_WAIT_S = 0.73, 30


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    """The load is all of one canary that stays open. Each trial is a canary of its own, on the same server."""
    trials = int(100 * scale)
    (rules := folder / "bench.yaml").write_text(
        workload.CONTRACT + "canary: {abort_on: [{metric: rules.first, max: 0.05}]}"
    )
    load = list(workload.requests(int(trials * 1.5 + 5) * SPANS_A_SECOND // workload.SPANS_PER_RUN, SPANS_A_REQUEST))
    done, sent = threading.Event(), []
    with (
        child.running(folder / "store", "--rules", rules, log=subprocess.DEVNULL) as server,
        grpc.insecure_channel(server.grpc) as channel,
    ):

        def declare(release: str) -> str:
            body = {
                "contract": "bench",
                "release": release,
                "since": "2020-01-01T00:00:00Z" if release == "v1" else None,
            }
            server.client.put(f"/api/canaries/{release}", json=body).raise_for_status()
            return f"/api/canaries/{release}"

        def send_load() -> None:
            for number, request in enumerate(load):
                if done.wait(max(0, started + number * SPANS_A_REQUEST / SPANS_A_SECOND - time.monotonic())):
                    return
                channel.unary_unary(EXPORT)(request)
                sent.append(time.monotonic())

        declare("v1")
        started, sender, latencies = time.monotonic(), threading.Thread(target=send_load), []
        sender.start()
        try:
            time.sleep(3)
            while len(latencies) < trials and sender.is_alive():
                url = declare(release := f"bad-{len(latencies)}")
                time.sleep(_BETWEEN_TRIALS_S)
                spans = list(workload.run_spans(10**9 + len(latencies), time.time_ns(), last_tool="delete_order"))
                channel.unary_unary(EXPORT)(workload.request_of(spans, release))
                acknowledged = time.monotonic()
                while server.client.get(url).json()["decision"] != "abort":
                    assert time.monotonic() < acknowledged + _LONGEST_WAIT_S
                    time.sleep(0.02)
                latencies.append(time.monotonic() - acknowledged)
        finally:
            done.set()
            sender.join()
    p50, p99 = np.percentile(latencies, [50, 99], method="inverted_cdf")
    rate = len(sent) * SPANS_A_REQUEST / (sent[-1] - started)
    yield (
        f"{len(latencies)} aborts at {rate:,.0f} spans/s",
        f"p50 {p50:.2f} s, p99 {p99:.2f} s, most {max(latencies):.2f} s",
    )
