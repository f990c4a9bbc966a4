"""The scorecard on a terminal."""

from rich.console import Console
from rich.table import Table

from spangate.cli.render import score_details_view
from spangate.cli.render.terminal import contract_line, figure, rate_cells, table, text
from spangate.contract.metrics import BUDGETS
from spangate.core.messages import count
from spangate.reports.score import Figures, ReleaseCard, RunListing, Scorecard
from spangate.scoring.sample import NO_VALUE, PERIODS


def draw(console: Console, report: Scorecard) -> None:
    if not report["releases"]:
        console.print(text(f"No stored run matches {contract_line(report)} and the filters."))
    agents = report.get("agents", {NO_VALUE: {"releases": report["releases"]}})
    cards = [(agent, *each) for agent, own in agents.items() for each in own["releases"].items()]
    is_checked = report.get("requires_outcome", True)
    for position, (agent, release, card) in enumerate(cards):
        console.line(bool(position))
        whose = "" if list(agents) == [NO_VALUE] else f"· agent {agent} "
        size = f"{count(card['runs'], 'run')} of {count(card['tasks'], 'task')}"
        console.print(text(f"Release {release}", "bold"), text(f"{whose}· {size} · {contract_line(report)}"), "\n")
        console.print(_outcomes(card) if is_checked else _without_outcomes(card), "")
        if card["rules"]:
            console.print(_rules(card, report["severities"]), "")
        console.print(_budgets(card), "")
        if card.get("cost_usd_sum") is not None:
            total, mean = (figure(card[name], "number") for name in ("cost_usd_sum", "cost_usd_mean"))
            console.print(text(f"The runs with a known cost come to ${total}, or ${mean} each."), "\n")
        for drawn in score_details_view.tables(card, is_checked) if "recovery" in card else ():
            console.print(drawn, "")
        for label, slices in card["slices"].items():
            console.print(_slices(label, slices, is_checked), "")
        for crash in card["crashed_rules"]:
            console.print(
                text(f"ERROR in {crash['rule_id']}, on {count(crash['runs'], 'run')}. {crash['reason']}", "bold red")
            )
        console.print(text(_evidence(card, is_checked)))


def draw_listing(console: Console, report: RunListing) -> None:
    drawn = table("Run", "Task", report["metric"])
    for run in report["runs"]:
        value = run["value"]
        said = "unknown" if value is None else ("no", "yes")[value] if isinstance(value, bool) else f"{value:g}"
        drawn.add_row(text(run["run_id"]), text(run["task_id"] or ""), said)
    console.print(drawn, count(len(report["runs"]), "run"), sep="\n")


def _outcomes(card: ReleaseCard) -> Table:
    verified, claimed, false = card["verified_completion"], card["claimed_completion"], card["false_success"]
    drawn = table("Outcome", "Runs", "Rate", "Unknown", "", right=(1, 2, 3))
    drawn.add_row(
        "Verified completion", *rate_cells(verified), f"at least {figure(verified['lower'])}, with 95% confidence"
    )
    points = card["false_success_gap"]
    gap = f"gap to verified: {'unknown' if points is None else f'{points * 100:+.1f} points'}"
    drawn.add_row("Claimed completion", *rate_cells(claimed), gap)
    of_claims = f"{false['count']:,} of {count(claimed['count'], 'claim')} failed a state check"
    drawn.add_row("False successes", *rate_cells(false), of_claims, style="red" if false["count"] else "")
    drawn.add_row("Passed", *rate_cells(card["pass_rate"]), "verified, and broke no blocker or error rule")
    for name, trials in (("pass^", card["pass_hat_k"]), ("pass@", card["pass_at_k"])):
        if len(trials) > 1:
            drawn.add_row(
                f"{name}1..{len(trials)}", "", "", "", " / ".join(f"{value:.3f}" for value in trials.values())
            )
    return drawn


