"""Whether one user or conversation decides a canary. Pure.

Its runs are alike, so the tests overstate what they show. The decision is tried again with only its first.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from spangate.canary.evidence import Evidence
from spangate.evidence.rollout_facts import DecidingUser
from spangate.scoring.sample import MOST_EXAMPLES

Gather = Callable[[pl.DataFrame], list[Evidence]]
_OWNERS = ("user", "conversation")
_OBSERVATION = pl.coalesce("unit", "run_id")
# Several probes together can carry a promotion. Each has this share of the runs, and this many times the median's.
_HEAVY_SHARE, _HEAVY_TIMES = 0.1, 10


def on_abort(observations: pl.DataFrame, found: Sequence[Evidence], gather: Gather) -> DecidingUser | None:
    """Limits of zero are not statistical, and a slice by user asks for one user's runs to decide."""
    crossed = [each for each in found if each.crossed_after]
    if not crossed or any(each.signal.allows_none or _is_one_user(each) for each in crossed):
        return None
    for owner, names in _suspects(crossed[:1], toward_abort=True):
        if not any(each.crossed_after for each in gather(_without_repeats(observations, owner, names))):
            return _described(observations, owner, names, "abort")
    return None


def on_promotion(
    observations: pl.DataFrame, found: Sequence[Evidence], gather: Gather, promote_at: float
) -> DecidingUser | None:
    """Without them, each signal that was shown within its limit must still be, and no other may abort."""
    wholes = [each for each in found if each.promotes and not each.signal.allows_none]
    earned = {each.signal.id for each in wholes if each.is_within(promote_at)}
    crossed = {(each.signal.id, each.slice) for each in found if each.crossed_after}
    for owner, names in dict.fromkeys([*_suspects(wholes, toward_abort=False), *_heavy(observations)]):
        for each in gather(_without_repeats(observations, owner, names)):
            aborts = each.crossed_after and (each.signal.id, each.slice) not in crossed
            if aborts or (each.promotes and each.signal.id in earned and not each.is_within(promote_at)):
                return _described(observations, owner, names, "promotion")
    return None


def _is_one_user(found: Evidence) -> bool:
    return (found.slice or "").startswith("user_id=")


def _suspects(found: Sequence[Evidence], toward_abort: bool) -> Iterator[tuple[str, tuple[str, ...]]]:
    """For each signal and release, the user and the conversation with the most observations that point that way."""
    for each in found:
        is_canary = each.runs["is_canary"].to_numpy()
        # The canary's bad runs point toward an abort, and so do the baseline's good ones.
        points = np.where(is_canary == toward_abort, each.bad > 0, each.bad == 0)
        runs = each.runs.filter(points & (np.arange(len(points)) < (each.crossed_after or len(points))))
        for owner in _OWNERS:
            top = (
                _counts(runs, owner).filter(pl.col("count") > 1).unique("is_canary", keep="first", maintain_order=True)
            )
            yield from ((owner, (name,)) for name in top[owner])


def _heavy(observations: pl.DataFrame) -> Iterator[tuple[str, tuple[str, ...]]]:
    own = observations.filter("is_canary")
    for owner in _OWNERS:
        counts = _counts(own, owner)
        typical = np.median([*counts["count"], *[1] * own[owner].null_count()] or [1])
        heavy = counts.filter(pl.col("count") >= max(_HEAVY_SHARE * len(own), _HEAVY_TIMES * float(typical)))
        if len(heavy) > 1:
            yield owner, tuple(heavy[owner])


def _counts(runs: pl.DataFrame, owner: str) -> pl.DataFrame:
    counts = runs.drop_nulls(owner).group_by("is_canary", owner).agg(count=_OBSERVATION.n_unique())
    return counts.sort("count", "is_canary", owner, descending=[True, True, False])


def _without_repeats(observations: pl.DataFrame, owner: str, names: Sequence[str]) -> pl.DataFrame:
    theirs = pl.col(owner).is_in(list(names)).fill_null(False)
    observation = pl.col("observation")
    keep = ~theirs | (observation == observation.first().over("is_canary", owner))
    return observations.with_columns(observation=_OBSERVATION).filter(keep).drop("observation")


def _described(observations: pl.DataFrame, owner: str, names: Sequence[str], decision: str) -> DecidingUser:
    theirs = observations.filter(pl.col(owner).is_in(list(names)))
    among = len(observations.filter(pl.col("is_canary").is_in(theirs["is_canary"].unique().implode())))
    return DecidingUser(
        owner, tuple(names), decision, len(theirs), among, theirs["run_id"].head(MOST_EXAMPLES).to_list()
    )
