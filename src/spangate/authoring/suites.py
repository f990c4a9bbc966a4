"""Test files, read together with the contracts that they are about."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spangate.authoring.notation import Suite
from spangate.contract.load import load
from spangate.contract.model import Contract
from spangate.core import documents
from spangate.core.messages import suggest
from spangate.errors import NotFoundError


def files_in(path: Path) -> list[Path]:
    """The test files of a folder, the one beside a contract, or the file itself."""
    if not path.is_dir():
        beside = path.with_name(f"{path.stem}.test{path.suffix}")
        return [beside if beside.is_file() else path]
    tests = [p for p in sorted(path.iterdir()) if p.name.lower().endswith((".test.yaml", ".test.yml"))]
    if found := [p for p in tests if p.name[0] != "."]:
        return found
    raise NotFoundError(f"{path} holds no .test.yaml file")


def read(path: Path) -> tuple[Suite, Contract]:
    contracts: list[Contract] = []

    def check(data: dict[str, Any]) -> Iterator[documents.Problem]:
        if "cases" not in data and "rules" in data:
            raise NotFoundError(f"{path} is a contract, and has no {path.stem}.test{path.suffix} beside it")
        source = path.parent / str(data.get("contract") or path.stem.removesuffix(".test") + path.suffix)
        if source == path or not source.is_file():
            missing = "the contract is not named" if source == path else f"there is no file {source}"
            yield ("contract",), f"{missing}; give the contract's path, relative to this file"
            return
        contracts.append(load(source))
        yield from _problems(data.get("cases"), contracts[0])

    return documents.read(path, Suite, check), contracts[0]


def _problems(cases: Any, contract: Contract) -> Iterator[documents.Problem]:
    known = {
        "expect": ("rule", [rule.id for rule in contract.rules]),
        "outcomes": ("check", contract.outcome.required_anywhere),
    }
    names = set()
    for index, case in enumerate(cases if isinstance(cases, list) else []):
        if not isinstance(case, dict):
            continue
        if "name" in case and str(case["name"]) in names:
            yield ("cases", index, "name"), "another case has this name; give each its own"
        names.add(str(case.get("name")))
        for key, (noun, choices) in known.items():
            for given in map(str, case[key] if isinstance(case.get(key), dict) else ()):
                if given not in choices:
                    yield ("cases", index, key, given), f"unknown {noun} {given!r}; {suggest(given, choices)}"
