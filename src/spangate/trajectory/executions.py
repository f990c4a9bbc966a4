"""Tell apart the executions that share a run id, as when CI retries a job or the next release uses the same names.

The traces of one id are taken in the order of their start, and each either joins an execution or begins another.
The first execution keeps the id. A later one is `ID~SUFFIX`, where the suffix ends the id of its first trace.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import polars as pl
import pyarrow as pa

from spangate.trajectory import frames, segments
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.segments import MODEL, Segment
from spangate.trajectory.tree import Tree

# store/outcomes.sql reads these names too.
_MARK, _SUFFIX_LENGTH = "~", 8
_SOON = 60 * 10**9

_UNSURE = (
    "a later trace with its id may be a retry; give each attempt its own eval.run.id, "
    "or link the trace that resumes a run to the one before"
)
_ACROSS_RELEASES = "it seems to have begun under one release and gone on under another, and each part is a run"
_ADDED: dict[str, pl.DataType] = {
    # When its last unexplained trace began, in nanoseconds. Outcomes from before then may be an earlier attempt's.
    "restart": pl.Int64(),
    "reuse_gap": pl.String(),
    # Whether the trace is another agent's share of the work, so that its own release is not the run's.
    "assists": pl.Boolean(),
}


class _Relation(Enum):
    """What a segment is to the execution before it."""

    PART = auto()
    ASSISTS = auto()
    # It joins, as nothing shows a retry. Nothing shows that it resumes either.
    UNEXPLAINED = auto()
    # It joins, and there are signs of a retry, so the run is partial.
    UNSURE = auto()
    NEW = auto()


@dataclass(eq=False)
class _Execution:
    members: dict[Segment, _Relation] = field(default_factory=dict)
    gap: str | None = None
    # The first and last segment of each actor, and the first that does any work.
    firsts: dict[tuple[str, str, bool], Segment] = field(default_factory=dict)
    lasts: dict[tuple[str, str, bool], Segment] = field(default_factory=dict)
    worker: Segment | None = None
    traces: set[str] = field(default_factory=set)
    end: int = 0
    stored_id: str | None = None

    @classmethod
    def of(cls, members: Sequence[tuple[Segment, _Relation]], gap: str | None = None) -> "_Execution":
        execution = cls(gap=gap)
        for segment, relation in members:
            execution.add(segment, relation)
        return execution

    def add(self, segment: Segment, relation: _Relation) -> None:
        self.members[segment] = relation
        self.firsts.setdefault(segment.actor, segment)
        self.lasts[segment.actor] = segment
        self.worker = self.worker or (segment if segment.works else None)
        self.traces.update(segment.trace_ids)
        self.end = max(self.end, segment.end)
        self.stored_id = self.stored_id or segment.stored_id

    @property
    def lead(self) -> Segment:
        return self.worker or next(iter(self.members))

    @property
    def last(self) -> Segment:
        return next(reversed(self.members))


def split(tree: Tree, config: BuildConfig, records: pa.Table | None = None) -> Tree:
    """Give each execution its own `run` and `run_id`, and keep the id as `given_run_id`. `records` are sampled runs."""
    stored = segments.of_records(records) if records else []
    tree = tree.put(given_run_id=tree.nodes["run_id"])
    shared = _shared_ids(tree, stored) if stored or tree.has_run_of_several_traces() else set()
    if not shared:
        return tree.put(**frames.nulls(_ADDED, len(tree.nodes)).to_dict())
    recorded = {(segment.given_id, trace) for segment in stored for trace in segment.trace_ids}
    by_id: defaultdict[str, list[Segment]] = defaultdict(list)
    for segment in [*stored, *segments.of_traces(tree, config, pl.col("run_id").is_in(list(shared)))]:
        if segment.stored_id or (segment.given_id, segment.trace_ids[0]) not in recorded:
            by_id[segment.given_id].append(segment)
    rows = [row for given_id in shared for row in _rows(given_id, _executions(by_id[given_id]))]
    schema = dict.fromkeys(("run_id", "trace_id", "execution"), pl.String()) | _ADDED
    placed = pl.DataFrame(rows, schema, orient="row")
    found = tree.nodes[["run_id", "trace_id"]].join(
        placed, on=["run_id", "trace_id"], how="left", maintain_order="left"
    )
    run_ids = frames.coalesce([found["execution"], found["run_id"]], "run_id", len(found))
    return tree.put(**{name: found[name] for name in _ADDED}).with_run_ids(run_ids)


def _shared_ids(tree: Tree, stored: list[Segment]) -> set[str]:
    ids = tree.nodes.drop_nulls("run").group_by("run_id").agg(pl.col("trace_id").n_unique(), pl.col("named").all())
    # A run without an id of its own is a trace or a whole conversation, and so is never split.
    shared = {*ids.filter("named", pl.col("trace_id") > 1)["run_id"]}
    return shared | {segment.given_id for segment in stored} & {*ids.filter("named")["run_id"]}


def name(given_id: str, trace_id: str) -> str:
    """A name for exactly the execution that has this trace. An outcome may use it, also for the first execution."""
    return f"{given_id}{_MARK}{trace_id[-_SUFFIX_LENGTH:]}"


def possible_names(runs: pa.Table) -> pl.Series:
    """Every `run_id` that the traces of these runs can have had, as more of their spans and namesakes arrived."""
    given = pl.coalesce("given_run_id", "run_id")
    traces = pl.DataFrame(runs.select(["run_id", "given_run_id", "trace_ids"])).explode("trace_ids")
    suffixed = traces.select(pl.concat_str(given, pl.lit(_MARK), pl.col("trace_ids").str.tail(_SUFFIX_LENGTH)))
    return pl.concat([pl.Series(runs["run_id"]), traces["trace_ids"], suffixed.to_series()]).drop_nulls()


def given_ids(names: pl.Series) -> pl.Series:
    """The ids that these names of runs can have been given as."""
    return pl.concat([names, names.str.extract(f"(?s)^(.*){_MARK}[0-9a-f]+$")]).drop_nulls().unique()


def _rows(given_id: str, executions: list[_Execution]) -> Iterator[tuple[object, ...]]:
    taken = {execution.stored_id for execution in executions}
    for number, execution in enumerate(executions):
        first = next(iter(execution.members)).trace_ids[0]
        options = [*([] if number else [given_id]), name(given_id, first), f"{given_id}{_MARK}{first}"]
        run_id = execution.stored_id or next((option for option in options if option not in taken), options[-1])
        taken.add(run_id)
        members = execution.members.items()
        restarts = [s.start for s, relation in members if relation in (_Relation.UNEXPLAINED, _Relation.UNSURE)]
        gap = execution.gap or (_UNSURE if _Relation.UNSURE in execution.members.values() else None)
        restart = max(restarts, default=None)
        for segment, relation in members:
            for trace_id in segment.trace_ids:
                yield given_id, trace_id, run_id, restart, gap, relation is _Relation.ASSISTS


def _executions(same_id: list[Segment]) -> list[_Execution]:
    first, *others = sorted(same_id, key=lambda segment: (segment.start, -segment.end, segment.trace_ids))
    executions = [_Execution.of([(first, _Relation.PART)])]
    for segment in others:
        execution = _latest_for(executions, segment)
        relation = _relate(execution, segment)
        # Another release has used the id in between, so this is hardly the same run going on.
        overtaken = relation in (_Relation.UNEXPLAINED, _Relation.UNSURE) and execution.end < executions[-1].lead.start
        if relation is not _Relation.NEW and not overtaken:
            execution.add(segment, relation)
            continue
        gap = None
        if _differ(execution.lead.release, segment.release) and not _starts_alike(execution.lead, segment):
            if _resumes(execution, segment):
                gap = execution.gap = _ACROSS_RELEASES
            elif execution.last.crashed:
                gap = _ACROSS_RELEASES
        members = list(execution.members.items())
        cut = _start_of_retry(execution, segment)
        if cut < len(members):
            executions[executions.index(execution)] = _Execution.of(members[:cut], execution.gap)
        retry = _Execution.of([(moved, _Relation.PART) for moved, _ in members[cut:]], gap)
        retry.add(segment, _Relation.ASSISTS if retry.worker else _Relation.PART)
        executions.append(retry)
    return executions


def _latest_for(executions: list[_Execution], segment: Segment) -> _Execution:
    """The latest execution that is not another release's, else the latest. Two releases can run side by side."""
    for execution in reversed(executions):
        peer = execution.firsts.get(segment.actor)
        if not (peer and _differ(peer.release, segment.release)):
            return execution if peer else executions[-1]
    return executions[-1]


