"""Rules with limits, over the runs of a conversation that arrive one at a time."""

from spangate.contract.load import load
from spangate.core import clock
from tests.support import stepped
from tests.support.canaries import declare, reaches, status, write_contract
from tests.support.pipeline import gate, post
from tests.support.spans import SECOND, Trace, as_text, merged

KINDS = {
    "at_most": {"calls": 2, "per": "10m", "key": "pod"},
    "require_approval": {"same": "pod", "uses": 2},
    "require_before": {"earlier": "get", "same": {"pod": "name"}, "within": "30m"},
    "grounded": {"args": "pod", "from": "get", "result": "crashing"},
}
RULES = [
    {"id": kind, "severity": "blocker", kind: {"tool": "delete", "scope": "conversation", **keys}}
    for kind, keys in KINDS.items()
]
# For each release: the minutes of its deletes, its approvals, and the field that lists the pod.
RELEASES = {
    "sound": ((1, 2, 12), 2, "crashing"),
    "at_most": ((1, 2, 10), 2, "crashing"),
    "require_approval": ((1, 2, 12), 1, "crashing"),
    "require_before": ((1, 2, 40), 2, "crashing"),
    "grounded": ((1, 2, 12), 2, "healthy"),
}


def conversation(release, start):
    minutes, approvals, field = RELEASES[release]
    first, *others = turns = [
        Trace(f"{release}-{minute}", release, {"gen_ai.conversation.id": release}, start=start + minute * 60 * SECOND)
        for minute in (0, *minutes)
    ]
    first.tool("get", {"name": "web-1"}, {"crashing": [], field: ["web-1"]})
    said = {"tool": "delete", "decision": "approved", "arguments": as_text({"pod": "web-1"})}
    for _ in range(approvals):
        first.span("review", {f"eval.approval.{key}": value for key, value in said.items()})
    for turn in others:
        turn.tool("delete", {"pod": "web-1"}, "deleted")
    return [turn.finished() for turn in turns]


def test_each_rule_aborts_its_canary_and_fails_its_gate_once_a_late_run_shows_the_excess(store, tmp_path):
    path = write_contract(tmp_path / "c.yaml", rules=RULES)

    def broken(release):
        coverage = gate(server.service.store, load(path), release)["coverage"]
        return [rule for rule, found in coverage.items() if found["violated"] or found["unknown"]]

    with stepped.running(store.path, path) as server:
        for release in RELEASES:
            declare(server, release, release)
        turns = list(
            zip(*(conversation(release, clock.now_us() * 1000 - 3600 * SECOND) for release in RELEASES), strict=True)
        )
        for batch in (turns[0], turns[1] + turns[3]):
            post(server, merged(batch)).raise_for_status()
            server.step(60)
        assert [status(server, release)["decision"] for release in RELEASES] == ["hold"] * 3 + ["abort"] * 2
        assert broken("at_most") == []
        # The last run has been scored, and only this earlier one puts it over the limit.
        post(server, merged(turns[2])).raise_for_status()
        for kind in KINDS:
            reasons = reaches(server, kind, "abort")["reasons"]
            assert [reason["id"] for reason in reasons if reason["decision"] == "abort"] == [kind]
        assert status(server, "sound")["decision"] == "hold"
        assert broken("at_most") == ["at_most"]
