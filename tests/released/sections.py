"""Each snapshot by its name, and how to take it in an empty working folder."""

from pathlib import Path

from spangate.server import child
from spangate.store.local_folder import LocalFolder
from tests.released import reports, stored, surface


def _store(folder):
    stored.copy(stored.FIRST, LocalFolder(Path(folder).resolve()))
    return folder


def _routes():
    with child.running(_store("served"), "--rules", stored.FIRST / "rules.yaml") as server:
        return surface.routes(server) | reports.of_routes(server)


SECTIONS = {
    "commands": surface.commands,
    "routes": _routes,
    "columns": lambda: surface.columns(_store("queried")),
    "keys": surface.keys,
    "reports": lambda: reports.of_commands(_store("reported")),
    "exports": surface.exports,
}
