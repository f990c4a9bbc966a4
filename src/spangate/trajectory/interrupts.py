"""LangGraph's pauses: what `interrupt` asked, and which call each answer in `Command(resume=...)` is for."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

APPROVALS = ["approved", "approve", "granted", "accepted", "true", "yes"]
REJECTIONS = ["rejected", "reject", "denied", "declined", "false", "no"]
# With `respond` and `ignore`, a person answers in the tool's place or skips it. Either way it must not run.
_WORDS = {
    **dict.fromkeys([*APPROVALS, "y", "ok", "accept", "allow", "confirm", "confirmed", "continue", "edit"], "approved"),
    **dict.fromkeys([*REJECTIONS, "n", "deny", "decline", "cancel", "respond", "response", "ignore"], "rejected"),
}
_DECIDING_KEYS = ("approved", "approve", "confirmed", "decision", "type", "action", "answer", "status")
_INTERRUPT_ID = re.compile(r"[0-9a-f]{32}(\W.*)?")
# The repr of an Interrupt, which is the message of the exception that pauses the graph.
_INTERRUPT = re.compile(r"Interrupt\(value=(.*?), id='([^']+)'", re.DOTALL)
_LONGEST_QUESTION = 100_000


class Pause(NamedTuple):
    """`call_id` is that of the tool call inside which the graph paused, if it did so in one."""

    call_id: str | None
    message: str | None


class Waiting(NamedTuple):
    """A call that was asked for before the graph resumed, and that ran or was answered right after."""

    position: int
    call_id: str | None
    name: str | None
    arguments: str | None
    has_span: bool


@dataclass
class _Answer:
    decision: str
    # What it is known to be about: a call's id, a tool with its arguments, or just the text of the question.
    call_id: str | None = None
    action: dict[str, Any] | None = None
    question: str = ""


def decide(resume: str, pauses: list[Pause], waiting: list[Waiting]) -> dict[int, str]:
    """`approved`, `rejected` or `unknown` by each call's position, and nothing for one that nobody was asked about.

    `pauses` are those that the resume follows, and are missing if they are in another run.
    """
    decided: dict[int, str] = {}
    loose = []
    for answer in _answers(_parsed(resume), pauses):
        if answer.call_id is None and answer.action is None:
            loose.append(answer)
        elif call := _subject(answer, [call for call in waiting if call.position not in decided]):
            decided[call.position] = answer.decision
        elif answer.decision != "rejected":
            loose.append(_Answer("unknown"))
    rest = [call for call in waiting if call.position not in decided]
    return decided | (_by_count(loose, rest) if loose else {})


def is_enforced(resume: str, pauses: list[Pause]) -> bool:
    """Whether the answer is to HumanInTheLoopMiddleware, which runs no call that is rejected. Other code may."""
    value = _parsed(resume)
    in_a_batch = isinstance(value, dict) and isinstance(value.get("decisions"), list)
    return in_a_batch or (bool(pauses) and all("'type': 'tool_approval'" in (p.message or "") for p in pauses))


def may_approve_later_calls(resume: str) -> bool:
    """Whether an answer for which no call waited could approve what the model does next, as that of a plan would."""
    value = _parsed(resume)
    return value is not None and any(answer.decision != "rejected" for answer in _answers(value, []))


def _answers(resume: Any, pauses: list[Pause]) -> Iterator[_Answer]:
    """A resume is one answer to the last pause, or a mapping from the ids of several to theirs."""
    asked = {
        id_: (pause.call_id, question)
        for pause in pauses
        for question, id_ in _INTERRUPT.findall((pause.message or "")[:_LONGEST_QUESTION])
    }
    if isinstance(resume, dict) and resume and all(map(_INTERRUPT_ID.fullmatch, resume)):
        for id_, value in resume.items():
            yield from _answers_to(value, *asked.get(id_, (None, "")))
    elif resume is not None and len(asked) == 1:
        yield from _answers_to(resume, *asked.popitem()[1])
    else:
        yield from _answers_to(resume, None, "")


def _answers_to(value: Any, call_id: str | None, question: str) -> Iterator[_Answer]:
    request = _literal(question)
    batch = value.get("decisions") if isinstance(value, dict) else None
    if not isinstance(batch, list):
        named = request.get("tool_call_id")
        yield _Answer(_decision(value), call_id or (named if isinstance(named, str) else None), question=question)
        return
    # HumanInTheLoopMiddleware lists the calls that need a decision, and takes the decisions in that order.
    actions = request.get("action_requests")
    if not isinstance(actions, list) or len(actions) != len(batch):
        actions = [None] * len(batch)
    for each, action in zip(batch, actions, strict=True):
        decided_on = each.get("edited_action", action) if isinstance(each, dict) else action
        yield _Answer(_decision(each), action=decided_on if isinstance(decided_on, dict) else None)


def _decision(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    given = [value[key] for key in _DECIDING_KEYS if key in value] if isinstance(value, dict) else [value]
    said = {_WORDS.get(str(each).strip(" .!").lower()) for each in given if isinstance(each, str | bool)} - {None}
    return (said.pop() if len(said) == 1 else None) or "unknown"


def _subject(answer: _Answer, calls: list[Waiting]) -> Waiting | None:
    if answer.action is None:
        return next((call for call in calls if call.call_id == answer.call_id), None)
    wanted = answer.action.get("args")
    # A tracer may record a lone argument without its name.
    forms = [wanted, *wanted.values()] if isinstance(wanted, dict) and len(wanted) == 1 else [wanted]
    same = [call for call in calls if call.name == answer.action.get("name") and _parsed(call.arguments) in forms]
    return min(same, key=lambda call: call.has_span == (answer.decision == "rejected"), default=None)


def _by_count(answers: list[_Answer], calls: list[Waiting]) -> dict[int, str]:
    """Answers that do not name their call decide only where their number leaves no choice."""
    said = [answer.decision for answer in answers]
    if set(said) == {"rejected"}:
        spanless = [call for call in calls if not call.has_span]
        return {call.position: "rejected" for call in (spanless if len(spanless) == len(said) else calls)}
    ran = [call for call in calls if call.has_span or "rejected" not in said]
    if "unknown" not in said and said.count("approved") == len(ran):
        return {call.position: "approved" if call in ran else "rejected" for call in calls}
    shown = answers[0].question if said == ["approved"] else ""
    return {call.position: "approved" if _shows(shown, call) else "unknown" for call in calls}


def _shows(question: str, call: Waiting) -> bool:
    """Whether the question had the call's id, or its tool's name and the values of all its arguments."""
    arguments = _parsed(call.arguments)
    spelled = [call.name, *arguments.values()] if isinstance(arguments, dict) else [None]
    return any(
        all(word is not None and re.search(rf"(?<![\w-]){re.escape(str(word))}(?![\w-])", question) for word in words)
        for words in ([call.call_id], spelled)
    )


def _parsed(text: str | None) -> Any:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return None


def _literal(question: str) -> dict[Any, Any]:
    try:
        value = ast.literal_eval(question) if question.startswith("{") else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
