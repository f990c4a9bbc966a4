"""Who did what to a canary, and how the people on call hear of it."""

import json
from pathlib import Path

import pytest

from spangate.app import settings
from spangate.app.server_settings import WebhookSettings
from spangate.canary.canary import Declaration
from spangate.canary.registry import Registry
from spangate.errors import SpangateError
from spangate.evidence.reason import Reason
from spangate.server import child
from spangate.server.access import Access
from spangate.server.metrics import Metrics
from spangate.server.sign_outs import SignOuts
from spangate.server.webhooks import Outbox
from tests.support.canaries import write_contract
from tests.support.deployment import endpoint
from tests.support.pipeline import cli, contract, eventually

ANA, ADMIN = "a-token-that-is-anas", "the-shared-admin-token"
ACCESS = f'[access]\nadmin_token = "{ADMIN}"\ntokens.ana = {{role = "admin", token = "{ANA}"}}\n'


def test_each_act_records_who_did_it_and_its_alert_links_to_the_page(store):
    rules = write_contract(Path("refund.yaml"))
    with endpoint() as (address, received):
        hook = f'webhooks = [{{url = "{address}", format = "slack"}}]'
        Path("spangate.toml").write_text(f'public_url = "https://gate.example.com/"\n{hook}\n{ACCESS}')
        with child.running(store.path, "--rules", rules) as server:
            ana, admin = ({"Authorization": f"Bearer {token}"} for token in (ANA, ADMIN))
            declared = {"contract": "refund", "release": "v2"}
            server.client.put("/api/canaries/c", json=declared, headers=ana).raise_for_status()
            form = {"reason": "Wrong refunds", "name": "Bo"}
            assert server.client.post("/canaries/c/abort", data=form, headers=admin).status_code == 303
            assert "by Bo, as the admin token" in server.client.get("/canaries/c", headers=ana).text
            eventually(lambda: len(received) == 2)
    cli("canary", "close", "c", "--store", store.path)
    declarer, aborter, closer = (event.detail["by"] for event in Registry(store).events())
    assert (declarer, aborter, closer.endswith(", on the store")) == ("ana", "Bo, as the admin token", True)
    title, reason, link = json.loads(received[1])["text"].splitlines()
    assert (title.endswith(aborter), reason, link) == (True, "Wrong refunds", "<https://gate.example.com/canaries/c>")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ACCESS.replace(ANA, ADMIN), "share a token"),
        ('public_url = "gate.example.com"', "a scheme and a host"),
        ('webhooks = [{url = "https://example.com", format = "pagerduty"}]', "integration key"),
    ],
)
def test_unusable_settings_are_refused(text, words):
    Path("spangate.toml").write_text(text)
    with pytest.raises(SpangateError, match=words):
        settings.load({})


def test_a_sign_out_outlasts_a_restart_and_ends_one_session(store):
    Path("spangate.toml").write_text(ACCESS)
    ended, other = (Access(settings.load({}).access, "127.0.0.1").session(ANA) for _ in range(2))
    SignOuts(store).add(ended)
    assert (ended in SignOuts(store), other in SignOuts(store)) == (True, False)


def paged(store, address):
    """Delivers an alert, its resolution and an abort."""
    registry, hook = Registry(store), WebhookSettings(url=address, format="pagerduty", secret="k" * 32)
    outbox = Outbox(store, registry, hook, Metrics(), "https://gate.example.com")
    registry.declare("c" * 300, Declaration(contract="r", release="v2"), {"r": contract()})
    reason = Reason("outcome", "abort", "verified_completion", "Too few. " * 200)
    for firing in (True, False):
        registry.alert("c" * 300, reason, firing)
    registry.abort("c" * 300, [reason])
    outbox.deliver()
    outbox.deliver()
    return outbox


def test_pagerduty_gets_an_incident_for_each_trouble_and_hears_when_it_ends(store):
    with endpoint(202) as (address, received):
        assert paged(store, address).owed == 0
    alert, resolved, abort = map(json.loads, received)
    assert [each["event_action"] for each in (alert, resolved, abort)] == ["trigger", "resolve", "trigger"]
    assert alert["dedup_key"] == resolved["dedup_key"] != abort["dedup_key"]
    assert (abort["routing_key"], abort["payload"]["severity"]) == ("k" * 32, "critical")
    assert len(abort["dedup_key"]) <= 255
    assert len(abort["payload"]["summary"]) <= 1024
    assert abort["links"][0]["href"] == f"https://gate.example.com/canaries/{'c' * 300}"


@pytest.mark.parametrize(("status", "sent", "owed"), [(429, 1, 3), (400, 3, 0)])
def test_pagerduty_events_wait_their_turn_unless_they_are_invalid(store, status, sent, owed):
    with endpoint(status) as (address, received):
        assert (paged(store, address).owed, len(received)) == (owed, sent)
