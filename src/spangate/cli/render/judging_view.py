"""What `judge run` and `judge calibrate` found, for a terminal."""

from typing import Any

from rich.console import Console

from spangate.cli.render.terminal import rate_cells, table, text
from spangate.core.messages import count
from spangate.evidence.reason import shown

_MOST_DISAGREEMENTS = 20
_WORDS = {True: "pass", False: "fail"}


def draw_run(console: Console, report: dict[str, Any]) -> None:
    for name, found in report["judges"].items():
        counts = f"{found['judged']:,} judged, {found['cached']:,} cached, {sum(found['unknown'].values()):,} unknown"
        console.print(text(name, "bold"), text(counts + (f", {found['left']:,} left" if found["left"] else "")))
        for cause, runs in found["unknown"].items():
            console.print(text(f"  {count(runs, 'run')}: {cause}", "yellow"))
        drawn = table("Agent", "Release", "Judge passed", "Rate", "Unknown", right=(2, 3, 4))
        for agent, own in found["agents"].items():
            for release, rate in own["releases"].items():
                drawn.add_row(text(agent), text(release), *rate_cells(rate))
        console.print(drawn if found["releases"] else text("No run meets the filters and the contract's applies_to."))
        if found["shortfalls"]:
            console.print(text(f"It cannot feed a gate: {'; '.join(found['shortfalls'])}.", "yellow"))
    cost = report["spent"]["cost_usd"]
    console.print(f"Spent at most {count(report['spent']['tokens'], 'token')}" + (f", ${cost:.4f}." if cost else "."))


def draw_calibration(console: Console, report: dict[str, Any]) -> None:
    drawn = table("", "Judge agreed", "Rate", "No verdict", "95% lower bound", right=(1, 2, 3, 4))
    for title, key in (("Labelled pass (TPR)", "true_positive_rate"), ("Labelled fail (TNR)", "true_negative_rate")):
        rate = report[key]
        drawn.add_row(title, *rate_cells(rate), shown(rate["lower"]) if rate["of"] else "")
    console.print(drawn)
    console.print("Cohen's kappa:", "undefined" if report["kappa"] is None else f"{report['kappa']:.3f}")
    if differing := report["disagreements"]:
        drawn = table("Run", "Label", "Verdict", "The judge's reason")
        for each in differing[:_MOST_DISAGREEMENTS]:
            reason = text(each["reason"] or "", longest=200)
            drawn.add_row(text(each["run_id"]), _WORDS[each["label"]], _WORDS[each["verdict"]], reason)
        more = "; --format json lists all" if len(differing) > _MOST_DISAGREEMENTS else ""
        console.print(f"\n{count(len(differing), 'disagreement')}{more}:", drawn)
    for sentence in _remarks(report):
        console.print(text(sentence))


def _remarks(report: dict[str, Any]) -> list[str]:
    remarks, is_stored = [], "judge_hash" in report
    if missing := report.get("missing_runs"):
        remarks.append(f"Left out, as not in the store: {count(len(missing), 'labelled run')}, such as {missing[0]}.")
    if aside := report.get("set_aside"):
        remarks.append(f"Set aside: {count(aside, 'run')} unfit to judge, or reviewed for a verdict that proved right.")
    if is_stored and report["true_positive_rate"]["unknown"] + report["true_negative_rate"]["unknown"]:
        remarks.append("Some labelled runs have no verdict; `spangate judge run` asks about them first.")
    if report["shortfalls"]:
        remarks.append(f"{report['judge']} misses the contract's bar: {'; '.join(report['shortfalls'])}.")
    elif report["meets_bar"]:
        effect = "and can feed a gate" if is_stored else "but verdicts from a file feed no gate"
        remarks.append(f"{report['judge']} meets the contract's bar, {effect}.")
    return remarks
