"""What some stored runs have in common, as far as a draft contract needs it."""

from dataclasses import dataclass
from typing import Any

from spangate.core import duck
from spangate.core.messages import suggest
from spangate.errors import NotFoundError
from spangate.gate.trials import JOURNAL, RESPONSE, STATE
from spangate.insight.drafting import declarations, effects
from spangate.insight.drafting.effects import Effect, Usage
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
    # The exemplars that use it, those in which it ran, and its calls in them.
    exemplars: int
    ran_in: int
    calls: int
    arguments: list[str]
    effect: Effect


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
    has_approvals: bool
    # For each (tool, earlier), the tool's arguments that repeat one of the earlier call's, each with its name there.
    precedences: dict[tuple[str, str], dict[str, str]]
    # The most that an exemplar spent, for each measure that all of them recorded.
    spent: dict[str, float]
    duration_p95: float | None
    # How many runs have each check.
    checks: dict[str, int]


def take(db: duck.Connection, store: Store, selection: Selection) -> Survey:
    """`db` has the store's views."""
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
    # A contract that required the scenario runner's own records would verify no run outside it.
    checks = f"""
        SELECT check_name, count(*) FROM outcomes JOIN surveyed USING (run_id)
        WHERE scenario_set_version IS NULL OR check_name NOT IN ('{JOURNAL}', '{STATE}', '{RESPONSE}')
        GROUP BY 1 ORDER BY 1
    """
    approvals = "SELECT 1 FROM steps SEMI JOIN surveyed USING (run_id) WHERE kind = 'approval' OR decision NOTNULL"
    declared = declarations.read(store, [declarations.Call(*row) for row in rows("FROM latest_calls ORDER BY ALL")])
    precedences: dict[tuple[str, str], dict[str, str]] = {pair: {} for pair in rows("FROM precedences ORDER BY ALL")}
    for tool, earlier, own, other in rows(
        "FROM shared_values ORDER BY argument, argument <> earlier_argument, earlier_argument"
    ):
        precedences[tool, earlier].setdefault(own, other)
    return Survey(
        runs=runs,
        tasks=tasks,
        exemplars=exemplars,
        verified=verified,
        agents=[agent for (agent,) in rows("SELECT DISTINCT agent FROM surveyed ORDER BY 1")],
        has_conversations=threads < runs,
        has_claims=claims > 0,
        tools=[
            Tool(name, used, kept, ran, calls, arguments, effects.of_tool(name, declared[name], Usage(*usage)))
            for name, used, kept, ran, calls, arguments, *usage in rows("FROM tools_seen ORDER BY name")
        ],
        has_approvals=bool(rows(f"{approvals} LIMIT 1")),
        precedences=precedences,
        spent={name: value for name, value in spent if value},
        duration_p95=duration_p95,
        checks=dict(rows(checks)),
    )


def _why_none(selection: Selection, releases: list[str]) -> str:
    for release in selection.releases:
        if release not in releases:
            return f"the store has no release {release!r}; {suggest(release, releases)}"
    return "there is no complete run to draft from; load some, or widen the filters"
