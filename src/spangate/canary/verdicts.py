"""A signal's evidence, in words."""

import math

import numpy as np

from spangate.canary.evidence import Evidence
from spangate.core.messages import count
from spangate.evidence.reason import Reason, shown
from spangate.stats.percentiles import percentile

_LARGEST_SHOWN = 1e9


def describe(found: Evidence, decision: str, up_to: int | None = None) -> Reason:
    """`up_to` says how many runs to speak of, where that is not all."""
    signal, metric = found.signal, found.signal.metric
    values, is_canary = found.runs["value"].to_numpy()[:up_to], found.runs["is_canary"].to_numpy()[:up_to]
    value, measured = _measure(found, values[is_canary], "the first " if up_to and is_canary.sum() > 1 else "")
    limit: float | None
    if signal.limit:
        limit, target = signal.limit.value, str(signal.limit)
    else:
        before, theirs = _measure(found, values[~is_canary])
        allowed = signal.margin.allowed(metric, before or 0) if signal.margin else 0
        limit = None if before is None else before + (allowed if signal.high_is_bad else -allowed)
        margin = shown(allowed, "points" if metric.form == "rate" else metric.unit).lstrip("+")
        target = f"a margin of {margin} from the baseline" + ("" if before is None else f"'s {theirs}")
        if signal.strata and not found.slice:
            target += f", comparing within each {' and '.join(signal.strata)}"
    if value is not None and (units := _units(found, up_to)):
        measured += f", weighed as {count(units, 'unit')},"
    against = _odds(found.against[: np.searchsorted(found.after, len(values), "right")])
    if decision in ("abort", "alert"):
        sentence = f"{measured} is past {target}" + ("" if signal.allows_none else ", by more than chance explains")
    elif decision == "promote":
        sentence = f"{measured} is shown to be within {target}"
    elif not is_canary.any():
        sentence = "no run is counted yet"
    elif value is None:
        sentence = f"{measured}, and unknown runs count against promotion"
    else:
        sentence = f"{measured} so far. Promotion needs it shown to be within {target}"
    where = f" for {found.slice}" if found.slice else ""
    return Reason(
        signal.id,
        decision,
        metric.name,
        f"{metric.name}{where}: {sentence}.",
        value,
        limit=limit,
        slice=found.slice,
        example_runs=[] if decision == "promote" else found.examples(up_to),
        evidence=against / math.exp(found.abort_at),
    )


def overall(found: Evidence) -> str:
    """The signal's value over all the canary's counted runs."""
    return _measure(found, found.runs.filter("is_canary")["value"].to_numpy())[1]


def _measure(found: Evidence, values: np.ndarray, which: str = "") -> tuple[float | None, str]:
    runs = f"{which}{count(len(values), 'run')}"
    metric, known = found.signal.metric, values[~np.isnan(values)]
    unknown = f", {len(values) - len(known):,} unknown" if len(known) < len(values) else ""
    if len(known) == 0:
        return None, f"unknown in {'all of ' * (len(values) > 1)}{runs}"
    if metric.form == "percentile":
        value = percentile(known, 0, metric.order).value or 0.0
        return value, f"{shown(value, metric.unit)} (over {runs}{unknown})"
    value = float(known.sum() / len(values))
    return value, f"{shown(value)} ({int(known.sum()):,} of {runs}{unknown})"


def _units(found: Evidence, up_to: int | None) -> int | None:
    """How many users or conversations the canary's runs are of, where some have several."""
    own = found.runs[:up_to].filter("is_canary")["unit"]
    units = own.drop_nulls().n_unique() + own.null_count()
    return units if units < len(own) else None


def _odds(logs: np.ndarray) -> float:
    return math.exp(min(logs[-1], math.log(_LARGEST_SHOWN))) if len(logs) else 1.0
