"""Gates on a sum or a mean."""

import pytest

from spangate.errors import SpangateError
from tests.support.evidence import decide, load, run
from tests.support.pipeline import contract, score


def release(name, costs):
    traces = [run(f"{name}-{task}", release=name, task_id=str(task)) for task in range(len(costs))]
    for trace, cost in zip(traces, costs, strict=True):
        trace.model("Done", more={"gen_ai.usage.cost": cost})
    return traces


def verdicts(store, name, *gates, **options):
    found = decide(store, release=name, keys={"gates": [g | {"id": str(n)} for n, g in enumerate(gates)]}, **options)
    return [reason["decision"] for reason in found["gates"][: len(gates)]]


def test_an_unknown_cost_can_keep_a_pass_back_and_cannot_hide_a_fail(store):
    load(store, *release("known", [1.0, 2.0, 3.0]), *release("open", [1.0, 5.0, None]))
    gates = [{"metric": metric, "max": most} for metric, most in (("cost_usd_sum", 6), ("cost_usd_sum", 5.9))]
    gates += [{"metric": "cost_usd_mean", "max": most} for most in (2, 1.9)]
    assert verdicts(store, "known", *gates) == ["pass", "fail", "pass", "fail"]
    assert verdicts(store, "open", *gates) == ["inconclusive", "fail", "inconclusive", "fail"]
    card = score(store, contract(), brief=True)["releases"]["open"]
    assert (card["cost_usd_sum"], card["cost_usd_mean"], card["budgets"]["cost_usd"]["unknown"]) == (6, 3, 1)


def test_a_mean_against_the_baseline_needs_a_paired_test(store):
    base = [1.0 + task % 5 for task in range(20)]
    sets = {"same": base, "dearer": [cost * 1.3 for cost in base], "one outlier": [12.0, *base[1:]]}
    load(store, *release("base", base), *(trace for name, costs in sets.items() for trace in release(name, costs)))
    limit = {"metric": "cost_usd_mean", "worse_than_baseline": {"margin": "10%"}}
    found = {name: verdicts(store, name, limit, limit | {"basis": "point"}, baseline="base") for name in sets}
    assert found == {"same": ["pass", "pass"], "dearer": ["fail", "fail"], "one outlier": ["inconclusive", "fail"]}
    with pytest.raises(SpangateError, match="compare the mean"):
        contract(gates=[limit | {"metric": "cost_usd_sum"}])
