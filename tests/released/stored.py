"""The stores that released commits made, as `make_store.py` left them."""

import json
from pathlib import Path

STORES = Path(__file__).parent / "stores"
FIRST = STORES / "21e673f"


def copy(release, folder):
    """Into a `Folder`, on a disk or on S3. An object store holds neither the log nor the key."""
    root = release / "store"
    on_s3 = folder.location.startswith("s3://")
    for path in sorted(root.rglob("*")):
        name = str(path.relative_to(root))
        if path.is_file() and not (on_s3 and name.startswith(("log/", "redaction.key"))):
            if not on_s3:
                (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
            folder.write(name, path.read_bytes())


def views(release):
    """By view, the rows that the release itself read once it had absorbed the log."""
    return {path.stem: list(map(json.loads, path.read_text().splitlines())) for path in release.glob("views/*.jsonl")}
