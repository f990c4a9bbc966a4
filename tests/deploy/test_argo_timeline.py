"""The example Rollout from start to end, with its delays and intervals."""

import pytest

from tests.support.argo import Try
from tests.support.canaries import reaches, status
from tests.support.deployment import free_port, guarded_server, send_in_production


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with guarded_server(tmp_path_factory.mktemp("argo"), in_process=True) as running:
        yield running


@pytest.fixture
def nobody():
    return f"http://127.0.0.1:{free_port()}"


def abort(server, release):
    server.client.post(f"/api/canaries/prod.agent.stable.{release}/abort", json={}).raise_for_status()


def test_a_good_release_waits_at_its_step_then_takes_all_traffic(server, client):
    rollout = Try(server, client, "good")
    assert (rollout.wait(750), rollout.weight) == ("Progressing", 30)
    send_in_production(server, "good", 120)
    reaches(server, "prod.agent.stable.good", "promote")
    assert (rollout.wait(100), rollout.weight) == ("Progressing", 60)
    assert (rollout.wait(600), rollout.weight) == ("Healthy", 100)
    assert status(server, "prod.agent.stable.good")["closed_at"]


@pytest.mark.parametrize("after_s", [1, 3, 39, 41])
def test_an_abort_is_obeyed_within_five_seconds_and_a_retry_at_once_is_not_failed_by_it(server, client, after_s):
    rollout = Try(server, client, release := f"after-{after_s}")
    assert rollout.wait(after_s) == "Progressing"
    abort(server, release)
    assert (rollout.wait(5), rollout.weight) == ("Degraded", 0)
    assert Try(server, client, release).wait(50) == "Progressing"


def test_an_early_abort_that_an_outage_hides_is_obeyed_afterwards(server, client, nobody):
    rollout = Try(server, client, "hidden")
    rollout.wait(1)
    abort(server, "hidden")
    rollout.base = nobody
    assert rollout.wait(20) == "Progressing"
    rollout.base = None
    assert rollout.wait(20) == "Degraded"


def test_a_restart_aborts_nothing_and_five_minutes_of_outage_do(server, client, nobody):
    rollout = Try(server, client, "outage")
    for rollout.base, seconds in ((None, 45), (nobody, 280), (None, 15), (nobody, 280)):
        assert rollout.wait(seconds) == "Progressing"
    assert rollout.wait(30) == "Degraded"

    assert Try(server, client, "outage").wait(5) == "Progressing"
    assert server.client.get("/api/rollouts/prod.agent.stable.outage").json()["name"] == "prod.agent.stable.outage"


def test_a_canary_that_cannot_be_declared_is_given_up_in_twenty_seconds(server, client, nobody):
    rollout = Try(server, client, "undeclared")
    rollout.base = nobody
    assert (rollout.wait(20), rollout.wait(1)) == ("Progressing", "Degraded")
