"""Signs that a set tests less than its author thinks. Each can also be meant, so none decides anything."""

import fnmatch
from collections import defaultdict
from collections.abc import Iterator, Sequence

from spangate.authoring import checking
from spangate.contract.mentions import Tool
from spangate.core import near_names
from spangate.evals.runner.audit import Result
from spangate.evals.setfile import SetFile


def of(file: SetFile, results: Sequence[Result]) -> list[str]:
    # A set need not list the tools of an MCP server.
    tools = file.scenarios.tools or sorted({tool for each in results for tool in each.entry.tools})
    return [*_of_contracts(file, tools), *_idle_faults(results)]


def _of_contracts(file: SetFile, tools: list[str]) -> Iterator[str]:
    families = {task.family for task in file.scenarios.tasks}
    for path, contract in file.contracts.items():
        yield from (f"{path}: {warning}" for warning in checking.warnings(contract))
        for rule in contract.rules:
            if rule.families and families.isdisjoint(rule.families):
                yield f"{path}: the rule {rule.id} is for the family {rule.families[0]}, which no task has"
            named = {each.name: each.role for each in rule.mentioned() if isinstance(each, Tool)}
            # A misspelt subject makes a rule hold in every run. Any other misspelt tool breaks the rule.
            for name in (name for name, role in named.items() if role in ("subject", "forbidden", "restricted")):
                near = [tool for tool in tools if tool not in named and near_names.similar_tool(name, tool)]
                if near and not fnmatch.filter(tools, name):
                    yield f"{path}: the rule {rule.id} names {name}, which is no tool here; did you mean {near[0]}?"


def _idle_faults(results: Sequence[Result]) -> Iterator[str]:
    struck = {(each.slot.task.id, kind) for each in results for kind in each.entry.faults}
    idle: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for task in (each.slot.task for each in results):
        for fault in (fault for fault in task.faults if (task.id, fault.kind) not in struck):
            idle[fault.kind][task.id] = None
    for kind, tasks in idle.items():
        yield f"{kind} struck no call in {', '.join(tasks)}; check its tool, args, from_call and chance"
