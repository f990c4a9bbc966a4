"""One round: ask each check's source about each run, and store what changed."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from spangate.app.backend import Backend
from spangate.contract.checks import Http, Postgres, Python, Sqlite, StateCheck
from spangate.contract.model import Contract
from spangate.core import clock
from spangate.store.outcomes import Outcome
from spangate.verify import candidates, effects, from_http, from_postgres, from_python, from_sqlite
from spangate.verify.candidates import Candidate, Scope
from spangate.verify.changes import alike
from spangate.verify.report import ERROR, Tally
from spangate.verify.source import Reader, SourceError, UnreachableError

_READERS: dict[type, Callable[[Any, StateCheck, Path], AbstractContextManager[Reader]]] = {
    Sqlite: from_sqlite.reader,
    Postgres: from_postgres.reader,
    Http: from_http.reader,
    Python: from_python.reader,
}
_STORED_AT_ONCE = 500


def open_source(check: StateCheck, folder: Path) -> AbstractContextManager[Reader]:
    return _READERS[type(check.source)](check.source, check, folder)


def verify(
    backend: Backend, contract: Contract, folder: Path, scope: Scope, stopped: Callable[[], bool] = lambda: False
) -> dict[str, Any]:
    """`folder` is the contract file's. Once `stopped`, it stores what it has and returns."""
    checks = {}
    for name, check in contract.outcome.checks.items():
        if stopped():
            break
        tally, now, ready = Tally(check.source.label), clock.now(), []
        for run in candidates.find(backend, contract, name, scope, now):
            if obstacle := candidates.obstacle(run, check, now):
                tally.skip(run.run_id, *obstacle)
            else:
                ready.append(run)
        changed = _changed(name, check, folder, ready, tally, stopped)
        while ready and (outcomes := list(islice(changed, _STORED_AT_ONCE))):
            tally.stored += backend.load_outcomes(outcomes)
        checks[name] = tally.to_json()
    return {
        "schema_version": 1,
        "contract": contract.name,
        "contract_hash": contract.hash,
        "errors": sum(check["errors"] for check in checks.values()),
        "checks": checks,
    }


def _changed(
    name: str, check: StateCheck, folder: Path, runs: list[Candidate], tally: Tally, stopped: Callable[[], bool]
) -> Iterator[Outcome]:
    position, names = 0, check.source.keys
    try:
        with open_source(check, folder) as read:
            for position, run in enumerate(runs):  # noqa: B007
                if stopped():
                    return
                asked_at = clock.now()
                try:
                    rows = read({key: run.keys[key] for key in names})
                    result = effects.classify(check.expect, run.keys, rows, run.had_passed)
                except UnreachableError:
                    raise
                except Exception as error:
                    tally.skip(run.run_id, ERROR, _explained(error))
                    continue
                tally.effects[result.effect] += 1
                if not _is_stored(run, result):
                    yield _outcome(name, check, run, result, asked_at)
    except Exception as error:
        for run in runs[position:]:
            tally.skip(run.run_id, ERROR, _explained(error))


def _explained(error: Exception) -> str:
    """A driver's own message may hold a secret."""
    return str(error) if isinstance(error, SourceError) else f"reading the state raised {type(error).__name__}"


def _is_stored(run: Candidate, result: effects.Result) -> bool:
    return (
        (run.passed, run.effect) == (result.effect == "complete", result.effect)
        and alike(json.loads(run.expected or "null"), result.expected)
        and alike(json.loads(run.observed or "null"), result.observed)
    )


def _outcome(name: str, check: StateCheck, run: Candidate, result: effects.Result, asked_at: datetime) -> Outcome:
    # The stored outcome may come from a clock that is ahead, and the latest one counts.
    observed_at = max(asked_at, run.observed_at + timedelta(microseconds=1)) if run.observed_at else asked_at
    return Outcome(
        run_id=run.exact_id,
        check=name,
        passed=result.effect == "complete",
        effect=result.effect,
        expected=result.expected,
        observed=result.observed,
        source=check.source.label,
        release=run.release or None,
        observed_at=observed_at,
    )
