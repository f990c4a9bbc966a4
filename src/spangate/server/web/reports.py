"""What the store knows of one run. The first look builds indexes, which on a large store takes longer than a page."""

from typing import Any

import pyarrow as pa

from spangate.core import duck
from spangate.core.jsontext import rows_of
from spangate.errors import NotFoundError
from spangate.scoring import run_report
from spangate.server.web.background_cache import BackgroundCache, Cached, if_possible, versions
from spangate.store import views
from spangate.store.store import Store
from spangate.trajectory import builder
from spangate.trajectory.sessions import stored as sessions

Json = dict[str, Any]
_reports, _spans = BackgroundCache[Json](most=32), BackgroundCache[list[Json]](most=4)


def get(store: Store, run_id: str, deadline: float) -> Cached[Json] | None:
    version = versions(store, "runs", "scores", "outcomes", "verdicts")
    return _reports.get((store, run_id), version, lambda: _describe(store, run_id), deadline)


def spans(store: Store, run: Json, deadline: float) -> Cached[list[Json]] | None:
    traces, version = tuple(run["trace_ids"]), (versions(store, "spans"), run["last_received_at"])
    return _spans.get((store, traces), version, lambda: _read_spans(store, traces), deadline)


def expect(store: Store, run_id: str) -> None:
    """Start on a run that the reader is likely to open next, and once that is known, on its spans."""
    kept, _ = if_possible(lambda: get(store, run_id, deadline=0))
    if kept:
        if_possible(lambda: spans(store, kept.value["run"], deadline=0))


def _describe(store: Store, run_id: str) -> Json:
    """With each judge's last word, since a gate on a judge cites runs that may break no rule."""
    try:
        report = run_report.describe(store, run_id)
    except NotFoundError:
        raise NotFoundError(f"there is no run {run_id!r}; one that was just sent takes a few seconds") from None
    rows = store.lookup("verdicts", "run_id").rows([report["run"]["run_id"]]).sort_by("judged_at")
    return report | {"verdicts": list({row["judge"]: row for row in rows.to_pylist()}.values())}


def _read_spans(store: Store, traces: tuple[str, ...]) -> list[Json]:
    logged = sessions.logs_as_spans(store, traces, builder.stored_config(store))
    spans = pa.concat_tables([store.lookup("spans", "trace_id").rows(traces), logged])
    query = "FROM spans ORDER BY start_unix_nano, end_unix_nano DESC, span_id"
    with views.over(store, {"spans": spans}, query) as db:
        return list(rows_of(duck.fetch(db, query)))