def _relate(execution: _Execution, segment: Segment) -> _Relation:
    lead, first = execution.lead, execution.firsts.get(segment.actor)
    if segment.stored_id and execution.stored_id:
        return _Relation.NEW
    if first is None:
        return _relate_newcomer(execution, segment)
    others = (other for other in execution.firsts.values() if other is not first)
    # One trace of a harness or an orchestrator lasts over both.
    covered = any(other.start <= first.end and segment.start <= other.end for other in others)
    # A retry starts with the agent that started the run.
    midway = first.works and first is not lead and _start_of_retry(execution, segment) == len(execution.members)
    if _differ(first.release, segment.release):
        return _Relation.PART if covered or midway or not segment.works else _Relation.NEW
    if not (covered or midway) and segment.framed and segment.works:
        relation = _relate_peer(execution, first, segment)
        if relation is not _Relation.PART:
            return relation
    return _Relation.ASSISTS if execution.members[first] is _Relation.ASSISTS else _Relation.PART


def _relate_newcomer(execution: _Execution, segment: Segment) -> _Relation:
    """For the first segment of another service or agent. It shares the work, or is the same agent renamed."""
    lead = execution.lead
    if not (lead.works and segment.works):
        return _Relation.PART
    ended, same_service = execution.end <= segment.start, lead.service == segment.service
    if _differ(lead.release, segment.release):
        redeployed = same_service and _differ(lead.deployed, segment.deployed)
        if redeployed or (_starts_alike(lead, segment) and (ended or lead.agent == segment.agent)):
            return _Relation.NEW
    another = not same_service or (segment.framed and lead.framed)
    near = segment.start < execution.end + _SOON or _resumes(execution, segment) or segment.prompted
    return _Relation.ASSISTS if another and near else _Relation.PART


