"""What it costs to build runs from GenAI spans, with every dialect and with only the ones that those spans use."""

import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks import workload
from spangate.core import clock
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import LOGS, Signal
from spangate.trajectory import options
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.dialects import common, genai

_ROUNDS = 9


def run(_: Path, scale: float) -> Iterator[tuple[str, str]]:
    used = [each for each in options.DIALECTS if each in (*vars(common).values(), *vars(genai).values())]
    for runs in (1, round(2_000 * scale)):
        requests = [batch.Request(Signal.SPANS, body) for body in workload.requests(runs, 512)]
        spans = batch.decode(requests, clock.now_us()).rows["spans"]
        for name, dialects in (("every dialect", options.DIALECTS), ("GenAI alone", used)):
            _forget_options()
            seconds = []
            with patch.object(options, "DIALECTS", dialects):
                for _round in range(_ROUNDS):
                    started = time.process_time()
                    build(spans, LOGS.empty_table(), BuildConfig())
                    seconds.append(time.process_time() - started)
            yield f"{len(spans):,} spans, {name}", f"{min(seconds) * 1000:.0f} ms of CPU"
    _forget_options()


def _forget_options() -> None:
    for cached in (options.options, options.possible, options.needed_keys):
        cached.cache_clear()
