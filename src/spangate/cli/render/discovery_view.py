"""What `discover` found, for a terminal."""

from rich.console import Console

from spangate.cli.render.terminal import text
from spangate.core.messages import count
from spangate.core.yamltext import flow
from spangate.reports.discovery import Discovery, Pattern, Search, Separation

_EXAMPLES = 3
_TRENDS = {"new": "bold red", "rising": "bold red", "falling": "green", "gone": "green"}


def draw(console: Console, report: Discovery, every_run: bool = False) -> None:
    if not report["runs"]:
        console.print("There is no run to examine. Load some, or widen the filters.")
        return
    draw_patterns(console, report, every_run)
    if every_run:
        return
    console.print()
    if report["more_patterns"]:
        console.print(f"{report['more_patterns']:,} more rank lower; raise --top to see them.")
    for search in report["searches"]:
        console.print(text(_searched(search)))
    if not report["searches"]:
        console.print("Given outcomes of failed and of verified runs, it also looks for what separates them.")
    if report["patterns"]:
        console.print("Paste a rule under `rules:` in a contract. --pattern ID lists all of a pattern's runs.")


def draw_patterns(console: Console, report: Discovery, every_run: bool = False) -> None:
    examined = count(report["runs"], "run")
    if report["selected_runs"] > report["runs"]:
        examined = f"the latest {report['runs']:,} of {report['selected_runs']:,} runs"
    found = len(report["patterns"]) + report["more_patterns"]
    console.print(text(f"{count(found, 'pattern') if found else 'No pattern'} in {examined}", "bold"))
    for pattern in report["patterns"]:
        console.print()
        _draw_pattern(console, pattern, every_run)


def _draw_pattern(console: Console, pattern: Pattern, every_run: bool) -> None:
    def line(words: str, style: str = "") -> None:
        # Not wrapped, so that a rule or an id can be copied.
        console.print(text(f"  {words}", style), soft_wrap=True)

    console.print(text(pattern["kind"].replace("_", " ").upper(), "bold yellow"), text(pattern["subject"], "bold", 400))
    share = f"{pattern['runs']:,} of {count(pattern['of'], 'run')} ({_share(pattern['runs'], pattern['of'])})"
    first = f"first {pattern['first_seen'][:16].replace('T', ' ')} UTC"
    trend = [] if pattern["trend"] == "unclear" else [pattern["trend"]]
    facts = [pattern["agent"] or "(no agent)", share, *trend, first, f"id {pattern['id']}"]
    line(" · ".join(facts), _TRENDS.get(pattern["trend"], ""))
    if pattern["unseen"]:
        line(f"On tasks that the search did not see, {_separated(pattern['unseen'])}.")
    pairs = zip(pattern["example_runs"], pattern["example_steps"], strict=True)
    examples = [f"{run} (step {step})" if step else run for run, step in pairs]
    for each in examples if every_run else [f"For example: {', '.join(examples[:_EXAMPLES])}"]:
        line(each)
    if pattern["rule"]:
        line(f"# It would flag {count(pattern['rule_runs'] or 0, 'run')}.", "dim")
        line(f"- {flow(pattern['rule'])}", "cyan")


def _searched(search: Search) -> str:
    start = f"{search['agent'] or '(no agent)'}: {search['failed']:,} of {count(search['runs'], 'run')} failed a check."
    if not search["proposed"]:
        return f"{start} No short condition on steps or labels separates them from the verified ones."
    return (
        f"{start} Half the tasks suggested {count(search['proposed'], 'condition')}, "
        f"and the other half confirmed {search['confirmed'] or 'none'}."
    )


def _separated(unseen: Separation) -> str:
    own, others = (unseen["failed"], unseen["runs"]), (unseen["other_failed"], unseen["other_runs"])
    return (
        f"{own[0]:,} of {own[1]:,} such runs failed ({_share(*own)}), and {_share(*others)} of the {others[1]:,} others"
    )


def _share(some: int, of: int) -> str:
    return "under 0.1%" if 0 < some < of / 1000 else f"{some / of:.1%}"
