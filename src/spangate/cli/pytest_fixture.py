"""What the pytest fixture does: run a few tasks, and put a failure into words."""

import inspect
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from spangate.app import endpoints, operations, settings
from spangate.app.backend import Local
from spangate.cli.render import gate_view, run_view, terminal
from spangate.errors import SpangateError
from spangate.evals import setfile
from spangate.evals.runner import evaluation, plan, targets
from spangate.gate.limits import NO_RUNS
from spangate.reports.gate import GateReport

_BOOKKEEPING = (setfile.JOURNAL, setfile.STATE)


def run(
    path: str | Path,
    store: str | Path,
    given: tuple[str | Callable[..., Any] | None, str | None, str | None],
    ids: Sequence[str],
    smoke: bool,
    trials: int | None,
    seed: int,
    options: evaluation.Options,
) -> tuple[GateReport, str | None]:
    """The report, and why the test fails, if it does. `given` is the callable, the command and the URL."""
    file, (agent, command, url) = setfile.load(path), given
    if trials is not None and trials < 1:
        raise SpangateError("trials should be at least 1")
    name, folders = _importable(agent) if callable(agent) else (agent, [])
    target = targets.one_of(name, command, url, [*folders, *file.folders, *sys.path])
    tasks = plan.choose(file, ids, smoke, holdout=False)
    planned = plan.Plan(file, target, "pytest", tasks, trials or file.scenarios.trials, seed, is_subset=True)
    backend = Local(operations.open_store(store, writes=True))
    configured = settings.load()
    options = replace(options, simulator=configured.simulator, prices=configured.prices)
    report = evaluation.evaluate(backend, planned, options)
    # A gate about other tasks than these has nothing to say.
    against = [
        gate for gate in report["gates"] if gate["decision"] != "pass" and NO_RUNS.sentence not in gate["reason"]
    ]
    if not against:
        return report, None
    console = terminal.console()
    with console.capture() as captured:
        against.sort(key=lambda gate: gate["id"] != "every_run")
        for run_id in [run_id for gate in against for run_id in gate["example_runs"]][:1]:
            shown = backend.call(endpoints.SHOW, None, run_id)
            shown["outcomes"] = [each for each in shown["outcomes"] if each["check_name"] not in _BOOKKEEPING]
            run_view.draw(console, shown)
            console.print()
        gate_view.draw_reasons(console, against)
        console.print(terminal.text(f"The runs are in --store {shlex.quote(str(store))}"), soft_wrap=True)
    return report, f"{terminal.safe(against[0]['reason'])}\n\n{captured.get()}"


def _importable(agent: Callable[..., Any]) -> tuple[str, list[str]]:
    """Its name and folder, for the process that will run it."""
    name, module = getattr(agent, "__qualname__", "<>"), inspect.getmodule(agent)
    if module is None or not module.__file__ or getattr(module, name, None) is not agent:
        raise SpangateError("the agent runs in another process, so it must be a function at the top of a module")
    file = Path(module.__file__).resolve()
    root = file.parents[module.__name__.count(".") + (file.stem == "__init__")]
    return f"{module.__name__}:{name}", [str(root)]
