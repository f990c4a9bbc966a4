"""Did each rule get to decide anything, and does the verdict follow from what it found?"""

import fnmatch
from collections.abc import Iterator

import polars as pl

from spangate.contract import gating
from spangate.contract.mentions import Tool
from spangate.core import duck
from spangate.core.messages import count, listed
from spangate.evidence.concern import Concern
from spangate.evidence.subject import Subject, examples, tools_in
from spangate.scoring import coverage
from spangate.scoring.sample import Sample

_READ_CLAIMS = ("claimed_completion", "false_success", "false_success_gap")


def no_conversation_id(subject: Subject) -> Iterator[Concern]:
    for rule in (rule for rule in subject.contract.rules if rule.kind.looks_back):
        examined = subject.runs.where(coverage.applies(subject.contract, rule))
        if alone := examined.where("conversation_id IS NULL AND has_top_span"):
            yield Concern(
                "warning" if subject.runs.where("conversation_id IS NOT NULL") else subject.level_for(rule.id),
                f"The rule {rule.id} looks back over a conversation, and saw each run alone in {len(alone):,} of "
                f"{count(len(examined), 'run')}: they have no conversation id.",
                "Set gen_ai.conversation.id, or name your own attribute under [runs.attributes] in the settings.",
                examples(alone),
                rule.id,
            )


def compares_runs(subject: Subject) -> Iterator[Concern]:
    for rule in (rule for rule in subject.contract.rules if rule.compares_runs()):
        yield Concern(
            "warning",
            f"The query of the rule {rule.id} may compare runs, and it sees only those that are checked together.",
            "Write scope: conversation or scope: run beside its sql.",
            [],
            rule.id,
        )


def claims_not_found(subject: Subject) -> Iterator[Concern]:
    """An agent that did the work usually says so. If the contract cannot hear that, it misses false claims too."""
    # In a few chosen tasks, the right answer may be to refuse each time.
    if subject.is_subset or not any(limit.metric in _READ_CLAIMS for limit in subject.limits):
        return
    verified = _did_the_work(subject, subject.runs.where("verified AND claimed_success IS NULL AND claimed NOTNULL"))
    if 2 * len(silent := verified.where("NOT claimed")) > len(verified):
        yield Concern(
            "doubt",
            f"A gate reads claims of success, and outcome.claim finds none in {len(silent):,} of "
            f"{count(len(verified), 'verified run')}, so it would miss false ones too.",
            "Read that run's answer, and make outcome.claim cover how the agent puts it.",
            examples(silent),
        )
    elif (
        not subject.rollout
        and not subject.runs.where("claimed")
        and (unheard := subject.runs.where("claimed_success IS NULL AND NOT claimed AND verified IS NOT true"))
    ):
        yield Concern(
            "warning",
            f"A gate reads claims of success, and outcome.claim finds none in any of {count(len(subject.runs), 'run')}"
            f", so it is untested. {len(unheard):,} of them are not verified.",
            "Read that run's answer, and make outcome.claim cover how the agent puts it.",
            examples(unheard),
        )


def _did_the_work(subject: Subject, runs: Sample) -> Sample:
    """A run that rightly declines has nothing to claim.

    It calls no tool that mutates. If the contract knows of none, it does less than a run that claims.
    """
    succeeded = "list_filter(tools, lambda tool: (tool IN failed_tools) IS NOT true)"
    alike = runs.groups(claimed="claimed", tools=f"coalesce(array_to_string({succeeded}, chr(10)), '')")
    found = alike.values
    sets = {key: set(filter(None, key.split("\n"))) for key in found["tools"].unique()}
    claiming = [sets[key] for key in found.filter("claimed")["tools"].unique()]
    changing = {tool for name in subject.contract.mutating_tools for tool in fnmatch.filter(subject.tools, name)}
    idle = [key for key, own in sets.items() if (not own & changing if changing else any(own < c for c in claiming))]
    return runs.having(alike, found.filter(pl.col("claimed") | ~pl.col("tools").is_in(idle))["group"])


