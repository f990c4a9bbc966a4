"""Which distribution this is: `spangate`, or `spangate-client`, which leaves out every module that needs a store."""

import sys
from pathlib import Path

from spangate.errors import SpangateError

# Told by the files and not by the installer's records, since both distributions may be installed in one place.
WHOLE = Path(__file__).with_name("server").joinpath("serve.py").exists()
DISTRIBUTION = "spangate" if WHOLE else "spangate-client"
CLIENT_COMMANDS = ("gate", "canary", "outcomes", "sql")


class NeedsWholeProduct(SpangateError, ImportError):
    def __init__(self, subject: str, or_else: str = "") -> None:
        super().__init__(
            f"{subject} needs the whole of spangate, and only spangate-client is installed. {or_else}"
            "To get the whole, run `pip uninstall spangate-client`, then `pip install .` in spangate's repository, "
            "or pip install its git URL without #subdirectory=client."
        )


class _LeftOut:
    """The last finder that Python asks for a module, so it hears only of missing ones."""

    def find_spec(self, name: str, *_: object) -> None:
        if name.startswith("spangate."):
            raise NeedsWholeProduct(name)


def explain_missing_modules() -> None:
    if not WHOLE:
        sys.meta_path.append(_LeftOut())
