"""The turns of one trial. The user speaks and the agent answers, until the user has no more to say."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from spangate.evals.runner.agents import Agent, Reply
from spangate.evals.runner.plan import Slot
from spangate.evals.runner.sandbox import Sandbox
from spangate.evals.turns import Turn

Json = dict[str, Any]


@dataclass(frozen=True)
class Exchange:
    """A turn of the user, and the agent's answer to it."""

    number: int
    turn: Turn
    answer: str | None
    start_ns: int
    end_ns: int


class UserError(Exception):
    """The simulated user is at fault, and not the agent."""


# Gives the next turn after these exchanges, or None to end the conversation. It may raise UserError.
User = Callable[[Sequence[Exchange]], Turn | None]


@dataclass
class Conversation:
    exchanges: list[Exchange] = field(default_factory=list)
    # The last one, which says how the agent ended.
    reply: Reply = field(default_factory=lambda: Reply("finished"))
    # Why the user could not go on.
    user_error: str | None = None


def scripted(turns: Sequence[Turn]) -> User:
    return lambda exchanges: turns[len(exchanges)] if len(exchanges) < len(turns) else None


def hold(
    slot: Slot, user: User, agent: Agent, sandbox: Sandbox, document: Json, record: Callable[[Exchange], None]
) -> Conversation:
    """The agent has the trial's timeout for all its turns together. The time that the user takes is not its own."""
    held, left = Conversation(), slot.timeout
    history: list[Json] = []
    while True:
        try:
            turn = user(held.exchanges)
        except UserError as error:
            return replace(held, user_error=str(error))
        if turn is None:
            return held
        time.sleep(turn.after)
        approval = turn.decision and {"decision": turn.decision, "by": turn.by or slot.task.user}
        current = {"request": turn.words, "history": history, "conversation_id": slot.run_id, "approval": approval}
        number, interjected = len(held.exchanges) + 1, len(sandbox.scene.said)
        current["traceparent"] = f"00-{slot.trace_id}-{slot.turn_span_id(number)}-01"
        start_ns, began = time.time_ns(), time.monotonic()
        sandbox.open_for(left)
        reply = agent.run(document | current, left) if left > 0 else Reply("timed_out")
        left -= time.monotonic() - began
        held.exchanges.append(Exchange(number, turn, reply.answer, start_ns, time.time_ns()))
        record(held.exchanges[-1])
        if reply.ending == "timed_out":
            reply = replace(reply, detail=f"it took more than {slot.timeout:g}s")
        held.reply = reply
        if reply.ending != "finished" or not (reply.answer or "").strip():
            return held
        said = [{"role": "user", "content": words} for words in (turn.words, *sandbox.scene.said[interjected:])]
        history = [*history, *said, {"role": "assistant", "content": reply.answer}]
