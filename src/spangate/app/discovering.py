"""Find what goes wrong in a store's runs."""

from typing import Annotated

from pydantic import Field

from spangate.app import operations
from spangate.contract.values import Name, Section
from spangate.errors import NotFoundError
from spangate.insight.discovery import reading
from spangate.insight.discovery.patterns import Patterns
from spangate.maintenance import repairing
from spangate.reports.discovery import Discovery
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.store.store import Store


class DiscoverRequest(Section):
    selection: Selection = EVERYTHING
    top: Annotated[int, Field(ge=1, le=1000)] = 20
    # Examine only this many of the selected runs, the last to start, shared evenly among the agents.
    latest: Annotated[int, Field(ge=1)] | None = None
    # The id of the one pattern to report, with all its runs as examples.
    pattern: Name | None = None


@repairing.repairs_runs
def discover(store: Store, request: DiscoverRequest) -> Discovery:
    operations.refresh(store)
    patterns = Patterns(reading.examine(store, request.selection, request.latest), request.top)
    if request.pattern is None:
        return patterns.report
    runs, flagged = (patterns.listed(f"{request.pattern}.{figure}") for figure in ("runs", "rule_runs"))
    wanted = next((each for each in patterns.report["patterns"] if each["id"] == request.pattern), None)
    if wanted is None or runs is None or flagged is None:
        raise NotFoundError(f"no pattern has the id {request.pattern!r}; give the filters and --top that listed it")
    wanted["example_runs"], wanted["example_steps"] = runs["run_id"].to_list(), runs["step"].to_list()
    wanted["example_rule_runs"] = flagged["run_id"].to_list()
    return patterns.report | {"patterns": [wanted], "more_patterns": 0, "searches": []}
