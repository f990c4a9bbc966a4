"""Contracts from files."""

from pathlib import Path

from spangate.contract import coherence, files
from spangate.contract.files import files_in as files_in
from spangate.contract.model import Contract
from spangate.core import documents


def load(path: Path) -> Contract:
    return parse(files.content(path), str(path))


def parse(source: str | bytes, name: str = "contract") -> Contract:
    return documents.parse(source.encode() if isinstance(source, str) else source, name, Contract, coherence.problems)


def load_all(path: Path) -> dict[str, Contract]:
    return files.by_name(path, load)
