import json
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.external


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip = (tmp_path / "venv/bin/pip", "--quiet")
    for source in (wheel, f"git+{ROOT.as_uri()}"):
        run(*pip, "install", "--constraint", ROOT / "constraints.txt", source)
        report = json.loads(run(tmp_path / "venv/bin/spangate", "demo", "--format", "json"))
        assert report["canary"]["decision"] == "abort"
        run(*pip, "uninstall", "--yes", "spangate")
