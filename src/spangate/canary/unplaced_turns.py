"""Runs that lack both their top span and a conversation id. Each may be a turn of any conversation of its time."""

from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.model import Contract
from spangate.scoring import context
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.selection import Selection
from spangate.store import lookup, parts
from spangate.store.schemas import RUNS
from spangate.store.store import Store

_COLUMNS = ["run_id", "conversation_id", "has_top_span", "user_id", "start_time", "end_time"]
# They are tried all together, and this many also alone, since one stranger's call can use up another's approval.
_MOST_ALONE = 8
# Each violation is evaluated again, so past this many conversations a rate of rules counts them as they stand.
_MOST_CONVERSATIONS = 20


class UnplacedTurns:
    def __init__(self, store: Store, contract: Contract) -> None:
        self._store, self._contract = store, contract
        self._pseudonym = context.of_store(store).pseudonym
        # By the name of a file, which never changes.
        self._in_file: dict[str, pa.Table] = {}

    def doubted(self, scored: pa.Table, selection: Selection) -> list[str]:
        """The scored runs of which such runs could undo every violation that rests on the conversation."""
        looking_back = [rule.id for rule in self._contract.rules if rule.kind.looks_back]
        if not looking_back or self._all().num_rows == 0:
            return []
        broken = lookup.having(scored.select(["run_id", "conversation_id", "violated"]), "violated", looking_back)
        if len(lookup.distinct(broken["conversation_id"])) > _MOST_CONVERSATIONS:
            return []
        runs, steps = parts.find(self._store, "run_id", broken["run_id"])
        doubted = []
        for row in broken.sort_by("run_id").to_pylist():
            run = lookup.having(runs, "run_id", [row["run_id"]])
            rules = [rule for rule in row["violated"] if rule in looking_back]
            if run.num_rows and all(self.may_undo(rule, run, steps, selection) for rule in rules):
                doubted.append(row["run_id"])
        return doubted

    def may_undo(self, rule_id: str, run: pa.Table, steps: pa.Table, selection: Selection) -> bool:
        """Whether the run's violation would no longer be certain if such runs were turns of its conversation."""
        name = run["conversation_id"][0].as_py()
        if name is None or (unplaced := self._all()).num_rows == 0:
            return False
        rule = next(rule for rule in self._contract.rules if rule.id == rule_id)
        turns, their_steps = context.conversations(self._store, run["conversation_id"])
        ids = self._candidates(unplaced, run, turns, rule.kind.looks_ahead)
        found, found_steps = parts.find(self._store, "run_id", ids)
        # Only what they show counts. As partial runs they would put every violation of their time in doubt.
        for column, value in {"conversation_id": name, "evidence": "complete"}.items():
            place = RUNS.get_field_index(column)
            found = found.set_column(place, RUNS.field(place), pa.repeat(value, found.num_rows))
        known_steps = pa.concat_tables([their_steps, found_steps])

        def stands_with(some: list[str]) -> bool:
            known = pa.concat_tables([turns, lookup.having(found, "run_id", some)])
            supposed = context.Context(lambda _: (known, known_steps), self._pseudonym)
            evaluator = Evaluator(self._contract, supposed, [rule])
            findings = evaluator.check(evaluator.select(run, selection), steps).findings
            return "violated" in findings["verdict"].to_pylist()

        alone = [[each] for each in ids[:_MOST_ALONE]] if len(ids) > 1 else []
        return bool(ids) and not all(map(stands_with, [ids, *alone]))

    def _candidates(self, unplaced: pa.Table, run: pa.Table, turns: pa.Table, looks_ahead: bool) -> list[str]:
        """Those within `conversation_timeout` of the conversation that are not another user's, the latest first."""
        pause = timedelta(seconds=self._contract.canary.conversation_timeout)
        own = _times(run)
        if every := own + _times(turns):
            until = max(own) if own and not looks_ahead else max(every) + pause
            start, end = pc.field("start_time"), pc.coalesce(pc.field("end_time"), pc.field("start_time"))
            unplaced = unplaced.filter(start.is_null() | ((end >= min(every) - pause) & (start <= until)))
        if users := lookup.distinct(run["user_id"]).to_pylist() + lookup.distinct(turns["user_id"]).to_pylist():
            unplaced = unplaced.filter(pc.field("user_id").is_null() | pc.field("user_id").isin(users))
        ids: list[str] = unplaced.sort_by([("start_time", "descending")])["run_id"].to_pylist()
        return ids

    def _all(self) -> pa.Table:
        runs = self._store["runs"]
        is_unplaced = pc.field("conversation_id").is_null() & ~pc.field("has_top_span")
        self._in_file = {
            name: self._in_file[name] if name in self._in_file else runs.read(name, _COLUMNS).filter(is_unplaced)
            for name in runs.snapshot().files
        }
        return pa.concat_tables([RUNS.empty_table().select(_COLUMNS), *self._in_file.values()])


def _times(runs: pa.Table) -> list[datetime]:
    return [time for column in ("start_time", "end_time") for time in runs[column].drop_null().to_pylist()]
