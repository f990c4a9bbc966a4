"""What the store knows of one run. The first look builds indexes, which on a large store takes longer than a page."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa

from spangate.core import duck
from spangate.core.jsontext import rows_of
from spangate.errors import NotFoundError
from spangate.ingest.otlp.schema import SPANS
from spangate.scoring import run_report
from spangate.server.web.background_cache import BackgroundCache, Cached, if_possible, versions
from spangate.store import views
from spangate.store.store import Store
from spangate.trajectory import builder, system_prompts
from spangate.trajectory.sessions import stored as sessions

Json = dict[str, Any]
_MOST_ANCESTORS = 4
_reports, _spans = BackgroundCache[Json](most=32), BackgroundCache[list[Json]](most=4)
_prompts, _conversations = BackgroundCache[dict[int, str]](most=32), BackgroundCache[list[Json]](most=4)


def get(store: Store, run_id: str, deadline: float) -> Cached[Json] | None:
    version = versions(store, "runs", "scores", "outcomes", "verdicts")
    return _reports.get((store, run_id), version, lambda: _describe(store, run_id), deadline)


def conversation(store: Store, name: str, deadline: float) -> Cached[list[Json]] | None:
    version = versions(store, "runs", "scores", "outcomes")
    return _conversations.get((store, name), version, lambda: _describe_conversation(store, name), deadline)


def prompts(store: Store, report: Json, deadline: float) -> Cached[dict[int, str]] | None:
    """The system prompt by step, for the first model call that has one, and for each at which it changes."""
    key, version = (store, report["run"]["run_id"]), (report["run"]["last_received_at"], report["run"]["sampled_at"])
    return _prompts.get(key, version, lambda: _read_prompts(store, report), deadline)


def spans(store: Store, run: Json, deadline: float) -> Cached[list[Json]] | None:
    traces, version = tuple(run["trace_ids"]), (versions(store, "spans", "logs"), run["last_received_at"])
    return _spans.get((store, traces), version, lambda: _read_spans(store, traces), deadline)


def expect(store: Store, run_id: str) -> None:
    """Start on a run that the reader is likely to open next, and once that is known, on its prompts and spans."""
    kept, _ = if_possible(lambda: get(store, run_id, deadline=0))
    if kept:
        if_possible(lambda: prompts(store, kept.value, deadline=0))
        if_possible(lambda: spans(store, kept.value["run"], deadline=0))


def _describe(store: Store, run_id: str) -> Json:
    """With each judge's last word, since a gate on a judge cites runs that may break no rule."""
    try:
        report = run_report.describe(store, run_id)
    except NotFoundError:
        raise NotFoundError(f"there is no run {run_id!r}; one that was just sent takes a few seconds") from None
    rows = store.lookup("verdicts", "run_id").rows([report["run"]["run_id"]]).sort_by("judged_at")
    return report | {"verdicts": list({row["judge"]: row for row in rows.to_pylist()}.values())}


def _describe_conversation(store: Store, name: str) -> list[Json]:
    if found := run_report.of_conversation(store, name) or run_report.of_conversation(store, name.strip()):
        return [dict(report) for report in found]
    raise NotFoundError(f"no run is of the conversation {name!r}")


def _read_prompts(store: Store, report: Json) -> dict[int, str]:
    """A model call whose span has none takes that of the nearest span around it, such as its agent's."""
    spans, logs = (store.lookup(name, "trace_id").rows(report["run"]["trace_ids"]) for name in ("spans", "logs"))
    rows = spans.select(["trace_id", "span_id", "parent_span_id"]).to_pylist()
    places = {(row["trace_id"], row["span_id"]): place for place, row in enumerate(rows)}
    wanted = {step["step"]: places.get((step["trace_id"], step["span_id"])) for step in report["steps"]}
    calls = [step["step"] for step in report["steps"] if step["kind"] == "model"]
    texts: dict[int, str | None] = {}
    for _ in range(_MOST_ANCESTORS):
        new = sorted({place for step in calls if (place := wanted[step]) is not None} - texts.keys())
        if new:
            texts |= zip(new, system_prompts.read(spans.take(new), logs), strict=True)
        for step in calls:
            if (place := wanted[step]) is not None and not texts[place]:
                wanted[step] = places.get((rows[place]["trace_id"], rows[place]["parent_span_id"]))
    given = [(step, text) for step in calls if (place := wanted[step]) is not None and (text := texts.get(place))]
    return dict(next(same) for _, same in groupby(given, itemgetter(1)))


def _read_spans(store: Store, traces: tuple[str, ...]) -> list[Json]:
    """With the log records, each as a span under the one that it names."""
    logged = sessions.logs_as_spans(store, traces, builder.stored_config(store))
    spans = pa.concat_tables([store.lookup("spans", "trace_id").rows(traces), logged])
    query = "FROM spans ORDER BY start_unix_nano, end_unix_nano DESC, span_id"
    with views.over(store, {"spans": spans}, query) as db:
        found = list(rows_of(duck.fetch(db, query)))
    logs = (
        store.lookup("logs", "trace_id")
        .rows(traces)
        .sort_by([("time_unix_nano", "ascending"), ("position", "ascending")])
    )
    known = set(logged["span_id"].to_pylist())
    records = {id_: row for id_, row in zip(sessions.log_ids(logs), rows_of(logs), strict=True) if id_ not in known}
    return found + [_as_span(id_, record) for id_, record in records.items()]


def _as_span(log_id: str, record: Json) -> Json:
    name = record["event_name"] or (record["attributes"] or {}).get("event.name")
    own = {"span_id": log_id, "parent_span_id": record["span_id"], "name": name, "kind": "log record"}
    times = {"start_time": record["time"], "start_unix_nano": record["time_unix_nano"]}
    return dict.fromkeys(SPANS.names) | record | own | times
