"""For each gate and blocker of a contract, the tasks that it takes and the chance of each verdict."""

import math
from dataclasses import dataclass, field

from spangate.contract import metrics
from spangate.contract.claim import CLAIM_RATES
from spangate.contract.metrics import Metric
from spangate.contract.model import Contract
from spangate.contract.thresholds import Gate
from spangate.core.messages import count
from spangate.evidence.reason import shown
from spangate.gate import baseline, percentile_limits, thresholds
from spangate.gate.limits import Limit
from spangate.planning.chances import MOST_TASKS, Experiment
from spangate.reports.plan import GatePlan, PlannedGate
from spangate.scoring.scorecard import heading
from spangate.stats import bounds

# The size at which chances are given when no gate has one of its own.
_DEFAULT_TASKS = 100


@dataclass
class _Row:
    gate: Gate
    metric: Metric
    slices: int
    experiment: Experiment | None = None
    # Of one slice: for a flawless release to pass, and for the assumed one to pass four times in five.
    fewest: int | None = None
    needed: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def needs_bound(self) -> bool:
        return self.experiment is not None and self.experiment.needs_bound

    def to_json(self, tasks: int | None, fallback: int) -> PlannedGate:
        fewest, needed = (size and size * self.slices for size in (self.fewest, self.needed))
        # A gate without a bound is decided on whatever tasks the others take.
        own = needed if self.needs_bound else None
        each = max((tasks or own or max(fallback, needed or 0)) // self.slices, 1)
        return {
            "id": self.gate.name,
            "metric": self.metric.name,
            "limit": _limit_in_words(self.gate, self.metric),
            "slices": self.slices,
            "flawless_tasks_needed": fewest,
            "tasks_needed": needed,
            "at_tasks": each * self.slices if self.experiment else None,
            "chances": self.experiment.chances(each).to_json() if self.experiment else None,
            "notes": self.notes,
        }


def plan(
    contract: Contract,
    true_rate: float,
    tasks: int | None = None,
    slices: int = 1,
    margin: float = baseline.DEFAULT_MARGIN,
) -> GatePlan:
    """`true_rate` is the chance that a run goes right by a gate's own measure. `slices` is for each gate with `by`."""
    blockers = [Gate(id=rule.id, metric=metrics.of_rule(rule.id).name, max=0) for rule in contract.blockers]
    rows = [_row(contract, gate, true_rate, slices) for gate in (*contract.gates, *blockers)]
    sizes = [(row.needed or row.fewest or 0) * row.slices for row in rows if row.needs_bound]
    fallback = max(sizes, default=0) or _DEFAULT_TASKS
    for gate in baseline.implied_gates(contract, margin):
        rows.append(_row(contract, gate, true_rate, slices))
        rows[-1].notes.insert(0, "This gate applies only with --baseline.")
    return {
        **heading(contract),
        "true_rate": true_rate,
        "power": bounds.POWER,
        "gates": [row.to_json(tasks, fallback) for row in rows],
    }


def _row(contract: Contract, gate: Gate, true_rate: float, slices: int) -> _Row:
    metric = contract.metric(gate.metric)
    labels = thresholds.labels_of(gate, metric)
    row = _Row(gate, metric, slices if labels else 1)
    if why := _why_no_plan(contract, gate, metric):
        row.notes.append(f"No plan: {why}.")
        return row
    row.experiment = experiment = _experiment(gate, metric, true_rate, row.slices)
    row.fewest, row.needed = experiment.fewest_tasks(), experiment.tasks_needed()
    row.notes += _assumptions(gate, metric, true_rate)
    if labels and slices == 1:
        row.notes.append(f"The figures are for one {' or '.join(labels)}; give --slices for their number.")
    if gate.where:
        row.notes.append(f"Only tasks where {gate.where} count.")
    if experiment.is_absolute:
        row.notes.append(_on_absolute(experiment.wrong_chance))
    elif row.needed is None:
        row.notes.append(f"No number of tasks up to {MOST_TASKS:,} passes such a release four times in five.")
    elif not experiment.needs_bound:
        row.notes.append("It takes the figure as observed, so a pass on few tasks proves little.")
    return row


def _why_no_plan(contract: Contract, gate: Gate, metric: Metric) -> str | None:
    if metric.form == "lost":
        return "it counts runs that never arrived, which no number of tasks changes"
    if metric.form in ("sum", "mean"):
        return "its chances depend on how widely the values spread, which a rate does not say"
    claim = contract.outcome.claim
    if metric.judge or (claim and claim.judge and metric.name in CLAIM_RATES):
        return (
            "its chances depend on the judge's errors and on how many runs are labelled; see `spangate judge calibrate`"
        )
    if gate.worse_than_baseline and metric.form == "percentile":
        why = "its chances depend on how widely the values spread, which a rate does not say"
        if gate.basis == "point" or metric.order == 100:
            return why
        share = percentile_limits.share_limit(baseline.percentile_limit(gate, metric, 1, 1), metric.order, 0)
        return f"{why}. It takes at least {count(bounds.flawless_tasks_needed(share.value), 'shared task')}"
    return None


def _experiment(gate: Gate, metric: Metric, true_rate: float, slices: int) -> Experiment:
    wrong_chance = {"pass_hat": 1 - true_rate**metric.order, "pass_at": (1 - true_rate) ** metric.order}.get(
        metric.form, 1 - true_rate
    )
    if gate.worse_than_baseline:
        worse = -1 if metric.higher_is_better else 1
        return Experiment(
            lambda _, parts: baseline.limit_of(gate, metric, parts),
            gate.basis,
            slices,
            wrong_chance,
            0,
            worse,
            -1,
            True,
        )

    def limit(runs: int, parts: int) -> Limit:
        own = thresholds.limit_of(gate, metric, parts)
        return percentile_limits.share_limit(own, metric.order, runs) if metric.form == "percentile" else own

    if metric.form == "gap":
        return Experiment(limit, gate.basis, slices, wrong_chance, 0, -1 if gate.min is not None else 1, -1)
    right = 1 if limit(1, 1).side == "min" else 0
    basis = "point" if (metric.form, metric.order) == ("percentile", 100) else gate.basis
    return Experiment(limit, basis, slices, wrong_chance, right, 1 - right)


def _assumptions(gate: Gate, metric: Metric, true_rate: float) -> list[str]:
    rate = shown(true_rate)
    trials = f"Each task has {count(metric.order, 'trial')}, taken as independent and verified {rate} of the time."
    by_form = {
        "percentile": [f"{rate} of runs are taken to be within the limit."],
        "gap": [f"Claims are taken to match the outcome in {rate} of runs, and to widen the gap in the rest."],
        "pass_hat": [trials],
        "pass_at": [trials],
    }
    paired = [f"The baseline is taken to be at {rate} too, and to fail on its own tasks, which is the costly case."]
    return by_form.get(metric.form, []) + (paired if gate.worse_than_baseline else [])


def _on_absolute(wrong_chance: float) -> str:
    if not 0 < wrong_chance < 1:
        return "One task that goes wrong fails it."
    catching = math.ceil(math.log(1 - bounds.POWER) / math.log1p(-wrong_chance))
    return (
        "One task that goes wrong fails it, so more tasks only make it stricter. "
        f"It takes {count(catching, 'task')} to catch a fault in {shown(wrong_chance)} of them four times in five."
    )


def _limit_in_words(gate: Gate, metric: Metric) -> str:
    if gate.worse_than_baseline is None:
        limit = thresholds.limit_of(gate, metric)
        return f"{limit.side} {shown(limit.value, limit.unit)}"
    if metric.form == "percentile":
        return f"margin {gate.worse_than_baseline.margin}"
    return f"margin {shown(gate.worse_than_baseline.allowed(metric), 'points').lstrip('+')}"
