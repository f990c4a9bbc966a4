"""What the scenario runner reads to learn what really happened to the cluster."""

import json
from pathlib import Path
from typing import Any


def snapshot(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "state.json").read_text())
