"""Get one judge's verdict on each of some runs: from the store if it has one for that content, else from the model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import polars as pl

from spangate.contract.model import Contract
from spangate.core import clock
from spangate.judge import prompt, records, reply
from spangate.judge.client import Client
from spangate.judge.prompt import Transcript
from spangate.store.store import Store
from spangate.trajectory.build_config import Price

# Verdicts are stored this many at a time, which is the most that a crash can waste.
BATCH = 100
# Fewer runs that the budget refuses may just be long ones.
_ENOUGH_REFUSALS = 10
_SHARED = ("served_model", "passed", "correct", "grounded", "reason", "cited_steps")
_LONGEST_DETAIL = 2000

Row = dict[str, Any]
# Takes a judge's name, how many of its runs are done, and how many there are.
Progress = Callable[[str, int, int], None]


class Asking:
    def __init__(self, store: Store, contract: Contract, name: str, client: Client, price: Price | None) -> None:
        self._store, self._name, self._client, self._price = store, name, client, price
        self._judge, self._on_claims = contract.judges[name], prompt.reads_claims(contract, name)
        self._hash = prompt.judge_hash(self._judge, self._on_claims)
        self._stored: records.Verdicts | None = records.Verdicts(store, self._hash)
        self._fresh: dict[str, Row] = {}
        self._counts: Counter[str] = Counter()
        self._unknown: Counter[str] = Counter()

    def about(self, run_ids: Sequence[str], concurrency: int, progress: Progress) -> dict[str, Any]:
        """Counts the runs that got a new verdict, a cached one, an unknown one by cause, or none."""
        done = self._stored.current(pl.Series(run_ids, dtype=pl.String)) if self._stored else {}
        pending = [run_id for run_id in run_ids if run_id not in done]
        with ThreadPoolExecutor(concurrency) as pool:
            for start in range(0, len(pending), BATCH):
                progress(self._name, start, len(pending))
                if not self._batch(pool, pending[start : start + BATCH]) or self._client.stopped:
                    self._counts["left"] += len(pending[start + BATCH :])
                    break
        return {
            "judge_hash": self._hash,
            "judged": self._counts["judged"],
            "cached": self._counts["cached"] + len(done),
            "unknown": dict(self._unknown.most_common()),
            "left": self._counts["left"],
        }

    def _batch(self, pool: ThreadPoolExecutor, run_ids: list[str]) -> bool:
        """False once the budget is used up."""
        place = {run_id: index for index, run_id in enumerate(run_ids)}
        rows: list[Row] = []
        alike: defaultdict[str, list[Transcript]] = defaultdict(list)
        for transcript in sorted(records.transcripts(self._store, run_ids), key=lambda each: place[each.run_id]):
            if transcript.obstacle:
                self._unknown[transcript.obstacle] += 1
            elif known := self._fresh.get(transcript.hash) or (self._stored and self._stored.on(transcript)):
                rows.append(self._row(transcript, {key: known[key] for key in _SHARED}))
                self._counts["cached"] += 1
            else:
                alike[transcript.hash].append(transcript)
        futures = [pool.submit(self._ask, group[0]) for group in alike.values()]
        try:
            answered = [future.result() is not None for future in futures]
        except BaseException:
            self._client.stop("it was interrupted")
            raise
        finally:
            # What has been paid for is kept, also after Ctrl-C.
            for group, future in zip(alike.values(), futures, strict=True):
                rows += self._spread(group, None if future.exception() else future.result())
            records.append(self._store, "verdicts", rows)
        return any(answered) or len(answered) < _ENOUGH_REFUSALS

    def _ask(self, transcript: Transcript) -> tuple[Row, str | None] | None:
        """The verdict's columns, and why it is unknown if it is."""
        messages = prompt.messages(self._judge, transcript, self._on_claims)
        answer = self._client.ask(self._judge.model, messages, self._price)
        if answer is None:
            return None
        verdict = reply.Verdict(answer.problem) if answer.problem else reply.parse(answer.text, transcript.steps)
        passed = verdict.correct if self._on_claims else verdict.passed
        found = asdict(verdict) | {"passed": passed, "served_model": answer.served_model}
        # A cut could leave a part of a secret that redaction no longer knows.
        if 0 < len(answer.detail) <= _LONGEST_DETAIL:
            found["reason"] = f"{verdict.reason}: {answer.detail}"
        if answer.usage:
            found |= answer.usage._asdict() | {"cost_usd": self._price and answer.usage.cost(self._price)}
        return found, verdict.reason if verdict.passed is None else None

    def _spread(self, group: list[Transcript], result: tuple[Row, str | None] | None) -> list[Row]:
        if result is None:
            self._counts["left"] += len(group)
            return []
        found, problem = result
        shared = {key: found[key] for key in _SHARED}
        if problem:
            self._unknown[problem] += len(group)
        else:
            self._counts.update(judged=1, cached=len(group) - 1)
            self._fresh[group[0].hash] = shared
            if self._stored and found["served_model"] != self._stored.served_model:
                self._stored = None
        return [self._row(group[0], found), *(self._row(other, shared) for other in group[1:])]

    def _row(self, transcript: Transcript, found: Row) -> Row:
        return found | {
            "run_id": transcript.run_id,
            "judge": self._name,
            "judge_version": self._judge.version,
            "judge_hash": self._hash,
            "model": self._judge.model,
            "content_hash": transcript.hash,
            "judged_at": clock.now_us(),
        }
