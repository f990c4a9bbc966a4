"""One run on a terminal."""

from collections import defaultdict

from rich.console import Console
from rich.table import Table
from rich.text import Text

from spangate.cli.render.terminal import STYLES, lines, table, text
from spangate.evidence.reason import shown
from spangate.reports.common import Row
from spangate.reports.score import RunReport

_LONGEST = 140


def draw(console: Console, report: RunReport, full: bool = False) -> None:
    run, first = report["run"], report["first_divergence"]
    longest = None if full else _LONGEST
    known = [f"{name} {run[name]}" for name in ("agent", "release", "task_id", "trial") if run[name] is not None]
    known += [run["start_time"], "" if run["duration_s"] is None else shown(run["duration_s"], "seconds")]
    console.print(text(f"Run {run['run_id']}", "bold"))
    console.print(text(" · ".join(filter(None, known))))
    if run["evidence_gap"]:
        console.print(text(f"Partial evidence: {run['evidence_gap']}.", "yellow"))
    if run.get("clock_problem"):
        console.print(text(f"Its times cannot be trusted: {run['clock_problem']}.", "yellow"))
    if others := report.get("other_executions"):
        console.print(text(f"Other executions with its id: {', '.join(others)}."))
    if run["sampled_at"]:
        console.print(text(f"Its spans and its steps' content were sampled away at {run['sampled_at']}.", "yellow"))
    console.print("", _steps(report, longest), "", sep="\n")
    console.print(_verdicts(report, None if full else 3 * _LONGEST))
    if first:
        at = f" at step {first['step']} (span {first['span_id']})" if first["step"] else ""
        console.print(text(f"First divergence{at}:", "bold red"), text(f"{first['rule_id']}: {first['reason']}"))
    elif report["scores"]:
        console.print("No rule is violated.")
    else:
        console.print("This run has not been scored; run spangate score --rules FILE to see where it diverges.")


def _steps(report: RunReport, longest: int | None) -> Table:
    findings = defaultdict(list)
    for finding in report["findings"]:
        findings[finding["step"]].append(finding)
    first = report["first_divergence"] or {}
    drawn = table("Step", "Kind", "Name", "Status", "What happened", right=(0,))
    for step in report["steps"]:
        said = [
            lines(prefix + step[name], style, longest)
            for name, prefix, style in (
                ("user_input", "user: ", "cyan"),
                ("arguments", "", ""),
                ("approver", "by ", ""),
                ("result", "→ ", "dim"),
            )
            if step[name]
        ]
        if error := ": ".join(filter(None, [step["error_type"], step["error_message"]])):
            said.append(lines(f"→ {error}", "red", longest))
        said += map(_finding, findings[step["step"]])
        number = text(f"▶ {step['step']}", "bold red") if step["step"] == first.get("step") else text(step["step"])
        status = text(step["status"], STYLES[step["status"]])
        drawn.add_row(number, step["kind"], text(step["name"] or "", longest=60), status, Text("\n").join(said))
    return drawn


def _finding(finding: Row) -> Text:
    style = f"bold {STYLES[finding['verdict']]}"
    return text(f"{finding['verdict']}: {finding['rule_id']}: {finding['reason']}", style)


def _verdicts(report: RunReport, longest: int | None) -> Table:
    drawn = table("", "")
    answer = report["run"]["final_answer"]
    drawn.add_row("Final answer", text("not recorded", "dim") if answer is None else lines(answer, longest=longest))
    for outcome in report["outcomes"]:
        details = [f"{name} {outcome[name]}" for name in ("effect", "expected", "observed") if outcome[name]]
        said = ", ".join([f"{outcome['check_name']} {'passed' if outcome['passed'] else 'failed'}", *details])
        drawn.add_row("State check", text(said, "green" if outcome["passed"] else "red", longest))
    for score in report["scores"]:
        words = {True: "yes", False: "no", None: "unknown"}
        said = ", ".join(
            f"{n.replace('_', ' ')}: {words[score[n]]}" for n in ("verified", "claimed", "false_success", "passed")
        )
        said += "" if score.get("eligible", True) else "; not eligible for an outcome"
        drawn.add_row(text(f"Contract {score['contract']}"), said)
    for finding in report["findings"]:
        if finding["step"] is None:
            drawn.add_row("Finding", _finding(finding))
    return drawn
