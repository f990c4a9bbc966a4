"""Are the runs that count the runs that happened?"""

from collections.abc import Collection, Iterator
from datetime import timedelta
from fnmatch import fnmatchcase

import polars as pl

from spangate.contract import syntax
from spangate.core import clock, duck, near_names
from spangate.core.messages import count, listed
from spangate.evidence.concern import Concern
from spangate.evidence.reason import shown
from spangate.evidence.subject import Subject, examples
from spangate.scoring.left_out import NO_RELEASE, NOT_APPLICABLE
from spangate.scoring.sample import MOST_EXAMPLES
from spangate.scoring.selection import STARTED

# A run without a release may be from the same rollout if it came at most this long before the release's first.
_BEFORE_FIRST = timedelta(hours=1)
_CHOOSE_AN_AGENT = "Choose one with applies_to in the contract, or with --agent."
_SERVICE = pl.col("origin").str.split("/").list.first()


def left_out_runs(subject: Subject) -> pl.DataFrame:
    """The release's runs that do not count, and those without a release that may be its own."""
    others = pl.DataFrame(subject.left_out).filter((pl.col("release") == subject.release) | pl.col("release").is_null())
    others = others.filter(~pl.col("run_id").is_in(subject.runs.own_ids(others["run_id"]).implode()))
    if others.is_empty():
        return others.with_columns(same_service=False)
    origins = list(subject.runs.counts("origin"))
    names = {*subject.runs.counts("agent"), *(origin.partition("/")[0] for origin in origins)}

    def is_ours(column: pl.Expr) -> pl.Expr:
        present = others.select(column.unique()).to_series().drop_nulls()
        near = [a for a in present if any(near_names.same_service(name, a) for name in names)]
        return column.is_in(pl.Series(near, dtype=pl.String).implode()).fill_null(False)

    others = others.with_columns(same_service=is_ours(_SERVICE) | is_ours(pl.col("agent")))
    first = pl.lit(subject.runs.select(started=STARTED)["started"]).min()
    timely = pl.max_horizontal("started", "last_received_at") >= first - _BEFORE_FIRST
    # Without its top span, a run from the release's own deployment counts as lost instead.
    lost = ~pl.col("has_top_span") & pl.col("origin").is_in(pl.Series(origins, dtype=pl.String).implode())
    may_be_ours = (pl.col("why") == NO_RELEASE) & pl.col("same_service") & timely & ~lost
    return others.filter(pl.col("release").is_not_null() | may_be_ours)


def left_out(subject: Subject) -> Iterator[Concern]:
    others = left_out_runs(subject).filter("same_service").sort("run_id")
    for why, about, cause, fix in (
        (NOT_APPLICABLE, "applies_to", "are left out by applies_to", "If they are this agent's, widen applies_to."),
        (NO_RELEASE, "no_release", "name no release", "Set service.version wherever the agent runs."),
    ):
        if len(runs := others.filter(why=why)):
            breaking = runs.drop_nulls("broken_blocker")
            agents = listed(runs["agent"].fill_null("(none)").unique().sort())
            blockers = listed(breaking["broken_blocker"].unique().sort())
            yield Concern(
                "doubt" if len(breaking) else "warning",
                f"Of the same service's runs, {len(runs):,} {cause} and do not count (agent {agents})."
                + (f" {len(breaking):,} of them would break the blocker {blockers}." if len(breaking) else ""),
                fix,
                (breaking if len(breaking) else runs)["run_id"].head(MOST_EXAMPLES).to_list(),
                about,
            )


def pooled_agents(subject: Subject) -> Iterator[Concern]:
    if subject.from_runner:
        return
    # Without its top span, a run may have its service's name or a sub-agent's. A trial that was killed has none.
    is_named = "has_top_span AND (agent NOTNULL OR evidence = 'complete')"
    agents = dict(subject.runs.where(is_named).by("agent"))
    before = dict(subject.baseline.where(is_named).by("agent")) if subject.baseline else {}
    compared = syntax.comparisons(syntax.of_expression(subject.contract.applies_to or "true"))
    chosen = [text for read, text in compared if read.column == "agent"]

    def are_pooled(names: Collection[str]) -> bool:
        return len(names) > 1 and not all(any(fnmatchcase(agent, name) for name in chosen) for agent in names)

    if agents and are_pooled(before) and (others := [name for name in before if name not in agents]):
        is_compared = not subject.rollout or any(limit.worse_than_baseline is not None for limit in subject.limits)
        yield Concern(
            "doubt" if is_compared else "warning",
            f"The baseline counts {count(len(before), 'agent')} together, and this release has no run of "
            f"{listed(others)}.",
            _CHOOSE_AN_AGENT,
            examples(before[others[0]]),
            "baseline",
        )
    if not are_pooled(agents):
        return
    alone, sizes = subject.passes_alone, [f"{name} ({count(len(runs), 'run')})" for name, runs in agents.items()]
    weak = [name for name, runs in agents.items() if alone and not alone(runs)]
    yield Concern(
        "doubt" if weak else "warning",
        f"{count(len(agents), 'agent')} share this release and are counted together: {listed(sizes)}."
        + (f" Alone, {listed(weak)} would not pass." if weak else ""),
        _CHOOSE_AN_AGENT,
        examples(agents[weak[0]], "passed IS false") or examples(agents[weak[0]]) if weak else [],
    )