def _without_outcomes(card: ReleaseCard) -> Table:
    """No run can be verified or pass, and those that are known not to pass broke a rule."""
    drawn = table("Outcome", "Runs", "Rate", "Unknown", "", right=(1, 2, 3))
    drawn.add_row("Verified completion", "not checked", "", "", "the contract requires no outcome")
    drawn.add_row("Claimed completion", *rate_cells(card["claimed_completion"]), "")
    broke = _broke_a_rule(card)
    cells = (
        f"{broke:,} of {card['runs']:,}",
        figure(broke / card["runs"]),
        "",
        "known to break a blocker or error rule",
    )
    if card["rules"]:
        drawn.add_row("Broke a rule", *cells, style="red" if broke else "")
    return drawn


def _broke_a_rule(card: Figures) -> int:
    """Only where no outcome is required."""
    return card["pass_rate"]["of"] - card["pass_rate"]["unknown"]


def _rules(card: ReleaseCard, severities: dict[str, str]) -> Table:
    drawn = table("Rule", "Severity", "Broken in", "Rate", "Unknown", right=(2, 3, 4))
    for rule_id, rate in card["rules"].items():
        style = "" if not rate["count"] else "yellow" if severities[rule_id] == "warning" else "red"
        drawn.add_row(text(rule_id), severities[rule_id], *rate_cells(rate), style=style)
    return drawn


def _budgets(card: ReleaseCard) -> Table:
    groups = {
        "All": card["budgets"],
        **{name.capitalize(): each for name, each in card.get("budgets_by_outcome", {}).items()},
    }
    groups = {name: group for name, group in groups.items() if group["steps"]["of"]}
    headings = (f"{name} ({group['steps']['of']:,}): p50 / p95" for name, group in groups.items())
    drawn = table("Budget", *headings, "Unknown", right=tuple(range(1, len(groups) + 2)))
    for name, metric in BUDGETS.items():
        spreads = ([group[name][p] for p in ("p50", "p95")] for group in groups.values())
        cells = ("-" if None in spread else " / ".join(figure(v, metric.unit) for v in spread) for spread in spreads)
        drawn.add_row(name, *cells, f"{card['budgets'][name]['unknown'] or ''}")
    return drawn


def _slices(label: str, slices: dict[str, Figures], is_checked: bool) -> Table:
    """Periods in order of time, and other slices the worst first."""
    judged = ("Verified", "Rate", "Unknown", "False\nsuccesses", "Passed") if is_checked else ("Runs", "Broke a rule")
    headings = (*judged, "Tool\nerrors", "Time\np95", "Cost\na run")
    drawn = table(label, *headings, right=tuple(range(1, len(headings) + 1)))
    # So that nine columns fit a terminal of 80, with each date on one line.
    drawn.padding, drawn.columns[0].no_wrap = (0, 1, 0, 0), label in PERIODS

    def merit(card: Figures) -> float:
        return (card["verified_completion"]["rate"] or 0) if is_checked else -_broke_a_rule(card) / card["runs"]

    worst_first = sorted(slices.items(), key=lambda item: merit(item[1]))
    for value, card in slices.items() if label in PERIODS else worst_first:
        counts = [card["false_success"]["count"], card["pass_rate"]["count"]]
        drawn.add_row(
            text(value),
            *(rate_cells(card["verified_completion"]) if is_checked else ()),
            *(f"{number:,}" for number in (counts if is_checked else [card["runs"], _broke_a_rule(card)])),
            figure(card["tool_errors"]["rate"] if "tool_errors" in card else None),
            figure(card["budgets"]["duration"]["p95"], "seconds"),
            figure(card.get("cost_usd_mean"), "number"),
        )
    return drawn


def _evidence(card: ReleaseCard, is_checked: bool) -> str:
    lacking = f"{card['verified_completion']['unknown']:,} without a required outcome, " if is_checked else ""
    return (
        f"Evidence: {count(card['partial_runs']['count'], 'partial run')}, {lacking}"
        f"{card['lost_runs']['count']:,} lost, {card['rule_errors']['count']:,} with a rule error."
    ) + (f" Not eligible for an outcome: {count(n, 'run')}." if (n := card.get("ineligible_runs")) else "")
