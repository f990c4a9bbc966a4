"""The runs that a check covers, and why one of them cannot be checked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from spangate.app.backend import Backend
from spangate.contract.checks import MAX_ROWS, StateCheck
from spangate.contract.expressions import enclosed
from spangate.contract.model import Contract, Outcome
from spangate.core import duck
from spangate.ingest.redact.pseudonyms import PSEUDONYM
from spangate.trajectory import executions
from spangate.trajectory.releases import first_among
from spangate.verify import effects


@dataclass(frozen=True)
class Scope:
    releases: Sequence[str] = ()
    environment: str | None = None
    since: datetime | None = None
    # Leave out the runs that have an outcome and are past `recheck_for`.
    only_due: bool = False


@dataclass(frozen=True)
class Candidate:
    run_id: str
    release: str | None
    keys: dict[str, str]
    end_time: datetime | None
    has_top_span: bool
    given_run_id: str | None
    trace_id: str
    superseded: bool
    shares_id: bool
    had_passed: bool
    # Of its latest outcome, if there is one.
    passed: bool | None
    effect: str | None
    observed_at: datetime | None
    expected: str | None
    observed: str | None

    @property
    def exact_id(self) -> str:
        """An outcome for an id that was used again would go to the latest execution, so it must say which."""
        first = self.shares_id and self.run_id == self.given_run_id
        return executions.name(self.run_id, self.trace_id) if first else self.run_id


def find(backend: Backend, contract: Contract, name: str, scope: Scope, now: datetime) -> list[Candidate]:
    check = contract.outcome.checks[name]
    query = duck.load(__package__, "candidates.sql").format(
        check=duck.literal(name),
        source=duck.literal(check.source.label),
        source_keys=_list(check.source.keys),
        selected=" AND ".join([_requires(contract.outcome, name), *_within(scope)]),
        applies=enclosed(contract.applies_to or "true"),
        due=_due(check, now) if scope.only_due else "true",
    )
    rows = backend.sql(query).read_all().to_pylist(maps_as_pydicts="lossy")
    return [Candidate(**row | {"keys": row["keys"] or {}}) for row in rows]


def obstacle(run: Candidate, check: StateCheck, now: datetime) -> tuple[str, str] | None:
    """A reason and its explanation, if the state can say nothing about this run."""
    if not run.has_top_span or run.end_time is None:
        return "unfinished", "the run's top span has not arrived, or has no end time"
    for key in (*check.source.keys, *check.expect.keys):
        if not run.keys.get(key):
            return "no_key", f"the run has no eval.key.{key}; set it in the application"
        if PSEUDONYM.search(run.keys[key]):
            return "redacted_key", f"eval.key.{key} was redacted; add it to redaction.exempt_keys"
    if effects.row_count(check.expect, run.keys) is None:
        return "bad_key", f"the key for expect.rows is not a whole number from 0 to {MAX_ROWS}"
    if run.superseded:
        return "superseded", "a later run has the same keys, so the state would show both"
    if (now - run.end_time).total_seconds() < check.settles_after:
        return "pending", f"the run ended less than {check.settles_after:g}s ago"
    return None


def _list(values: Iterable[str]) -> str:
    return f"[{', '.join(map(duck.literal, values))}]::VARCHAR[]"


def _requires(outcome: Outcome, name: str) -> str:
    families = [family for family, names in outcome.by_family.items() if name in names]
    if not families and name not in outcome.require:
        return "true"
    return (
        f"CASE WHEN list_contains({_list(outcome.by_family)}, task_family) "
        f"THEN list_contains({_list(families)}, task_family) ELSE {name in outcome.require} END"
    )


def _within(scope: Scope) -> Iterable[str]:
    if scope.releases:
        yield f"{first_among(_list(scope.releases))} IS NOT NULL"
    if scope.environment is not None:
        yield f"environment = {duck.literal(scope.environment)}"
    if scope.since is not None:
        yield f"coalesce(start_time, last_received_at) >= {duck.literal(scope.since.isoformat())}::TIMESTAMPTZ"


def _due(check: StateCheck, now: datetime) -> str:
    """An outcome from before the run settled, as when it went on in a later trace, is not the last word."""
    settled = f"epoch(end_time) + {check.settles_after}"
    return f"coalesce(epoch(observed_at) < {settled} OR {now.timestamp()} <= {settled} + {check.recheck_for}, true)"