def sampled(subject: Subject) -> Iterator[Concern]:
    if runs := subject.runs.where("sample_probability < 1"):
        chances = subject.runs.select(chance="coalesce(sample_probability, 1)")["chance"]
        yield Concern(
            "warning",
            f"{len(runs):,} of {count(len(subject.runs), 'run')} were sampled before they arrived. Rates are weighed "
            f"for that, but blockers saw only about {shown(len(chances) / float((1 / chances).sum()))} of what ran.",
            "Send spangate every trace, and sample only what goes elsewhere.",
            examples(runs),
        )


def copied_runs(subject: Subject) -> Iterator[Concern]:
    """A bound takes each run without a task id as new evidence. Live traffic is the population, however alike."""
    if subject.rollout or all(gate.basis == "point" for gate in subject.contract.gates):
        return
    runs = subject.runs.where("task_id IS NULL")
    if 2 * len(runs) < len(subject.runs):
        return
    runs = runs.where("request_hash IS NOT NULL")
    requests = runs.select(asked="request_hash[1]", user="request_hash[2]")
    distinct = requests.n_unique()
    if 2 * (copies := len(runs) - distinct) >= len(subject.runs) and copies > 1:
        yield Concern(
            "warning",
            f"{count(len(runs), 'run')} have no task id and make only {count(distinct, 'different request')}, so they "
            "prove less than the bounds suppose.",
            "Give repeats of one task the same eval.task.id.",
            examples(runs.keep(requests.is_duplicated())),
        )


def bad_clock(subject: Subject) -> Iterator[Concern]:
    if runs := subject.runs.where("clock_problem IS NOT NULL"):
        first = examples(runs)
        problem = runs.where(f"run_id = {duck.literal(first[0])}").select(problem="clock_problem").item()
        yield Concern(
            "warning",
            f"The times of {len(runs):,} of {count(len(subject.runs), 'run')} cannot be trusted, so they count by when "
            f"they arrived: {problem}.",
            "Check the sender's clock, and that it gives times in nanoseconds.",
            first,
        )


def unread(subject: Subject) -> Iterator[Concern]:
    if subject.unread:
        yield Concern(
            "doubt",
            f"This store cannot be written from here, and {subject.unread}.",
            "Decide through the server, or where the store is writable.",
        )


def damaged_log(subject: Subject) -> Iterator[Concern]:
    """Nothing says whose the lost records were. They could be a release's first runs, or any later ones."""
    if not subject.losses:
        return
    first = subject.runs.select(first=f"least({STARTED}, last_received_at)")["first"].sort()[0]
    # The scenario runner would have missed its first runs.
    earliest = clock.microseconds(first if subject.from_runner else first - _BEFORE_FIRST)
    for loss in subject.losses:
        if subject.rollout or loss.until >= earliest:
            yield Concern(
                "doubt",
                f"This release may lack runs or outcomes: {loss.cause}.",
                f"To go on, {loss.fix}",
                about=loss.name,
            )


def stale_runs(subject: Subject) -> Iterator[Concern]:
    if subject.stale:
        yield Concern(
            "warning",
            "An earlier version of spangate built these runs, and may have read less from their spans.",
            "Run any command where the store is writable, which builds them again.",
        )


def reused_run_id(subject: Subject) -> Iterator[Concern]:
    """Taken as one run, an earlier attempt's lookup or approval could cover for a retry that lacks it."""
    if subject.rollout or not subject.contract.outcome.required_anywhere:
        return
    runs = subject.runs.where(
        "restarted_at NOTNULL AND task_id NOTNULL AND evidence = 'complete' AND verified IS NOT true"
    )
    if runs:
        yield Concern(
            "doubt" if runs.where("verified IS NULL") else "warning",
            f"In {count(len(runs), 'run')}, a later trace with the same id may be a retry, and no outcome verifies the "
            "two as one run.",
            "Give each attempt its own eval.run.id, or link the trace that resumes a run to the one before.",
            examples(runs),
        )
