import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    abort_latency,
    accidents,
    canaries,
    discovery,
    gates,
    growth,
    ingest,
    judged_gates,
    long_run,
    million,
    reading,
    redaction,
    scoring,
    start_up,
)
from benchmarks.faults import flips, harness, mixed_ages

BENCHMARKS = {
    "conversations": ingest.run_conversations,
    "start-up": start_up.run,
    "ingest": ingest.run,
    "captures": ingest.run_captures,
    "reading": reading.run,
    "redaction": redaction.run,
    "scoring": scoring.run,
    "growth": growth.run,
    "long-run": long_run.run,
    "million": million.run,
    "discover": discovery.run,
    "faults": harness.run,
    "flips": flips.run,
    "mixed-ages": mixed_ages.run,
    "gates": gates.run,
    "judged-gates": judged_gates.run,
    "canaries": canaries.run,
    "accidents": accidents.run,
    "abort-latency": abort_latency.run,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; all by default")
parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of every workload")
options = parser.parse_args()
for name in options.names or BENCHMARKS:
    with tempfile.TemporaryDirectory() as folder:
        print(f"\n{name}")
        for case, figures in BENCHMARKS[name](Path(folder), options.scale):
            print(f"  {case:<48} {figures}", flush=True)
