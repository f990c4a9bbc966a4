"""Finding and reading contracts' files. What they mean is left to `load.py`, or to a server."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar

from spangate.errors import MalformedError, SpangateError, TooLargeError, UnavailableError

_MAX_BYTES = 1 << 20


class ReadContract(Protocol):
    """What a command needs of a contract in order to ask about it."""

    @property
    def name(self) -> str: ...
    @property
    def hash(self) -> str: ...
    def to_json(self) -> dict[str, Any]: ...


Read = TypeVar("Read", bound=ReadContract)


def content(path: Path) -> bytes:
    if path.is_dir():
        raise SpangateError(f"{path} is a folder; name one contract file")
    with path.open("rb") as file:
        source = file.read(_MAX_BYTES + 1)
    if len(source) > _MAX_BYTES:
        raise TooLargeError(f"{path} is larger than {_MAX_BYTES >> 20} MiB")
    return source


def files_in(path: Path) -> list[Path]:
    """The file itself, or the contracts in a folder. Files named *.test.yaml and *.scenarios.yaml are not."""
    if not path.is_dir():
        return [path]
    found = [p for p in sorted(path.iterdir()) if p.suffix.lower() in (".yaml", ".yml") and p.name[0] != "."]
    if contracts := [p for p in found if not p.stem.endswith((".test", ".scenarios"))]:
        return contracts
    raise SpangateError(f"{path} holds no .yaml contract")


def by_name(path: Path, load: Callable[[Path], Read]) -> dict[str, Read]:
    """The contracts of a file or a folder, by name. One error reports the problems of all."""
    contracts: dict[str, Read] = {}
    errors = []
    for file in files_in(path):
        try:
            contract = load(file)
        except UnavailableError:
            raise
        except SpangateError as error:
            errors.append(str(error))
            continue
        if contracts.setdefault(contract.name, contract) is not contract:
            errors.append(f"{file}: another file in {path} is also the contract {contract.name!r}")
    if errors:
        raise MalformedError("\n".join(errors))
    return contracts
