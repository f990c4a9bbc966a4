"""docs/tutorial.md, followed from the top: its files are written, its diffs applied and its commands run."""

import os
from pathlib import Path

from ruamel.yaml import YAML

from tests.conftest import ROOT
from tests.support.reader import Reader


def test_the_tutorial():
    with Reader() as reader:
        # The last section needs a framework and a model.
        reader.follow((ROOT / "docs/tutorial.md").read_text().partition("\n## With your own agent")[0])
        steps = YAML(typ="safe").load(Path(".github/workflows/agent.yml"))["jobs"]["gate"]["steps"]
        os.environ.update(GITHUB_SHA="0a1b2c3", GITHUB_STEP_SUMMARY="summary.md")
        for step in steps[-2:]:
            reader.run(step["run"])
    assert "0a1b2c3" in Path("summary.md").read_text()
