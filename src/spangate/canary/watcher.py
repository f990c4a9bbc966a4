"""The urgent path: abort a contract's canaries on blockers, without waiting for a commit or for the backlog."""

import heapq
import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from spangate.canary.blockers import BlockerCheck, Suspect
from spangate.canary.canary import Canary
from spangate.canary.registry import Registry
from spangate.canary.screen import Picked
from spangate.canary.unplaced_turns import UnplacedTurns
from spangate.canary.watermarks import ReceiverWatermarks
from spangate.contract.model import Contract
from spangate.core import clock
from spangate.core.lazy import cached_property
from spangate.evidence.reason import Reason
from spangate.scoring import context
from spangate.store import lookup
from spangate.store.store import Store
from spangate.store.writer import Writer
from spangate.trajectory import builder

_TRACES_AT_ONCE = 500
# Traces that sound runs look like too are gathered for this long. Past the bound, the oldest are left to scoring.
_POSSIBLE_EVERY_S, _MOST_POSSIBLE = 0.4, 5_000
_AT_ONCE = 0


class Watcher:
    """`watch` belongs to one thread. Only it aborts on a blocker, as only it also sees the spans in the log."""

    def __init__(
        self,
        store: Store,
        writer: Writer,
        registry: Registry,
        watermarks: ReceiverWatermarks,
        contract: Contract,
        listening_since: int,
        on_suspect: Callable[[str], None],
    ) -> None:
        """`on_suspect` hears the name of each canary with a violation, unless a later turn may undo it."""
        self._store, self._writer, self._registry, self._watermarks = store, writer, registry, watermarks
        self._contract, self._listening_since, self._on_suspect = contract, listening_since, on_suspect
        self._guard = threading.Lock()
        # When to look at each trace, in microseconds.
        self._due: dict[str, int] = {}
        self._possible: deque[str] = deque(maxlen=_MOST_POSSIBLE)
        self._next_possible = -math.inf

    def notice(self, picked: Picked) -> None:
        self._schedule(picked.likely, _AT_ONCE)
        with self._guard:
            self._possible.extend(picked.possible)

    @property
    def first_due(self) -> float:
        """The earliest time, in microseconds, that the builder must pass for a trace to be looked at."""
        with self._guard:
            return min(self._due.values(), default=math.inf)

    def due_in(self, built_until: int) -> float:
        """The seconds until `watch` has something to do, unless the builder gets further meanwhile."""
        if self.first_due <= built_until:
            return 0
        return max(0, self._next_possible - clock.monotonic()) if self._possible else math.inf

    def watch(self, built_until: int) -> None:
        """Look at the traces that are newly suspect, or whose wait is over.

        Silence counts only up to `built_until`, before which every receiver's spans are in stored runs. Until then,
        another trace of the same run may hold what excuses it.
        """
        since = clock.moment(max(self._listening_since, self._watermarks.view.listening_since))
        waits = (since, self._watermarks.retries_until)
        traces = self._take(built_until)
        try:
            # After taking the traces, so that any canary for which one was scheduled is here.
            if not (canaries := self._canaries()):
                return
            # Made before it is needed, so that the first abort does not wait for it.
            check = self._check
            if not traces:
                return
            built = builder.preview(self._store, traces, self._writer.uncommitted())
            final = self._final(check.suspects(canaries, built.runs, built.steps, *waits), built_until)
            aborted = self._abort(each for each in final if not each.looks_back)
            if any(each.canary not in aborted for each in final):
                # The conversation's other runs come from the tables, which may be behind.
                self._store.absorb_log()
                builder.catch_up(self._store)
                suspects = check.suspects(self._canaries(), built.runs, built.steps, *waits)
                self._abort(self._despite_unplaced(self._final(suspects, built_until), built.runs, built.steps))
        except Exception:
            self._schedule(traces, _AT_ONCE)
            raise

    @cached_property
    def _check(self) -> BlockerCheck:
        return BlockerCheck(self._contract, context.of_store(self._store))

    @cached_property
    def _unplaced(self) -> UnplacedTurns:
        return UnplacedTurns(self._store, self._contract)

    def _canaries(self) -> list[Canary]:
        own = (canary for canary in self._registry.all() if canary.contract.hash == self._contract.hash)
        return [canary for canary in own if canary.is_watched and canary.contract.blockers]

    def _take(self, now: int) -> list[str]:
        with self._guard:
            due = (trace for trace, time in self._due.items() if time <= now)
            traces = heapq.nsmallest(_TRACES_AT_ONCE, due, key=self._due.__getitem__)
            for trace in traces:
                del self._due[trace]
            if self._possible and (traces or clock.monotonic() >= self._next_possible):
                traces += [self._possible.pop() for _ in range(min(len(self._possible), _TRACES_AT_ONCE - len(traces)))]
                self._next_possible = clock.monotonic() + (0 if self._possible else _POSSIBLE_EVERY_S)
        return traces

    def _final(self, suspects: Iterable[Suspect], now: int) -> list[Suspect]:
        """The violations that nothing can undo. The others are looked at again later."""
        final = []
        for suspect in suspects:
            due = clock.microseconds(suspect.certain_at) if suspect.certain_at else now
            if is_final := due <= now:
                final.append(suspect)
            else:
                self._schedule(suspect.trace_ids[:1], due)
            if not suspect.is_obligation or is_final:
                self._on_suspect(suspect.canary)
        return final

    def _despite_unplaced(self, final: list[Suspect], runs: pa.Table, steps: pa.Table) -> Iterator[Suspect]:
        """The first violation of each rule that no turn without its top span could undo. The others hold."""
        canaries, certain = {canary.name: canary for canary in self._canaries()}, set()
        for suspect in final:
            key = (suspect.canary, suspect.reason.id)
            if key in certain or (canary := canaries.get(suspect.canary)) is None:
                continue
            run = lookup.having(runs, "run_id", suspect.reason.example_runs)
            if suspect.looks_back and self._unplaced.may_undo(suspect.reason.id, run, steps, canary.selection):
                # The top span may yet name another conversation, though that grows less likely with time.
                now = clock.now_us()
                age = now - clock.microseconds(run["last_received_at"][0].as_py())
                self._schedule(suspect.trace_ids[:1], now + max(clock.SECOND, age // 4))
            else:
                certain.add(key)
                yield suspect

    def _abort(self, final: Iterable[Suspect]) -> set[str]:
        """Each canary is given the first violation of each rule."""
        reasons: defaultdict[str, dict[str, Reason]] = defaultdict(dict)
        for suspect in final:
            reasons[suspect.canary].setdefault(suspect.reason.id, suspect.reason)
        for name, by_rule in reasons.items():
            self._registry.abort(name, list(by_rule.values()))
        return set(reasons)

    def _schedule(self, traces: Iterable[str], due: int) -> None:
        with self._guard:
            for trace in traces:
                self._due[trace] = min(due, self._due.get(trace, due))
