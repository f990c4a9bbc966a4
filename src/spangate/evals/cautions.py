"""Signs that a set tests less than its author thinks. Each can also be meant, so none decides anything."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from spangate.authoring import checking
from spangate.evals.audit import Result
from spangate.evals.setfile import SetFile

# Under these keys a misspelt tool makes a rule hold in every run. Under the others it breaks the rule.
_SUBJECTS = ("tool", "tools", "forbid_tools")


def of(file: SetFile, results: Sequence[Result]) -> list[str]:
    return [*_of_contracts(file), *_idle_faults(results)]


def _of_contracts(file: SetFile) -> Iterator[str]:
    tools, families = file.scenarios.tools, {task.family for task in file.scenarios.tasks}
    for path, contract in file.contracts.items():
        yield from (f"{path}: {warning}" for warning in checking.warnings(contract))
        for rule in contract.to_json().get("rules", []):
            if rule.get("families") and families.isdisjoint(rule["families"]):
                yield f"{path}: the rule {rule['id']} is for the family {rule['families'][0]}, which no task has"
            named = dict.fromkeys(_subjects(rule))
            others = [tool for tool in tools if tool not in named]
            for name in (name for name in named if name not in tools and not any(wild in name for wild in "*?[")):
                for close in difflib.get_close_matches(name.lower(), others, n=1, cutoff=0.8):
                    yield f"{path}: the rule {rule['id']} names {name}, which is no tool here; did you mean {close}?"


def _subjects(rule: dict[str, Any]) -> Iterator[str]:
    for key, value in rule.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict) and key != "schema":
                yield from _subjects(item)
            elif isinstance(item, str) and key in _SUBJECTS:
                yield item


def _idle_faults(results: Sequence[Result]) -> Iterator[str]:
    struck = {(each.slot.task.id, kind) for each in results for kind in each.entry.faults}
    idle: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for task in (each.slot.task for each in results):
        for fault in (fault for fault in task.faults if (task.id, fault.kind) not in struck):
            idle[fault.kind][task.id] = None
    for kind, tasks in idle.items():
        yield f"{kind} struck no call in {', '.join(tasks)}; check its tool, args, from_call and chance"
