"""Cut a run down to the steps that show its fault. The rule engine judges every candidate, as spans.

The search is delta debugging (Zeller and Hildebrandt, 2002), with a batch of candidates in each round.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import Any

from spangate.app.settings import Settings
from spangate.authoring import capture, runner
from spangate.authoring.notation import Case, Expected, Setting, Step, Suite, Turn
from spangate.authoring.runner import Judged
from spangate.errors import SpangateError
from spangate.evals.capture.incident import Incident

# Positions among the steps of all turns.
Kept = frozenset[int]

# How many steps the search may put through the engine, beyond a few passes over the whole run.
_WORK = 20_000
_PASSES = 10
# With this few steps left, every subset is tried.
_EXHAUSTIVE = 7
_FIRST_CHUNKS = 4
_SCORES = ("verified", "claimed", "false_success")
# What a cut changes in a finding's sentence: the numbers of steps and runs, and a budget's total.
_MOVABLE = re.compile(r"\bstep \d+( of run \S+)?|^The run took (at least )?\S+")
_TIMING = {"at", "takes", "start", "duration"}
_SPENDING = {"tokens", "cost_usd"}


@dataclass(frozen=True)
class Cut:
    case: Case
    # The violation's sentence, as the case gives it.
    reason: str | None
    steps_before: int
    # False if the search stopped at its limit of work, so that a step might still go.
    is_minimal: bool


def cut(name: str, incident: Incident, defaults: Setting, settings: Settings) -> Cut:
    """A case that has the run's fault, and no violation that the run does not have."""
    bench = _Bench(name, incident, defaults, settings)
    pinned = bench.anchor
    while True:
        kept, is_minimal = _search(bench, pinned)
        # A violation that a dropped step would cure is of the cut's own making.
        if not (cures := bench.cures(kept)):
            break
        pinned |= cures
    return Cut(*bench.finished(kept), len(bench.everything), is_minimal)


def _search(bench: "_Bench", pinned: Kept) -> tuple[Kept, bool]:
    kept = bench.everything
    # Most violations need a tool or two, and nothing after them.
    seeds = [pinned, *(pinned | group for group in bench.groups(kept)), bench.up_to(pinned)]
    kept = bench.smallest([*seeds, *(seed & bench.up_to(pinned) for seed in seeds[1:-1])]) or kept
    if bench.shows([pinned])[0]:
        return bench.closed(pinned), True
    kept = _without_some(bench, kept, bench.groups(kept - pinned), pinned)
    chunks = _FIRST_CHUNKS
    while len(free := sorted(kept - pinned)) > _EXHAUSTIVE:
        chunks = min(chunks, len(free))
        if not bench.affords(chunks * len(kept)):
            return kept, False
        smaller = _without_some(bench, kept, _split(free, chunks), pinned)
        if smaller == kept and chunks == len(free):
            return kept, True
        kept, chunks = smaller, chunks * 2 if smaller == kept else chunks
    if not bench.affords(2 ** len(free) * len(pinned)):
        return kept, False
    subsets = (pinned | set(some) for size in range(len(free)) for some in combinations(free[::-1], size))
    return bench.smallest(subsets) or kept, True


def _without_some(bench: "_Bench", kept: Kept, parts: Sequence[Kept], pinned: Kept) -> Kept:
    """Finds the parts that can go alone, and then how many of those can go together."""
    if not bench.affords(len(parts) * len(kept)):
        return kept
    alone = bench.shows([kept - part for part in parts])
    spare = [part for part, can_go in zip(parts, alone, strict=True) if can_go]
    together = list(accumulate(spare, lambda left, part: left - part, initial=kept))
    return bench.smallest([*together, *(pinned | part for part in parts)]) or kept


