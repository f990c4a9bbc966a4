"""The review queue, and the form that labels one run."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from fastapi import Response

from spangate.contract.model import Contract
from spangate.core.messages import suggest, validated
from spangate.errors import MalformedError, NotFoundError
from spangate.judge import review
from spangate.judge.label_files import Label
from spangate.judge.review import NO_CONTRACT, Review
from spangate.server.web import links, reports
from spangate.server.web.background_cache import BackgroundCache, Cached, versions
from spangate.server.web.page_request import Administering, Form, PageRequest, Reading, page_router

Json = dict[str, Any]
router = page_router()
_MOST_STEPS = 500
_ANSWERS = {"pass": True, "fail": False, "none": None}
_review_of = lru_cache(maxsize=1)(Review)
_queues = BackgroundCache[Json](most=8)


@router.get("/review")
def queue(
    visit: Reading, contract: str = "", run: str = "", reviewer: str = "", saved: str = "", unchanged: str = ""
) -> Response:
    store, rules = visit.service.store, _contract(visit, contract)
    shared: Json = {"contract": None if rules is NO_CONTRACT else rules.name, "reviewer": reviewer or None}
    if not run:
        kept = _queue(visit, rules)
        refresh_s = 1 if kept is None or kept.is_old else None
        limits = {"window": review.WINDOW, "history": review.HISTORY}
        shared |= {"saved": saved, "unchanged": unchanged}
        return visit.page("review.html", **shared, kept=kept, limits=limits, refresh_s=refresh_s)
    if (found := reports.get(store, run, visit.deadline)) is None:
        return visit.page("waiting.html", what=f"Run {run}", refresh_s=1)
    return visit.page(
        "review_run.html",
        **shared,
        run=found.value["run"],
        steps=found.value["steps"][:_MOST_STEPS],
        judges=rules.judges,
        labels=_review_of(store).labels_of(found.value["run"]["run_id"]),
    )


@router.post("/review")
def label(visit: Administering, form: Form) -> Response:
    rules, reviewer = _contract(visit, form.get("contract", "")), form.get("reviewer", "").strip()
    if not reviewer:
        raise MalformedError("a label needs its reviewer's name")
    # An empty field deletes a note only if the form showed that note.
    note = form.get("note", "").strip() or ("" if "showed_note" in form else None)
    fields = {"run_id": form.get("run"), "reviewer": reviewer, "note": note}
    labels = []
    for judge in (None, *rules.judges):
        if (answer := form.get("passed" if judge is None else f"judges.{judge}")) is None:
            continue
        if answer not in _ANSWERS:
            raise MalformedError(f"{answer!r:.80} is no answer; {suggest(answer, _ANSWERS)}")
        labels.append((judge, validated(Label, fields | {"passed": _ANSWERS[answer]}, "the form")))
    if not labels:
        raise MalformedError("nothing was saved; go back and answer a question, if only with No opinion")
    reviews = _review_of(visit.service.store)
    before = reviews.labels_of(form["run"])
    if missing := reviews.label(rules, labels, from_queue=True):
        raise NotFoundError(f"there is no run {missing[0]!r}")
    result = {"unchanged" if reviews.labels_of(form["run"]) == before else "saved": form["run"]}
    return visit.redirect(links.to("/review", contract=form.get("contract") or None, reviewer=reviewer, **result))


def _queue(visit: PageRequest, rules: Contract) -> Cached[Json] | None:
    store = visit.service.store
    version = versions(store, "runs", "outcomes", "verdicts", "labels")
    kept = _queues.get((store, rules.hash), version, lambda: _review_of(store).queue(rules), visit.deadline)
    if kept is None or kept.current:
        return kept
    # A reviewer who has just saved must not be offered the same run again.
    runs = kept.value["runs"]
    labels = store.lookup("labels", "run_id").rows([run["run_id"] for run in runs], ["run_id", "labelled_at"])
    done = {label["run_id"] for label in labels.to_pylist() if label["labelled_at"] > kept.as_of}
    left = {"runs": [run for run in runs if run["run_id"] not in done], "waiting": kept.value["waiting"] - len(done)}
    return replace(kept, value=kept.value | left)


def _contract(visit: PageRequest, name: str) -> Contract:
    served = visit.service.contracts.current
    if name and name not in served:
        raise NotFoundError(f"the server has no contract {name!r}; {suggest(name, served)}")
    return served[name] if name else next(iter(served.values()), NO_CONTRACT)
