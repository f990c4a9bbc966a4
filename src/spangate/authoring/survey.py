"""What some stored runs have in common, as far as a draft contract needs it."""

from dataclasses import dataclass
from typing import Any

from spangate.app import operations
from spangate.core import duck
from spangate.core.messages import suggest
from spangate.errors import NotFoundError
from spangate.scoring.selection import Selection
from spangate.store.store import Store

_SPENT = {
    "tool_calls": "tool_calls",
    "tokens": "input_tokens + output_tokens",
    "cost_usd": "cost_usd",
    "duration": "duration_s",
}


@dataclass(frozen=True)
class Tool:
    name: str
    runs: int
    exemplars: int
    arguments: list[str]


@dataclass(frozen=True)
class Survey:
    runs: int
    tasks: int
    # The runs that show what is right: the verified ones, or if there is none, the complete ones.
    exemplars: frozenset[str]
    verified: int
    agents: list[str | None]
    has_conversations: bool
    has_claims: bool
    tools: list[Tool]
    # (tool, earlier)
    precedences: list[tuple[str, str]]
    # The most that an exemplar spent, for each measure that all of them recorded.
    spent: dict[str, float]
    duration_p95: float | None
    # How many runs have each check.
    checks: dict[str, int]


def take(store: Store, selection: Selection) -> Survey:
    with operations.connect(store) as db:
        values = duck.Parameters()
        chosen = f"SELECT run_id FROM stored_runs AS run WHERE {selection.condition(values)}"
        db.register("chosen", duck.fetch(db, chosen, values))
        db.execute(duck.load(__package__, "survey.sql"))

        def rows(query: str) -> list[tuple[Any, ...]]:
            return db.execute(query).fetchall()

        ((runs, tasks, verified, threads, claims, duration_p95),) = rows("""
            SELECT
                count(*), count(DISTINCT coalesce(task_id, run_id)), countif(verified), count(DISTINCT thread),
                count(claimed_success), quantile_disc(duration_s, 0.95)
            FROM surveyed
        """)
        exemplars = frozenset(run_id for (run_id,) in rows("SELECT run_id FROM exemplars"))
        if not exemplars:
            releases = [name for (name,) in rows("SELECT DISTINCT release FROM runs WHERE release NOTNULL ORDER BY 1")]
            raise NotFoundError(_why_none(selection, releases))
        most = ", ".join(f"CASE WHEN count({sql}) = count(*) THEN max({sql}) END" for sql in _SPENT.values())
        spent = zip(_SPENT, rows(f"SELECT {most} FROM exemplars")[0], strict=True)
        checks = "SELECT check_name, count(*) FROM outcomes SEMI JOIN surveyed USING (run_id) GROUP BY 1 ORDER BY 1"
        return Survey(
            runs=runs,
            tasks=tasks,
            exemplars=exemplars,
            verified=verified,
            agents=[agent for (agent,) in rows("SELECT DISTINCT agent FROM surveyed ORDER BY 1")],
            has_conversations=threads < runs,
            has_claims=claims > 0,
            tools=[Tool(*row) for row in rows("FROM tools_seen ORDER BY name")],
            precedences=[(tool, earlier) for tool, earlier in rows("FROM precedences ORDER BY ALL")],
            spent={name: value for name, value in spent if value},
            duration_p95=duration_p95,
            checks=dict(rows(checks)),
        )


def _why_none(selection: Selection, releases: list[str]) -> str:
    for release in selection.releases:
        if release not in releases:
            return f"the store has no release {release!r}; {suggest(release, releases)}"
    return "there is no complete run to draft from; load some, or widen the filters"
