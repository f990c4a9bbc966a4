from spangate.judge import review
from spangate.judge.label_files import Label
from spangate.judge.recent import Recent
from spangate.judge.review import NO_CONTRACT, Review
from spangate.store import parts
from tests.support.judges import chat, with_judge
from tests.support.pipeline import ingest, query, report
from tests.support.spans import SECOND, START, merged

RULES = with_judge(
    tools={"mutating": "refund"},
    rules=[{"id": "no-deletes", "forbid_tools": "delete"}],
    outcome={"require": "goal_state", "claim": {"answer_matches": "issued"}},
)


def fill(store, runs, first=0):
    """Each is (answer, tools), and starts after the one before."""
    traces = [
        chat(run_id, answer, tools=tools, start=START + number * 10 * SECOND)
        for number, (run_id, (answer, tools)) in enumerate(runs.items(), first)
    ]
    ingest(store, merged(trace.finished() for trace in traces))


def queue(store, rules=RULES):
    return {run["run_id"]: [kind for kind, _ in run["reasons"]] for run in Review(store).queue(rules)["runs"]}


def label(store, run_id, passed, reviewer, judge=None, note=None):
    given = Label(run_id=run_id, passed=passed, reviewer=reviewer, note=note)
    return Review(store).label(RULES, [(judge, given)], from_queue=True)


def test_the_queue_is_ordered_by_risk_and_leaves_out_the_unremarkable(store, endpoint):
    assert queue(store) == {}
    runs = {
        "first": ("Thanks", ["lookup"]),
        "same": ("Thanks", ["lookup"]),
        "rude": ("Go away", ["lookup"]),
        "first-refund": ("Thanks", ["lookup", "refund"]),
        "refund": ("Thanks", ["lookup", "refund"]),
        "twice": ("Thanks, issued", ["lookup", "refund", "refund"]),
        "deleted": ("No", ["delete"]),
    }
    fill(store, runs)
    report(store, *({"run_id": run_id, "passed": run_id != "twice"} for run_id in runs))
    endpoint.judge(store, RULES)
    assert list(queue(store).items()) == [
        ("deleted", ["disagreement", "high impact", "new path"]),
        ("twice", ["disagreement", "disagreement", "high impact", "new path"]),
        ("first-refund", ["high impact", "new path"]),
        ("rude", ["disagreement"]),
        ("first", ["new path"]),
        ("refund", ["high impact"]),
    ]
    assert "rude" not in queue(store, with_judge({"rubric": "Brief."}))
    assert list(queue(store, NO_CONTRACT)) == ["deleted", "twice", "first-refund", "first"]


def test_a_label_is_stored_with_its_disagreements_and_a_split_stays_in_the_queue(store, endpoint):
    fill(store, {"r": ("Thanks, issued", ["refund"])})
    report(store, {"run_id": "r", "passed": False})
    endpoint.judge(store, RULES)
    label(store, "r", False, "ana", note="Ask mia@example.com")
    label(store, "r", False, "ana", "tone")
    assert queue(store) == {}
    label(store, "r", True, "ben")
    assert "r" in queue(store)
    assert query(store, "SELECT reviewer, judge, disagrees_with, left(note, 14) FROM labels ORDER BY labelled_at") == [
        ("ana", None, ["claim", "rules"], "Ask [redacted:"),
        ("ana", "tone", ["judges.tone"], None),
        ("ben", None, ["state", "reviewers.ana"], None),
    ]
    label(store, "r", False, "ben")
    label(store, "r", False, "ben")
    assert queue(store) == {}
    assert label(store, "absent", True, "ana") == ["absent"]
    assert query(store, "SELECT count(*) FROM stored_labels") == [(4,)]


def test_the_queue_reads_only_the_newest_runs(store, monkeypatch):
    monkeypatch.setattr(review, "WINDOW", 2)
    monkeypatch.setattr(review, "HISTORY", 4)
    for number, tool in enumerate(["forgotten", "other", "known", "known", "forgotten"]):
        fill(store, {f"r{number}": ("Thanks", [tool])}, number)
    # A copy of the oldest part has the newest name.
    oldest = min(store["runs"].snapshot().files)
    with store.lock("derive"):
        parts.commit(store, [parts.write(store, store["runs"].stream(oldest), store["steps"].stream(oldest))], [oldest])
    assert Recent(store).newest(3)["run_id"].to_list() == ["r4", "r3", "r2"]
    assert queue(store) == {"r4": ["new path"]}
