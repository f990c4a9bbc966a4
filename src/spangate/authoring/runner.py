"""Put cases through the pipeline that real runs take: decode, redact, build, evaluate, score. Nothing is stored."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, get_args

import pyarrow as pa

from spangate.app.settings import Settings
from spangate.authoring import tracing
from spangate.authoring.notation import Score, Suite, Verdict
from spangate.contract.model import Contract
from spangate.errors import MalformedError, SpangateError
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import LOGS, Signal
from spangate.ingest.redact.redactor import Redactor
from spangate.scoring.context import Context
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.scored import join_outcomes
from spangate.store.lookup import having
from spangate.trajectory.build import Trajectories, build
from spangate.trajectory.build_config import BuildConfig

# Fixed, so that a test's output is the same each time. These pseudonyms hide nothing that the file does not show.
_KEY = b"rule tests"
_OUTCOMES = pa.schema(
    [("run_id", pa.string()), ("check_name", pa.string()), ("passed", pa.bool_()), ("effect", pa.string())]
)


@dataclass(frozen=True)
class Found:
    verdict: Verdict
    step: int | None = None
    reason: str | None = None
    crashed: bool = False


@dataclass(frozen=True)
class Judged:
    rules: dict[str, Found]
    scores: dict[str, Any]


def judge(suite: Suite, contract: Contract, settings: Settings) -> list[Judged | None]:
    """For each case, what the contract makes of it, or None if it does not apply."""
    redactor = Redactor(settings.redaction, _KEY)
    built = _trajectories(suite, redactor, settings)
    ids = [tracing.run_id(number, len(case.earlier) + 1) for number, case in enumerate(suite.cases)]
    evaluator = Evaluator(contract, Context(lambda _: (built.runs, built.steps), redactor.pseudonym))
    together = [ids]
    if any(rule.compares_runs() for rule in contract.rules):
        # As a gate would on a store that held one case alone.
        turns = (range(len(case.earlier) + 1 + len(case.later)) for case in suite.cases)
        together = [[tracing.run_id(number, turn + 1) for turn in own] for number, own in enumerate(turns)]
    batches = (evaluator.select(having(built.runs, "run_id", pa.array(some))) for some in together)
    checked = [evaluator.check(runs, built.steps) for runs in batches]
    outcomes = [
        {"run_id": run_id, "check_name": check, "passed": passed}
        for run_id, case in zip(ids, suite.cases, strict=True)
        for check, passed in case.outcomes.items()
    ]
    scored = join_outcomes(contract, checked, pa.Table.from_pylist(outcomes, _OUTCOMES))
    findings: defaultdict[str, dict[str, Found]] = defaultdict(dict)
    for row in scored.findings.to_pylist():
        findings[row["run_id"]][row["rule_id"]] = Found(row["verdict"], row["step"], row["reason"], row["crashed"])
    judged = {}
    for run in scored.runs.select(["run_id", "skipped", *get_args(Score)]).to_pylist():
        quiet = {rule.id: Found("skipped" if rule.id in run["skipped"] else "holds") for rule in contract.rules}
        judged[run["run_id"]] = Judged(quiet | findings[run["run_id"]], run)
    return [judged.get(run_id) for run_id in ids]


def _trajectories(suite: Suite, redactor: Redactor, settings: Settings) -> Trajectories:
    conversations = [
        [turn.under(suite.defaults) for turn in (*case.earlier, case, *case.later)] for case in suite.cases
    ]
    requests = [batch.Request(Signal.SPANS, tracing.request(*each)) for each in enumerate(conversations)]
    decoded = batch.decode(requests, 0)
    for case, result in zip(suite.cases, decoded.results, strict=True):
        if isinstance(result, SpangateError) or result.count:
            cause = result if isinstance(result, SpangateError) else result.reason
            raise MalformedError(f"the case {case.name!r} cannot be made a trace: {cause}")
    mapped = {name: given for name, given in settings.runs.attributes.items() if name != "run_id"}
    config = BuildConfig(attributes=mapped, prices=settings.prices)
    return build(redactor.rows("spans", decoded.rows["spans"]), LOGS.empty_table(), config)