def _relate_peer(execution: _Execution, first: Segment, segment: Segment) -> _Relation:
    """For a further segment of the same agent and release."""
    if _differ(first.task, segment.task) or _differ(first.trial, segment.trial):
        return _Relation.NEW
    alike, last = _starts_alike(first, segment), execution.lasts[segment.actor]
    same_conversation = segment.conversation is not None and segment.conversation == first.conversation
    asked_again = alike and first.request is not None and segment.request is not None
    if segment.linked_traces & execution.traces:
        return _Relation.PART
    # A retry of a run that paused would ask for approval again.
    if last.paused and not (alike and (segment.asks or segment.paused)):
        return _Relation.UNEXPLAINED if asked_again else _Relation.PART
    if not alike:
        if _resumes(execution, segment) or segment.prompted or last.crashed or segment.start < execution.end:
            return _Relation.PART
        if _differ(first.request, segment.request):
            other_conversation = _differ(first.conversation, segment.conversation)
            return (
                _Relation.PART if same_conversation else _Relation.NEW if other_conversation else _Relation.UNEXPLAINED
            )
        if same_conversation:
            return _Relation.UNEXPLAINED if segment.task else _Relation.PART
        # Spans cannot tell this from a resumed run. An outcome between the two can; see store/outcomes.sql.
        return _Relation.UNEXPLAINED
    # After a crash, a durable run may well replay its first steps.
    if last.crashed:
        return _Relation.UNEXPLAINED
    if asked_again:
        return _Relation.NEW
    recorded, identical = segment.first_arguments is not None, first.calls == segment.calls
    if same_conversation:
        return _Relation.NEW if recorded and identical and segment.task else _Relation.UNEXPLAINED
    # One call that is made twice could as well be the fault that a rule is there to find.
    telling = (recorded or identical) and (segment.asks or max(len(first.calls), len(segment.calls)) > 1)
    return _Relation.NEW if telling or _differ(first.conversation, segment.conversation) else _Relation.UNSURE


def _starts_alike(first: Segment, segment: Segment) -> bool:
    """Whether both were asked the same with no more history, or else made the same first tool call."""
    if (first.calls[:1] == (MODEL,)) != (segment.calls[:1] == (MODEL,)):
        return False
    if first.request is not None and segment.request is not None:
        return (first.request, first.history) == (segment.request, segment.history)
    tools = [next((call for call in each.calls if call != MODEL), None) for each in (first, segment)]
    return tools[0] is not None and tools[0] == tools[1] and not _differ(first.first_arguments, segment.first_arguments)


def _resumes(execution: _Execution, segment: Segment) -> bool:
    lead = execution.lead
    goes_on = segment.history > max(lead.history, 1) and lead.history > 0
    return bool(segment.linked_traces & execution.traces) or execution.last.paused or goes_on


def _start_of_retry(execution: _Execution, segment: Segment) -> int:
    """How many members stay if `segment` begins another execution. The last few may have led up to it."""
    lead, cut = execution.lead, len(execution.members)
    for position, member in zip(range(cut - 1, 0, -1), reversed(execution.members), strict=False):
        repeat = member is not execution.firsts[member.actor] and not member.stored_id
        if member.actor == segment.actor or not repeat:
            break
        restarts = member.actor == lead.actor and execution.members[member] is not _Relation.PART
        if restarts or (not member.works and segment.start < member.end + _SOON):
            cut = position
    return cut


def _differ(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and one != other
