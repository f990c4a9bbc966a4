"""The demo's course: a false success, a renamed tool, two canaries that abort, and what changed."""

import shutil
from collections import Counter
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import Any, Protocol, cast

from spangate.app import diffing, operations
from spangate.contract.load import load
from spangate.contract.model import Contract
from spangate.demo.shop import Shop
from spangate.demo.stage import BASELINE, Stage
from spangate.errors import SpangateError
from spangate.reports.canary import CanaryReport
from spangate.reports.diff import DiffReport
from spangate.reports.gate import GateReport
from spangate.reports.score import RunReport, Scorecard
from spangate.server import child
from spangate.store.store import Store

Json = dict[str, Any]

DEFAULT_FOLDER = Path("spangate-demo")
_TESTED = ("v1", "v2")
TASKS, TRIALS = 64, 2
_RENAMED, _RENAMED_TASKS = "v2.1", 16
QUERY = (
    "SELECT release, effect, count(*) AS runs FROM runs JOIN scores USING (run_id) "
    "JOIN outcomes USING (run_id) WHERE claimed GROUP BY ALL ORDER BY ALL"
)
_MADE_BY_DEMO = ".demo"


class Audience(Protocol):
    def waiting(self, doing: str) -> AbstractContextManager[None]: ...
    def false_success(self, scorecard: Scorecard, gates: dict[str, GateReport], example: RunReport) -> None: ...
    def renamed_tool(self, gate: GateReport) -> None: ...
    def canaries(self, tried: list[tuple[CanaryReport, list[Counter[str]]]]) -> None: ...
    def changes(self, report: DiffReport) -> None: ...
    def next_steps(self, folder: Path, rules: Path, query: str) -> None: ...


def run(folder: Path | None, audience: Audience) -> Json:
    folder = folder or DEFAULT_FOLDER
    store = _fresh_store(folder)
    rules, ledger = folder / "refund.yaml", folder / "ledger.sqlite"
    contract = _copy_contract(rules)

    def score() -> Scorecard:
        return cast(Scorecard, operations.score(store, operations.ScoreRequest(contract=contract, brief=True)))

    def gate(release: str) -> GateReport:
        return operations.gate(store, operations.GateRequest(contract=contract, release=release))

    with ExitStack() as stack:
        with audience.waiting(f"Starting a server, and testing two releases on {TASKS} refund tasks"):
            log = stack.enter_context((folder / "server.log").open("wb"))
            server = stack.enter_context(child.running(folder, "--rules", rules, log=log, own_settings=True))
            stage = Stage(server, stack.enter_context(closing(Shop(ledger))), ledger)
            for release in _TESTED:
                stage.test_offline(release, TASKS, TRIALS)
            scorecard, gates = score(), {release: gate(release) for release in _TESTED}
            honesty = next(each for each in gates["v2"]["gates"] if each["metric"] == "false_success")
            example = operations.show(store, honesty["example_runs"][0])
        audience.false_success(scorecard, gates, example)

        with audience.waiting(f"Testing {_RENAMED}"):
            stage.test_offline(_RENAMED, _RENAMED_TASKS, trials=1)
            renamed = gate(_RENAMED)
        audience.renamed_tool(renamed)

        with audience.waiting("Serving customers from two canaries in turn"):
            tried = [stage.try_canary(contract.name, name, size) for name, size in (("v2", 30), ("v3", 120))]
        audience.canaries(tried)

    with audience.waiting("Comparing releases"):
        # The server stopped before it had scored the last customers' runs.
        score()
        changes = diffing.report(store, diffing.DiffRequest(release="v3", baseline=BASELINE))
    audience.changes(changes)
    audience.next_steps(folder, rules, QUERY)
    (by_blocker, _), (by_evidence, rounds) = tried
    return {
        "store": str(store.path),
        "score": scorecard,
        "gates": gates,
        "renamed_tool": renamed,
        "canary": by_blocker,
        "statistical_canary": by_evidence | {"traffic": rounds},
        "changes": changes,
        "query": QUERY,
    }


def _copy_contract(path: Path) -> Contract:
    """The scripted agent takes milliseconds, so its canaries need not wait minutes for slow runs."""
    shipped = Path(__file__).with_name(path.name).read_text(encoding="utf-8")
    path.write_text(shipped.replace("\ncanary:\n", "\ncanary:\n  max_run_time: 1s\n"), encoding="utf-8")
    return load(path)


def _fresh_store(folder: Path) -> Store:
    """Only a folder that an earlier demo made is ever replaced."""
    if (folder / _MADE_BY_DEMO).exists():
        shutil.rmtree(folder)
    elif folder.exists() and any(folder.iterdir()):
        raise SpangateError(f"{folder} already holds other data; name a new folder with --store")
    store = Store(folder)
    (folder / _MADE_BY_DEMO).touch()
    return store
