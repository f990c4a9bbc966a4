from string import Template
from typing import get_args

import pytest

from spangate.server.routes.flagger_routes import Hook
from tests.support.canaries import reaches, status
from tests.support.deployment import DEPLOY, IN_CLUSTER, TOKEN_VARIABLES, documents, guarded_server, send_in_production


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with guarded_server(tmp_path_factory.mktemp("flagger"), in_process=True) as running:
        yield running


class Rollout:
    """The shipped hooks, called in the order of Flagger's scheduler."""

    def __init__(self, server, client, name, checksum, release):
        text = Template((DEPLOY / "flagger/canary.yaml").read_text().replace(IN_CLUSTER, server.http))
        (canary,) = documents(text.substitute(TOKEN_VARIABLES, RELEASE=release, BASELINE="stable"))
        self.analysis = canary["spec"]["analysis"]
        self.hooks = {hook["type"]: hook for hook in self.analysis["webhooks"]}
        self.server = server
        self._client, self._payload = client, {"name": name, "namespace": "prod", "checksum": checksum}
        self.phase, self.weight, self.failed_checks = "Progressing", 0, 0

    def tick(self, times=1):
        for _ in range(times):
            if self.phase == "Progressing":
                self._advance()
        return self.phase

    def _advance(self):
        if self._passes("rollback") or self.failed_checks >= self.analysis["threshold"]:
            self._end("Failed")
        elif not self._passes("rollout" if self.weight else "pre-rollout"):
            self.failed_checks += 1
        elif not self._passes("confirm-traffic-increase"):
            return
        elif self.weight < self.analysis["maxWeight"]:
            self.weight += self.analysis["stepWeight"]
        elif self._passes("confirm-promotion"):
            self._end("Succeeded")

    def _end(self, phase):
        self.phase = phase
        self._passes("post-rollout")

    def _passes(self, kind):
        hook = self.hooks[kind]
        payload = self._payload | {"phase": self.phase, "metadata": hook["metadata"]}
        return self._client.post(hook["url"], json=payload).status_code <= 202


@pytest.fixture
def rollout(server, client):
    return lambda *names: Rollout(server, client, *names)


def ramp(rollout):
    rollout.server.until(lambda: rollout.tick() != "Progressing" or rollout.weight == rollout.analysis["maxWeight"])
    assert (rollout.tick(20), rollout.failed_checks) == ("Progressing", 0)
    return rollout


def promote(server, rollout, name, checksum, release):
    started = ramp(rollout(name, checksum, release))
    send_in_production(server, release, 120)
    reaches(server, f"prod.{name}.{checksum}", "promote")
    return started.tick()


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
