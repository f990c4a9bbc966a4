"""python -m tests.fuzz TARGET [libFuzzer options], with atheris installed."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["spangate"]):
    from tests.fuzz.seeds import SEEDS
    from tests.fuzz.targets import TARGETS

program, target, *options = sys.argv
corpus = Path(tempfile.mkdtemp(prefix="spangate-fuzz-"))
for number, seed in enumerate(SEEDS[target]):
    (corpus / str(number)).write_bytes(seed)
atheris.Setup([program, str(corpus), "-max_total_time=60", "-timeout=20", *options], TARGETS[target])
atheris.Fuzz()
