"""An evaluation and its progress, on a terminal."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from spangate.cli.render import gate_view
from spangate.cli.render.terminal import console, note, text
from spangate.core.messages import count
from spangate.evals.runner import evaluation
from spangate.evals.runner.journal import Entry
from spangate.evals.runner.plan import Slot
from spangate.reports.gate import Evaluation, GateReport

_MOST_TASKS = 10


@contextmanager
def progress() -> Iterator[evaluation.Progress]:
    """A bar on a terminal, and a line for each tenth in a log."""
    errors = console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)
    task = bar.add_task("", total=None)

    def advance(slot: Slot, entry: Entry, done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if entry.ending != "finished":
            note(f"{slot.task.id}, trial {slot.trial}: {entry.detail}")
        if bar.disable and done * 10 // total > (done - 1) * 10 // total:
            note(f"{done:,} of {count(total, 'run')}")

    with bar:
        yield advance


def draw(screen: Console, report: GateReport) -> None:
    done = report["evaluation"]
    size = f"{count(done['tasks'], 'task')} by {count(done['trials'], 'trial')}"
    screen.print(text(f"Set {done['set']} {done['version']} · {size} · seed {done['seed']} · evaluation {done['id']}"))
    for line in _notes(done):
        screen.print(text(f"  {line}"), soft_wrap=True)
    screen.print()
    gate_view.draw(screen, report)


def _notes(done: Evaluation) -> Iterator[str]:
    if done["holdout_uses"]:
        yield f"The holdout has now been used {count(done['holdout_uses'], 'time')}."
    if done["resumed"]:
        yield f"Resumed: {count(done['resumed'], 'run')} had ended earlier, and did not run again."
    if done["repeated"]:
        yield f"{count(done['repeated'], 'trial')} ran again, having been cut short when the runner was killed."
    if spent := done["simulator"]:
        cost = "" if spent["cost_usd"] is None else f", ${spent['cost_usd']:.4f}"
        yield f"The simulated users took {count(spent['tokens'], 'token')} of {spent['model']}{cost}."
    for run in [run for run in done["runs"] if run["turns"] and False in (run["state"], run["response"])][:1]:
        yield f"To hold a failed conversation again without a model, add --replay {run['run_id']}"
    for check in ("state", "response"):
        wrong = Counter(run["task_id"] for run in done["runs"] if run[check] is False)
        listed = [f"{task} ({runs})" for task, runs in wrong.most_common(_MOST_TASKS)]
        listed += ["…"] * (len(wrong) > _MOST_TASKS)
        if wrong:
            yield f"Wrong {check} in {count(wrong.total(), 'run')}: {', '.join(listed)}"
