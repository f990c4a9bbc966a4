from functools import partial

import pytest

from tests.support import argo
from tests.support.argo import ROLLOUT
from tests.support.canaries import reaches, status
from tests.support.deployment import TOKENS, endpoint, free_port, send_in_production


@pytest.fixture
def rollout(server, client):
    """One try of the example Rollout: its metrics, by name."""
    return partial(argo.metrics, server, client)


def test_a_good_release_holds_then_succeeds_and_is_closed(server, rollout):
    metrics = rollout("good")
    assert metrics["declare"].measure() == "Successful"
    assert metrics["promoted"].measure(10) == "Running"
    send_in_production(server, "good", 120)
    reaches(server, "prod.agent.stable.good", "promote")
    assert metrics["promoted"].measure(3) == "Successful"
    assert metrics["watch"].measure(40) == "Running"
    assert metrics["close"].measure() == "Successful"
    assert status(server, "prod.agent.stable.good")["closed_at"]

    again = rollout("good")
    assert (again["declare"].measure(), again["promoted"].measure(10)) == ("Successful", "Running")


def test_an_abort_fails_and_a_retry_is_a_new_attempt(server, rollout):
    metrics = rollout("bad")
    assert (metrics["declare"].measure(), metrics["watch"].measure()) == ("Successful", "Running")
    send_in_production(server, "bad", 1, tool="delete")
    reaches(server, "prod.agent.stable.bad", "abort")
    metrics["declare"].measure()
    assert [metrics[name].measure() for name in ("watch", "promoted", "close")] == ["Failed"] * 3

    retry = rollout("bad")
    assert (retry["declare"].measure(), retry["watch"].measure(3)) == ("Successful", "Running")
    assert status(server, "prod.agent.stable.bad.attempt-2")["decision"] == "hold"
    assert status(server, "prod.agent.stable.bad")["decision"] == "abort"


def test_an_abort_in_the_first_seconds_fails_its_own_try_and_no_later_one(server, rollout):
    metrics = rollout("early")
    assert (metrics["declare"].measure(), metrics["watch-start"].measure()) == ("Successful", "Running")
    server.client.post("/api/canaries/prod.agent.stable.early/abort", json={}).raise_for_status()
    assert metrics["watch-start"].measure() == "Failed"

    retry = rollout("early")
    web = retry["watch-start"].spec["provider"]["web"]
    web["url"] = web["url"].replace("ended_within=15", "ended_within=0")
    assert retry["watch-start"].measure(3) == "Running"
    assert (retry["declare"].measure(), retry["watch-start"].measure(20)) == ("Successful", "Successful")


def test_the_first_watch_lasts_until_the_second_begins(rollout):
    first, second = (rollout("covered")[name].spec for name in ("watch-start", "watch"))
    delay, interval, begins = (
        int(each[:-1]) for each in (first["initialDelay"], first["interval"], second["initialDelay"])
    )
    assert delay + (first["count"] - 1) * interval >= begins


def test_an_undo_skips_the_canary():
    assert 0 < ROLLOUT["spec"]["rollbackWindow"]["revisions"] <= ROLLOUT["spec"]["revisionHistoryLimit"]


def test_a_release_can_return_against_another_baseline(rollout):
    assert [rollout("back", baseline)["declare"].measure() for baseline in ("a", "b")] == ["Successful"] * 2


def test_a_hold_that_outlasts_the_step_is_no_success(rollout):
    metrics = rollout("slow")
    metrics["declare"].measure()
    step = metrics["promoted"]
    assert step.spec["count"] == step.spec["inconclusiveLimit"]
    step.spec |= {"count": 20, "inconclusiveLimit": 20}
    assert (step.measure(19), step.measure()) == ("Running", "Inconclusive")


@pytest.mark.parametrize(
    ("code", "body"), [(200, b""), (204, b""), (200, b"<html>"), (200, b"{}"), (500, b'{"action": "promote"}')]
)
def test_an_empty_or_failed_reply_never_succeeds(rollout, code, body):
    with endpoint(code, body) as (address, _):
        phases = {name: metric.measure(40, address) for name, metric in rollout("unheard").items()}
    assert "Successful" not in phases.values()
    assert phases["watch"] != "Running"


@pytest.mark.parametrize("lenient", [False, True])
def test_a_wrong_token_no_declaration_or_no_server_is_an_error(rollout, lenient):
    refused = rollout("refused", tokens=dict.fromkeys(TOKENS, "wrong"), lenient=lenient)
    assert {metric.measure(40) for metric in refused.values()} == {"Error"}
    assert rollout("undeclared", lenient=lenient)["promoted"].measure(40) == "Error"
    nobody = f"http://127.0.0.1:{free_port()}"
    assert {metric.measure(40, nobody) for metric in rollout("down", lenient=lenient).values()} == {"Error"}


def test_stray_empty_replies_do_not_promote_where_argo_takes_them_for_success(rollout):
    metrics = rollout("stray", lenient=True)
    metrics["declare"].measure()
    with endpoint() as (address, _):
        for _ in range(3):
            assert (metrics["promoted"].measure(2, address), metrics["promoted"].measure()) == ("Running", "Running")


def test_nothing_reads_an_attempt_while_it_may_still_be_undeclared(rollout):
    specs = {name: metric.spec for name, metric in rollout("timed").items()}
    retries, pause_s = specs["declare"]["consecutiveErrorLimit"], 10
    longest_s = (retries + 1) * specs["declare"]["provider"]["web"]["timeoutSeconds"] + retries * pause_s
    assert min(int(specs[name]["initialDelay"].removesuffix("s")) for name in ("watch", "promoted")) > longest_s
