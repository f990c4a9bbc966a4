"""Contracts from files."""

from pathlib import Path

from spangate.contract import coherence
from spangate.contract.model import Contract
from spangate.core import documents
from spangate.errors import MalformedError, SpangateError


def load(path: Path) -> Contract:
    if path.is_dir():
        raise SpangateError(f"{path} is a folder; name one contract file")
    return documents.read(path, Contract, coherence.problems)


def parse(source: str, name: str = "contract") -> Contract:
    return documents.parse(source.encode(), name, Contract, coherence.problems)


def files_in(path: Path) -> list[Path]:
    """The file itself, or the contracts in a folder. Files named *.test.yaml and *.scenarios.yaml are not."""
    if not path.is_dir():
        return [path]
    found = [p for p in sorted(path.iterdir()) if p.suffix.lower() in (".yaml", ".yml") and p.name[0] != "."]
    if contracts := [p for p in found if not p.stem.endswith((".test", ".scenarios"))]:
        return contracts
    raise SpangateError(f"{path} holds no .yaml contract")


def load_all(path: Path) -> dict[str, Contract]:
    """The contracts of a file or a folder, by name. One error reports the problems of all."""
    contracts: dict[str, Contract] = {}
    errors = []
    for file in files_in(path):
        try:
            contract = load(file)
        except SpangateError as error:
            errors.append(str(error))
            continue
        if contracts.setdefault(contract.name, contract) is not contract:
            errors.append(f"{file}: another file in {path} is also the contract {contract.name!r}")
    if errors:
        raise MalformedError("\n".join(errors))
    return contracts
