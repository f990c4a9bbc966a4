"""Four days of two agents that both have a release v2. Billing's v2, from the third day, fails in 3 runs of 4."""

from datetime import UTC, datetime

from tests.support.pipeline import ingest, report
from tests.support.spans import SECOND, Trace, merged

SEARCH = "search/<b>&?"
CONTRACT = {
    "contract": "shared",
    "rules": [{"id": "one-call", "budget": {"tool_calls": 1}}],
    "outcome": {"require": "goal_state"},
}
_FIRST_DAY_S = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp())
# The first and the last second of a day are among them.
_TIMES_S = (0, 60, 86_000, 86_399)


def fill(store):
    traces, outcomes = [], []
    for agent, service in (("billing", "payments"), (SEARCH, "finder")):
        for day in range(4):
            for number, second in enumerate(_TIMES_S):
                trace = Trace(
                    f"{service}-{day}-{number}",
                    "v1" if agent == "billing" and day < 2 else "v2",
                    {"gen_ai.agent.name": agent, "eval.label.tenant": "ab"[number % 2]},
                    {"service.name": service},
                    start=(_FIRST_DAY_S + day * 86_400 + second) * SECOND,
                )
                fails = agent == "billing" and day >= 2 and number > 0
                for _ in range(1 + fails):
                    trace.tool("charge", error="TimeoutError" if fails else None)
                trace.model("Done", tokens=(10, number), more={"eval.cost.usd": (number + 1) / 100})
                traces.append(trace.finished())
                outcomes.append({"run_id": trace.run_id, "passed": not fails})
    crashed = Trace(None, "v2", resource={"service.name": "payments"}, start=(_FIRST_DAY_S + 3 * 86_400 + 5) * SECOND)
    crashed.tool("charge")
    ingest(store, merged([*traces, crashed.request()]))
    report(store, *outcomes)