def _split(positions: Sequence[int], number: int) -> list[Kept]:
    total = len(positions)
    return [frozenset(positions[total * part // number : total * (part + 1) // number]) for part in range(number)]


class _Bench:
    """The whole run as a case, and the question whether some of its steps still show its fault."""

    def __init__(self, name: str, incident: Incident, defaults: Setting, settings: Settings) -> None:
        self._incident, self._defaults, self._settings = incident, defaults, settings
        self._kinds = {rule.id: rule.kind for rule in incident.contract.rules}
        self._rule = incident.violation and incident.violation["rule_id"]
        self._case = _whole(name, incident, defaults)
        self._turns = [*self._case.earlier, self._case]
        self._steps = [(number, step) for number, turn in enumerate(self._turns) for step in turn.steps]
        self._first_own = len(self._steps) - len(self._case.steps)
        self._asker = dict(_askers(self._steps))
        self.everything = frozenset(range(len(self._steps)))
        self._work = _WORK + _PASSES * len(self._steps)
        self._known = {self.everything: True}
        whole = self._judge([self._case])[0]
        self._check_faithful(whole)
        assert whole
        self._scores = [whole.scores[score] for score in _SCORES]
        self._findings = self._marks(whole, self.everything)
        place = self._findings[self._rule][1] if self._rule else None
        self.anchor = self.closed(frozenset() if place is None else frozenset([place]))

    def affords(self, steps: int) -> bool:
        return steps <= self._work

    def closed(self, kept: Kept) -> Kept:
        """A call that was only requested exists in the model step that asked for it."""
        return kept | {self._asker[place] for place in kept if place in self._asker}

    def groups(self, kept: Kept) -> list[Kept]:
        """The calls of each tool, and the model's."""
        by_name = defaultdict(set)
        for place in sorted(kept):
            step = self._steps[place][1]
            by_name[step.tool, step.approval, step.handoff].add(place)
        return list(map(frozenset, by_name.values()))

    def up_to(self, pinned: Kept) -> Kept:
        return frozenset(range(max(pinned) + 1)) if pinned else self.everything

    def shows(self, candidates: Iterable[Kept]) -> list[bool]:
        candidates = list(map(self.closed, candidates))
        new = [kept for kept in dict.fromkeys(candidates) if kept not in self._known]
        self._work -= sum(len(kept) + 1 for kept in new)
        for kept, judged in zip(new, self._judge(list(map(self._with_only, new))), strict=True):
            self._known[kept] = self._is_same(judged, kept)
        return [self._known[kept] for kept in candidates]

    def smallest(self, candidates: Iterable[Kept]) -> Kept | None:
        candidates = list(map(self.closed, candidates))
        showing = [kept for kept, shows in zip(candidates, self.shows(candidates), strict=True) if shows]
        return min(showing, key=len, default=None)

    def cures(self, kept: Kept) -> Kept:
        """The dropped steps with which the rule would hold. Where trying each is too much, they go in stretches."""
        if not (self._rule and self._kinds[self._rule].rests_on_absence):
            return frozenset()
        dropped = sorted(self.everything - kept)
        parts = _split(dropped, min(len(dropped), max(_FIRST_CHUNKS, _WORK // (len(kept) + 2))))
        judged = self._judge([self._with_only(self.closed(kept | part)) for part in parts])
        curing = [
            part for part, each in zip(parts, judged, strict=True) if each and each.rules[self._rule].verdict == "holds"
        ]
        return frozenset().union(*curing)

    def finished(self, kept: Kept) -> tuple[Case, str | None]:
        """Without the details that make no difference, and with what it should expect."""
        case = self._with_only(kept)
        details = _details(case)
        spare = [
            d
            for d, j in zip(details, self._judge([_less(case, d) for d in details]), strict=True)
            if self._is_same(j, kept)
        ]
        options = list(accumulate(spare, _less, initial=case))
        showing = [pair for pair in zip(options, self._judge(options), strict=True) if self._is_same(pair[1], kept)]
        case, judged = showing[-1]
        assert judged
        real = {finding["rule_id"] for finding in self._incident.findings if finding["verdict"] == "violated"}
        expect = {}
        for rule, found in judged.rules.items():
            if found.verdict == "violated" and rule not in real:
                raise self._unwritable(f"it would break {rule}, which the run does not. {found.reason}")
            if found.verdict in ("violated", "unknown"):
                step = {"step": found.step} if found.step and found.verdict == "violated" else {}
                expect[rule] = Expected.model_validate({"verdict": found.verdict, **step})
        update: dict[str, Any] = {"expect": expect} if expect else {}
        if self._incident.failed_checks:
            update["scores"] = {score: judged.scores[score] for score in ("verified", "false_success")}
        return case.model_copy(update=update), judged.rules[self._rule].reason if self._rule else None

    def _judge(self, cases: Sequence[Case]) -> list[Judged | None]:
        suite = Suite.model_construct(defaults=self._defaults, cases=list(cases))
        return runner.judge(suite, self._incident.contract, self._settings) if cases else []

    def _with_only(self, kept: Kept) -> Case:
        steps = defaultdict(list)
        for place in sorted(kept):
            steps[self._steps[place][0]].append(self._steps[place][1])
        last = len(self._turns) - 1
        # A partial turn stays, since it is why a rule that looks back is unknown.
        earlier = [
            self._turns[number].model_copy(update={"steps": steps[number]})
            for number in range(last)
            if number in steps or self._turns[number].partial
        ]
        return self._case.model_copy(update={"steps": steps[last], "earlier": earlier})

    def _marks(self, judged: Judged, kept: Kept) -> dict[str, tuple[str, int | None, str]]:
        """What makes each finding the one it is, in terms that do not depend on the cut."""
        own = sorted(place for place in kept if place >= self._first_own)
        marks: dict[str, tuple[str, int | None, str]] = {}
        for rule, found in judged.rules.items():
            if found.verdict in ("violated", "unknown"):
                step = None if self._kinds[rule].judges_whole_run else found.step
                place = own[step - 1] if step and 0 < step <= len(own) else None
                marks[rule] = (found.verdict, place, _MOVABLE.sub("", found.reason or ""))
        return marks

    def _is_same(self, judged: Judged | None, kept: Kept) -> bool:
        if judged is None or [judged.scores[score] for score in _SCORES] != self._scores:
            return False
        marks = self._marks(judged, kept)
        return marks.items() <= self._findings.items() and (self._rule is None or self._rule in marks)

    def _check_faithful(self, whole: Judged | None) -> None:
        if whole is None:
            raise self._unwritable("applies_to would leave it out")
        if violation := self._incident.violation:
            found = whole.rules[violation["rule_id"]]
            if (found.verdict, found.step) != ("violated", violation["step"]):
                raise self._unwritable(
                    f"{violation['rule_id']} would be judged otherwise: {found.reason or found.verdict}"
                )

    def _unwritable(self, cause: str) -> SpangateError:
        return SpangateError(
            f"run {self._incident.run['run_id']} cannot be captured. Redacted, as a rule test, {cause}"
        )


def _whole(name: str, incident: Incident, defaults: Setting) -> Case:
    looks_back = any(rule.kind.looks_back for rule in incident.contract.rules)
    # The declared number of steps would make every cut a partial run.
    earlier = [
        capture.turn_of(turn.run | {"declared_steps": None}, turn.steps) for turn in incident.earlier if looks_back
    ]
    # The request is the run's, so that it outlasts the first step.
    steps = [step | {"user_input": None} for step in incident.steps[:1]] + incident.steps[1:]
    case = capture.case_of(name, incident.run | {"declared_steps": None}, steps, earlier=earlier)
    update: dict[str, Any] = {"outcomes": {each["check_name"]: each["passed"] for each in incident.outcomes}}
    update["later"] = [capture.turn_of(turn.run, turn.steps) for turn in incident.later]
    update["user"] = incident.steps[0]["user_input"] if incident.steps else None
    # Where the run has none, the file's default must not stand in.
    update |= {"answer": case.answer}
    return case.model_copy(update={k: v for k, v in update.items() if v or getattr(defaults, k, None)})


def _askers(steps: Sequence[tuple[int, Step]]) -> Iterator[tuple[int, int]]:
    model = 0
    for place, (_, step) in enumerate(steps):
        model = place if step.model else model
        if step.ending == "requested":
            yield place, model


def _details(case: Case) -> list[str]:
    """What a case can often do without."""
    turns = [*case.earlier, case, *case.later]
    entries = {
        f"{key}/{name}" for turn in turns for key in ("run", "attributes", "tools") for name in getattr(turn, key)
    }
    return ["timing", "spending", *sorted(entries)]


def _less(case: Case, detail: str) -> Case:
    key, _, name = detail.partition("/")
    gone = {"timing": _TIMING, "spending": _SPENDING}.get(key, set())

    def plain(turn: Turn) -> dict[str, Any]:
        data = turn.model_dump(exclude_unset=True, exclude=gone | {"earlier", "later", "steps"})
        if name:
            data[key] = {each: value for each, value in data.get(key, {}).items() if each != name}
        data["steps"] = [step.model_dump(exclude_unset=True, exclude=gone) for step in turn.steps]
        return {each: value for each, value in data.items() if value not in ({}, [])}

    others = {side: list(map(plain, turns)) for side in ("earlier", "later") if (turns := getattr(case, side))}
    return Case.model_validate(plain(case) | others)