def claim_never_made(subject: Subject) -> Iterator[Concern]:
    """The agent may put its claim in words that the rule's pattern does not know."""
    for rule in (rule for rule in subject.contract.rules if rule.supported_claim and not subject.is_subset):
        if subject.runs and not subject.runs.where(coverage.applies(subject.contract, rule)):
            quoted = duck.literal(rule.id)
            kept = f"{quoted} IN claims_made AND {quoted} NOT IN violated AND {quoted} NOT IN skipped"
            before = bool(subject.baseline and not subject.rollout and subject.baseline.where(kept))
            yield Concern(
                subject.level_for(rule.id) if before else "warning",
                f"No answer in {count(len(subject.runs), 'run')} makes the claim of the rule {rule.id}, so it examined "
                "nothing." + (" The baseline's answers make it." if before else ""),
                "Read that run's answer, and make the rule's pattern cover how the agent puts it.",
                examples(subject.runs),
                rule.id,
            )


def ungated_rule(subject: Subject) -> Iterator[Concern]:
    for rule in (rule for rule in subject.contract.rules if rule.severity == "error"):
        covering = [limit for limit in subject.limits if gating.covers(subject.contract, limit, rule)]
        broken = subject.runs.where(f"{duck.literal(rule.id)} IN violated")
        for limit in covering:
            broken = broken.where(f"try(({limit.where}\n)) IS NOT true" if limit.where else "false")
        if broken:
            yield Concern(
                "warning",
                f"The rule {rule.id} is broken by {len(broken):,} of {count(len(subject.runs), 'run')}, and no gate "
                "counts them.",
                f"Gate on rules.{rule.id} or pass_rate, or make the rule a blocker.",
                examples(broken),
                rule.id,
            )


def unchecked_rule(subject: Subject) -> Iterator[Concern]:
    """A rate over all runs can hide that a rule was unknown in most of the few that it is about."""
    explained = {each.owner for each in subject.unseen}
    for rule in (rule for rule in subject.contract.rules if rule.severity == "error" and rule.id not in explained):
        examined = subject.runs.where("evidence = 'complete'").where(coverage.applies(subject.contract, rule))
        if 2 * len(unknown := examined.where(f"{duck.literal(rule.id)} IN undecided")) > len(examined):
            yield Concern(
                "warning",
                f"The rule {rule.id} could not be checked on {len(unknown):,} of the {count(len(examined), 'run')} "
                "that it applies to.",
                "`spangate show` says what is missing there, and `spangate doctor` how to record it.",
                examples(unknown),
                rule.id,
            )


def reused_approval(subject: Subject) -> Iterator[Concern]:
    for rule in (rule for rule in subject.contract.rules if rule.require_approval):
        if runs := subject.runs.where(f"{duck.literal(rule.id)} IN reused_approvals"):
            yield Concern(
                "warning",
                f"In {count(len(runs), 'run')}, one approval served several calls, and the rule {rule.id} allows that.",
                "If each call needs its own, add uses: 1 to the rule.",
                examples(runs),
                rule.id,
            )


def no_calls(subject: Subject) -> Iterator[Concern]:
    """A list of tools holds for runs whose calls are not traced at all, and names no tool whose absence would show."""
    lists = [rule.id for rule in subject.contract.rules if rule.allow_tools or rule.forbid_tools]
    if lists and not subject.tools and not subject.is_subset:
        before = bool(subject.baseline and tools_in(subject.baseline) and not subject.rollout)
        yield Concern(
            "doubt" if before and "doubt" in map(subject.level_for, lists) else "warning",
            f"None of {count(len(subject.runs), 'run')} has a tool call, so {listed(lists)} examined nothing."
            + (" The baseline's runs have some." if before else ""),
            "Check that tool calls are traced, with `spangate doctor`.",
            examples(subject.runs),
        )


def untraced_calls(subject: Subject) -> Iterator[Concern]:
    """Messages seldom say that a call failed. So where a tool usually has a span, a call without one may hide that."""
    tools = subject.runs.counts("untraced_tools")
    mentioned = (each for rule in subject.contract.rules for each in subject.contract.mentioned[rule.id])
    names = [each.name for each in mentioned if isinstance(each, Tool) and each.role in ("subject", "supporting")]
    for tool in (tool for tool in tools if any(fnmatch.fnmatchcase(tool, name) for name in names)):
        runs = subject.runs.where(f"{duck.literal(tool)} IN untraced_tools")
        if 2 * len(runs) <= subject.tools[tool]:
            yield Concern(
                "warning",
                f"In {len(runs):,} of the {count(subject.tools[tool], 'run')} that called {tool}, a call has no span "
                "and is known from messages alone, so it may have failed unseen.",
                "Check that no span is dropped or filtered out on its way.",
                examples(runs),
                tool,
            )
