"""Add what this commit offers to the snapshots: `python -m tests.released`, at a release."""

import os
from contextlib import chdir
from tempfile import TemporaryDirectory

from tests.released import surface
from tests.released.sections import SECTIONS

for name in [name for name in os.environ if name.startswith(("SPANGATE_", "OTEL_"))]:
    del os.environ[name]
for section, take in SECTIONS.items():
    with TemporaryDirectory() as folder, chdir(folder):
        print(f"{section}: {surface.extend(section, take())} new lines")
