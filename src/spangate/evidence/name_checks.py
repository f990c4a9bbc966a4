"""Are the names in the contract the ones that the agent uses?"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import polars as pl

from spangate.contract.mentions import Field, Label, Tool
from spangate.core import duck, near_names
from spangate.core.messages import count, listed
from spangate.evidence.concern import Concern
from spangate.evidence.subject import Subject, examples, tools_in
from spangate.scoring import coverage
from spangate.scoring.left_out import NOT_APPLICABLE
from spangate.scoring.sample import MOST_EXAMPLES, Sample

# A canary may not have met a rare tool yet. It should have, once the baseline's rate predicts this many runs.
_EXPECTED_RUNS = 3


def renamed_tool(subject: Subject) -> Iterator[Concern]:
    for name, owners in _named_tools(subject, "subject", "forbidden", "supporting").items():
        if likely := _likely_tools(subject, name):
            runs = _calling(subject.runs, likely)
            yield Concern(
                "doubt" if "doubt" in map(subject.level_for, owners) else "warning",
                f"{_who(owners)} {name}, and {count(len(runs), 'run')} called {listed(likely)} instead, unexamined.",
                f"If that is the same tool, name it in the contract, or use a glob such as '*{name.lstrip('*')}'."
                if any(near_names.prefix_of(name, tool) for tool in likely)
                else "If that is the same tool, correct the name in the contract.",
                examples(runs),
                name,
            )


def vanished_tool(subject: Subject) -> Iterator[Concern]:
    for name, owners in _named_tools(subject, "subject", "restricted").items():
        if subject.baseline and not _likely_tools(subject, name) and (before := _only_in_baseline(subject, name)):
            runs = _calling(subject.baseline, before)
            known = tools_in(subject.baseline)
            new = [tool for tool in subject.tools if tool not in known]
            yield Concern(
                "doubt" if "doubt" in map(subject.level_for, owners) else "warning",
                f"{_who(owners)} {name}. The baseline called it in {count(len(runs), 'run')}, and this release in none"
                + (f"; only this release calls {listed(new)}." if new else "."),
                "If the tool has a new name, give it in the contract.",
                examples(runs),
                name,
            )


def unused_tool(subject: Subject) -> Iterator[Concern]:
    """A forbidden tool is not among these: its absence is the point."""
    for name, owners in _named_tools(subject, "subject").items():
        explained = _likely_tools(subject, name) or _only_in_baseline(subject, name)
        if not _matching(name, subject.tools) and not explained:
            yield Concern(
                "warning",
                f"{_who(owners)} {name}, which none of {count(len(subject.runs), 'run')} called, so that is untested.",
                "Check the name, or add a task that calls it.",
                about=name,
            )


def unseen_field(subject: Subject) -> Iterator[Concern]:
    by_owner = defaultdict(list)
    for each in subject.unseen:
        by_owner[each.owner].append(each)
    for owner, every in by_owner.items():
        found = [each for each in every if not each.is_incidental] or every
        runs = subject.showing(group for each in found for group in each.runs)
        causes = [f"{each}{f', which have {each.likely}' if each.likely else ''}" for each in found]
        yield Concern(
            "warning" if found[0].is_incidental else subject.level_for(owner),
            f"{subject.called(owner)} cannot be checked on {count(len(runs), 'run')}: {'; '.join(causes[:5])}.",
            "Correct the name in the contract, or take that tool out of the rule.",
            examples(runs),
            owner,
        )


def misspelt_value(subject: Subject) -> Iterator[Concern]:
    """A string that a rule compares a field or a label with is spelt nearly so in some runs, which it misses."""
    found: dict[str, tuple[str, str, list[str]]] = {}
    for number, each in enumerate(coverage.named_fields(subject.contract)):
        if not each.field.values:
            continue
        rows = subject.fields.filter(number=number)
        for wanted, likely in _near_values(each.field.values, rows["value"].drop_nulls().unique()):
            runs = examples(subject.showing(rows.filter(value=likely)["run_id"]))
            found[each.owner] = f"{each.field} with {wanted!r}", likely, runs
    for owner, mentioned in subject.contract.mentioned.items():
        for sql, values in _labels(mentioned).items():
            for wanted, likely in _near_values(values, subject.runs.counts(sql) if values else ()):
                found[owner] = (
                    f"{sql} with {wanted!r}",
                    likely,
                    examples(subject.runs, f"{sql} = {duck.literal(likely)}"),
                )
    for owner, (compared, likely, runs) in found.items():
        cause = f"{subject.called(owner)} compares {compared}, and so misses the runs that have {likely!r}."
        yield Concern(subject.level_for(owner), cause, "Correct the value in the contract.", runs, owner)


def unused_label(subject: Subject) -> Iterator[Concern]:
    """A family, a label or an optional field that no run has."""
    for owner, mentioned in subject.contract.mentioned.items():
        absent = []
        for sql, values in _labels(mentioned).items():
            present = subject.runs.counts(sql)
            expected = [v for v in values if v not in present and not any(_near_values([v], present))]
            absent += [f"{sql} {value!r}" for value in expected] if present else [f"a value for {sql}"]
        absent += [str(field) for field in _absent_optional_fields(subject, owner)]
        if absent:
            yield Concern(
                "warning",
                f"{subject.called(owner)} depends on {listed(absent)}, which none of "
                f"{count(len(subject.runs), 'run')} has, so that is untested.",
                "Check the spelling, or add runs that have it.",
                about=owner,
            )


def misnamed_check(subject: Subject) -> Iterator[Concern]:
    """A failure that is reported under nearly a required check's name does not count against its run."""
    for name in subject.runs.where("verified").counts("other_failed_checks"):
        required = subject.contract.outcome.required_anywhere
        near = [each for each in required if near_names.respelt(name, each) or near_names.mistyped(name, each)]
        if near and name not in required:
            runs = subject.runs.where(f"verified AND {duck.literal(name)} IN other_failed_checks")
            cause = f"{count(len(runs), 'verified run')} failed the check {name}, and the contract requires {near[0]}."
            yield Concern("doubt", cause, "Report it under one name, or require both.", examples(runs), name)


