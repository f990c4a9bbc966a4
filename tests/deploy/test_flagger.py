from typing import get_args

import pytest

from spangate.server.routes.flagger_routes import Hook
from tests.support.canaries import reaches, status
from tests.support.deployment import guarded_server, send_in_production
from tests.support.flagger import Rollout


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with guarded_server(tmp_path_factory.mktemp("flagger"), in_process=True) as running:
        yield running


@pytest.fixture
def rollout(server, client):
    return lambda *names: Rollout(server, client, *names)


def ramp(rollout):
    rollout.server.until(lambda: rollout.tick() != "Progressing")
    assert (rollout.tick(5), rollout.weight, rollout.failed_checks) == ("WaitingPromotion", 30, 0)
    return rollout


def promote(server, rollout, name, checksum, release):
    started = ramp(rollout(name, checksum, release))
    send_in_production(server, release, 120)
    reaches(server, f"prod.{name}.{checksum}", "promote")
    return started.tick(3)


def test_the_file_has_every_hook(rollout):
    assert set(rollout("any", "c", "r").hooks) == set(get_args(Hook))


def test_a_good_release_waits_for_evidence_then_succeeds_and_is_closed(server, rollout):
    assert promote(server, rollout, "good", "c1", "g1") == "Succeeded"
    assert status(server, "prod.good.c1")["closed_at"]


def test_an_abort_rolls_back_and_a_retry_is_a_new_attempt(server, rollout):
    first = ramp(rollout("bad", "c1", "b1"))
    send_in_production(server, "b1", 1, tool="delete")
    reaches(server, "prod.bad.c1", "abort")
    assert first.tick() == "Failed"
    ramp(rollout("bad", "c1", "b1"))
    assert status(server, "prod.bad.c1.attempt-2")["decision"] == "hold"


def test_a_promoted_release_that_flagger_rolls_back_is_aborted(server, rollout):
    started = ramp(rollout("undone", "c1", "u1"))
    send_in_production(server, "u1", 120)
    reaches(server, "prod.undone.c1", "promote")
    started.failed_checks = started.analysis["threshold"]
    assert started.tick() == "Failed"
    ended = status(server, "prod.undone.c1")
    assert (ended["decision"], ended["reasons"][0]["id"], bool(ended["closed_at"])) == ("abort", "rollback", True)
    flag = server.client.post("/ofrep/v1/evaluate/flags/prod.undone.c1", json={"context": {"targetingKey": "ana"}})
    assert flag.json()["value"] == "stable"
    assert ramp(rollout("undone", "c2", "u1")).weight


def test_a_rollout_that_fails_before_it_is_declared_leaves_an_earlier_promotion(server, rollout):
    assert promote(server, rollout, "again", "c1", "a1") == "Succeeded"
    undeclared = rollout("again", "c1", "a1")
    undeclared.failed_checks = undeclared.analysis["threshold"]
    assert (undeclared.tick(), status(server, "prod.again.c1")["decision"]) == ("Failed", "promote")


def test_a_canary_aborted_and_closed_by_hand_still_rolls_back(server, rollout):
    started = ramp(rollout("manual", "c1", "m1"))
    for action in ("abort", "close"):
        server.client.post(f"/api/canaries/prod.manual.c1/{action}", json={}).raise_for_status()
    assert started.tick(20) == "Failed"


def test_a_new_revision_cannot_borrow_the_release_of_the_primary(server, rollout):
    assert promote(server, rollout, "stale", "c1", "s1") == "Succeeded"
    forgotten = rollout("stale", "c2", "s1")
    forgotten.tick()
    send_in_production(server, "s1", 120)
    server.until(lambda: forgotten.tick() != "Progressing")
    assert (forgotten.phase, forgotten.weight) == ("Failed", 0)

    assert promote(server, rollout, "stale", "c3", "s2") == "Succeeded"
    assert ramp(rollout("stale", "c4", "s1")).weight


def test_outages_add_up_to_a_rollback_and_nothing_advances_meanwhile(server, rollout):
    started = rollout("flaky", "c1", "f1")
    server.until(lambda: started.tick() and started.weight)
    with started.outage():
        assert (started.tick(6), started.weight) == ("Progressing", 10)
    assert (started.tick(), started.failed_checks) == ("Progressing", 6)
    with started.outage():
        started.tick(4)
    assert (started.tick(), status(server, "prod.flaky.c1")["decision"]) == ("Failed", "abort")


def test_no_traffic_moves_while_the_declaration_fails(rollout):
    unheard, refused = rollout("unheard", "c1", "n1"), rollout("refused", "c1", "n1")
    refused.hooks["pre-rollout"]["metadata"]["token"] = "wrong"
    with unheard.outage():
        for each in (unheard, refused):
            assert (each.tick(10), each.weight, each.tick()) == ("Progressing", 0, "Failed")


def test_a_revision_that_another_interrupts_is_closed_without_an_abort(server, rollout):
    ramp(rollout("busy", "c1", "i1"))
    ramp(rollout("busy", "c2", "i2"))
    first = status(server, "prod.busy.c1")
    assert (first["decision"], bool(first["closed_at"])) == ("hold", True)
    assert not status(server, "prod.busy.c2")["closed_at"]


@pytest.mark.parametrize(("phase", "decision"), [("Failed", "abort"), ("Succeeded", "promote")])
def test_an_end_that_is_lost_in_an_outage_is_made_up_by_the_next_revision(server, rollout, phase, decision):
    name, release = f"lost-{decision}", f"l1-{decision}"
    started = ramp(rollout(name, "c1", release))
    send_in_production(server, release, 120)
    reaches(server, f"prod.{name}.c1", "promote")
    if phase == "Succeeded":
        assert started.tick() == "Promoting"
    with started.outage():
        assert started.tick(11) == phase
    assert not status(server, f"prod.{name}.c1")["closed_at"]
    rollout(name, "c2", "l2", release if phase == "Succeeded" else "stable").tick()
    ended = status(server, f"prod.{name}.c1")
    assert (ended["decision"], bool(ended["closed_at"])) == (decision, True)


def test_an_abort_whose_end_is_lost_costs_one_retry(server, rollout):
    first = ramp(rollout("twice", "c1", "t1"))
    server.client.post("/api/canaries/prod.twice.c1/abort", json={}).raise_for_status()
    with first.outage():
        assert first.tick(11) == "Failed"
    assert rollout("twice", "c1", "t1").tick() == "Failed"
    ramp(rollout("twice", "c1", "t1"))


def test_an_abort_after_flagger_began_to_promote_stays_an_abort(server, rollout):
    started = ramp(rollout("late", "c1", "z1"))
    send_in_production(server, "z1", 120)
    reaches(server, "prod.late.c1", "promote")
    assert started.tick() == "Promoting"
    server.client.post("/api/canaries/prod.late.c1/abort", json={}).raise_for_status()
    assert (started.tick(2), status(server, "prod.late.c1")["decision"]) == ("Succeeded", "abort")
