"""The reports of `rules check` and `rules test`, as lines of text."""

from typing import Any

from spangate.core.messages import count


def checked(report: dict[str, Any]) -> list[str]:
    size = f"{count(report['rules'], 'rule')} and {count(len(report['gates']), 'gate')}"
    lines = [f"{report['file']}: valid, with {size} (hash {report['contract_hash']})"]
    lines += [f"  warning: {warning}" for warning in report["warnings"]]
    for gate in report["gates"]:
        if needed := gate["flawless_tasks_needed"]:
            where = f" in each {' and each '.join(gate['in_each'])}" if gate["in_each"] else ""
            lines.append(f"  gate {gate['id']} needs at least {count(needed, 'flawless task')}{where} to pass")
    return lines


def tested(report: dict[str, Any]) -> list[str]:
    cases = report["cases"]
    lines = [f"{report['file']}: {sum(case['passed'] for case in cases):,} of {count(len(cases), 'case')} passed"]
    for case in cases:
        if not case["passed"]:
            lines += [f"  FAIL {case['name']}", *(f"    {failure}" for failure in case["failures"])]
    for verb, key in (("breaks", "never_broken"), ("keeps", "never_kept")):
        if report[key]:
            lines.append(f"  warning: no case {verb} {', '.join(report[key])}")
    return lines