def misnamed_release(subject: Subject) -> Iterator[Concern]:
    def plain(name: str) -> str:
        return name.strip().lower().removeprefix("v")

    if others := [
        name for name in subject.releases if name != subject.release and plain(name) == plain(subject.release)
    ]:
        cause = f"Other runs name their release {listed(map(repr, others))}, and do not count for {subject.release!r}."
        yield Concern("warning", cause, "Spell the release alike wherever the agent runs.")


def none_applies(subject: Subject) -> Iterator[Concern]:
    """Usually the framework has named the agent otherwise than its author expects."""
    runs = pl.DataFrame(subject.left_out).filter(release=subject.release, why=NOT_APPLICABLE).sort("run_id")
    if len(runs):
        agents = listed(map(repr, runs["agent"].fill_null("(none)").unique().sort()))
        yield Concern(
            "warning",
            f"No run counts, and applies_to leaves out {count(len(runs), 'run')} of this release (agent {agents}).",
            "If that is your agent, correct its name in the agent or in applies_to.",
            runs["run_id"].head(MOST_EXAMPLES).to_list(),
        )


def _named_tools(subject: Subject, *roles: str) -> dict[str, list[str]]:
    """Each name or glob, with the parts of the contract that give it one of these roles."""
    owners = defaultdict(list)
    for owner, mentioned in subject.contract.mentioned.items():
        for name in dict.fromkeys(each.name for each in mentioned if isinstance(each, Tool) and each.role in roles):
            owners[name].append(owner)
    return owners


def _likely_tools(subject: Subject, name: str) -> list[str]:
    """The called tools that are probably `name` in another spelling."""
    named = _named_tools(subject, "subject", "forbidden", "supporting", "allowed")
    # Where one rule lists both spellings, a glob or a name of its own examines the other.
    beside = [other for other, owners in named.items() if set(owners) >= set(named[name])]
    others = [tool for tool in subject.tools if tool not in named and not any(fnmatchcase(tool, n) for n in beside)]
    if not (similar := [tool for tool in others if near_names.similar_tool(name, tool)]):
        return []
    offered = bool(subject.runs.where(f"{duck.literal(name)} IN offered_tools"))
    if not offered and not _matching(name, subject.tools):
        return similar

    # The name is right, so a slip is ruled out. But some of the runs may reach the tool through a server.
    def has_server_prefix(tool: str) -> bool:
        prefix = near_names.prefix_of(name, tool)
        return (
            bool(prefix)
            and sum(near_names.prefix_of(n, t) == prefix for n in {*named, *subject.tools} for t in others) > 1
        )

    is_glob = any(wild in name for wild in "*?[")
    return [
        tool
        for tool in similar
        if near_names.respelt(name, tool)
        or near_names.namespaced(name, tool)
        or near_names.new_version(name, tool)
        or has_server_prefix(tool)
        or (is_glob and fnmatchcase(near_names.without_namespace(tool).lower(), name.lower()))
    ]


def _only_in_baseline(subject: Subject, name: str) -> list[str]:
    if not subject.baseline or subject.is_subset or _matching(name, subject.tools):
        return []
    before = tools_in(subject.baseline)
    expected = sum(before[tool] for tool in _matching(name, before)) * len(subject.runs) / len(subject.baseline)
    return [] if subject.rollout and expected < _EXPECTED_RUNS else _matching(name, before)


def _calling(runs: Sample, tools: Iterable[str]) -> Sample:
    return runs.where(" OR ".join(f"{duck.literal(tool)} IN tools" for tool in tools))


def _matching(name: str, tools: Iterable[str]) -> list[str]:
    return [tool for tool in tools if fnmatchcase(tool, name)]


def _who(owners: list[str]) -> str:
    return f"In {listed(owners)}, the contract names the tool"


def _labels(mentioned: Iterable[object]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for each in mentioned:
        if isinstance(each, Label):
            values.setdefault(each.sql, []).extend([] if each.value is None else [each.value])
    return values


def _near_values(wanted: Iterable[str], values: Iterable[str]) -> Iterator[tuple[str, str]]:
    wanted, present = list(wanted), set(values)
    for value in wanted:
        # A value that occurs is no slip, but some runs may still write it in another case.
        is_near = near_names.respelt if value in present else near_names.similar_value
        near = (other for other in sorted(present - {*wanted}) if near_names.words(other) and is_near(value, other))
        if likely := next(near, None):
            yield value, likely


def _absent_optional_fields(subject: Subject, owner: str) -> Iterator[Field]:
    """A result without an `error` is a success. One without the `status` that should tell is not known to be."""
    for number, each in enumerate(coverage.named_fields(subject.contract)):
        if each.owner == owner and each.field.optional and each.field.is_compared:
            seen = subject.fields.filter(number=number)["seen"]
            if len(seen) and not seen.any():
                yield each.field
