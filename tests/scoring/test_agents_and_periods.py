import json

import pytest

from spangate.errors import MalformedError
from spangate.store.store import Store
from tests.support import agents
from tests.support.pipeline import cli, contract, score

RULES = contract(**agents.CONTRACT)


@pytest.fixture(scope="module")
def two_agents(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("agents") / "store")
    agents.fill(store)
    return store


@pytest.fixture(scope="module")
def card(two_agents):
    return score(two_agents, RULES, by=["day", "hour"], brief=True)


def test_each_agent_has_its_own_releases_and_keeps_its_run_that_crashed(card):
    runs = {
        (agent, name): each["runs"] for agent, own in card["agents"].items() for name, each in own["releases"].items()
    }
    assert runs == {("billing", "v1"): 8, ("billing", "v2"): 9, (agents.SEARCH, "v2"): 16}
    assert {name: each["runs"] for name, each in card["releases"].items()} == {"v1": 8, "v2": 25}


def test_days_and_hours_are_those_of_utc(card):
    slices = card["agents"]["billing"]["releases"]["v2"]["slices"]
    days = {day: (each["tool_errors"]["count"], each["runs"]) for day, each in slices["day"].items()}
    assert days == {"2026-03-03": (3, 4), "2026-03-04": (3, 5)}
    assert list(slices["hour"])[:2] == ["2026-03-03T00:00Z", "2026-03-03T23:00Z"]


def test_the_terminal_keeps_agents_apart_and_days_in_order(two_agents, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    (rules := tmp_path / "rules.yaml").write_text(json.dumps(agents.CONTRACT))
    lines = cli("score", "--store", two_agents.path, "--rules", rules, "--by", "day", "--brief").stdout.splitlines()
    assert [line.split(" · ")[:3] for line in lines if line.startswith("Release")][:2] == [
        ["Release v1", "agent billing", "8 runs of 8 tasks"],
        ["Release v2", "agent billing", "9 runs of 9 tasks"],
    ]
    assert [line.split()[0][-2:] for line in lines if "2026-03" in line] == ["01", "02", "03", "04"] * 2


@pytest.mark.parametrize(("label", "hint"), [("tenent", "Did you mean 'tenant'"), ("cohort", "has it. Their")])
def test_a_label_that_no_run_has_is_an_error_that_lists_the_labels(two_agents, label, hint):
    with pytest.raises(MalformedError, match=f"{hint}.* labels are tenant, .* release, agent, .*day and hour"):
        score(two_agents, RULES, by=[label], brief=True)
