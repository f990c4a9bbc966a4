"""A dialect maps facts to SQL expressions over a span's attributes.

In an expression, `{key}` is an attribute; see `Columns.get` for the other forms. An expression is NULL
for a span that lacks the first attribute it names. Of several, the first that is not NULL counts.
"""

from dataclasses import dataclass

from spangate.core import duck
from spangate.trajectory.dialects.formats import Messages

Expression = str | Messages
Facts = dict[str, Expression | tuple[Expression, ...]]

PARTS = "STRUCT(kind VARCHAR, role VARCHAR, id VARCHAR, name VARCHAR, text VARCHAR, failed BOOLEAN)[]"

# Each fact that a dialect can give, with its SQL type.
FACTS = {
    # model, tool, approval, handoff, agent or chain. A span of a dialect that gives none is a chain.
    # roles.py settles the others: retrieval, memory, guardrail, and three for a span that names a model. That is
    # has_usage under an unknown operation, and with no usage calls_provider for a client's request, else names_model.
    "role": "VARCHAR",
    "dialect": "VARCHAR",
    "conversation_id": "VARCHAR",
    "user_id": "VARCHAR",
    "agent": "VARCHAR",
    "framework": "VARCHAR",
    "framework_version": "VARCHAR",
    "failed": "BOOLEAN",
    "blocked": "BOOLEAN",
    "paused": "BOOLEAN",
    "error_type": "VARCHAR",
    "error_message": "VARCHAR",
    "cost_usd": "DOUBLE",
    "model": "VARCHAR",
    "provider": "VARCHAR",
    "response_id": "VARCHAR",
    # Input includes the cache's reads and writes, and output includes reasoning. A dialect that knows its producer to
    # leave them out adds them. Otherwise usage.py does, where the numbers show it.
    "input_tokens": "DOUBLE",
    "cached_tokens": "DOUBLE",
    "cache_write_tokens": "DOUBLE",
    "output_tokens": "DOUBLE",
    "reasoning_tokens": "DOUBLE",
    "total_tokens": "DOUBLE",
    # The provider's request and response, which give the counts and messages of a span that has none.
    "raw_request": "VARCHAR",
    "raw_response": "VARCHAR",
    # On the span around a tool loop: each model call in it reports the tokens of all its calls so far.
    "running_usage": "BOOLEAN",
    "input": PARTS,
    "output": PARTS,
    "wants_tool": "BOOLEAN",
    "garbled": "BOOLEAN",
    # On a model call whose tracer records no tool spans, so that only content could show a tool call.
    "traces_no_tools": "BOOLEAN",
    # On a span that each model call overwrites, so that it may stand for several.
    "overwritten": "BOOLEAN",
    "tool_definitions": "VARCHAR",
    # Pretend tools through which a framework has the model give its final answer.
    "answer_tools": "VARCHAR[]",
    "tool": "VARCHAR",
    "call_id": "VARCHAR",
    "arguments": "VARCHAR",
    "result": "VARCHAR",
    "idempotency_key": "VARCHAR",
    "approver": "VARCHAR",
    "decision": "VARCHAR",
    # Whether the framework says that it ran this call on an approval, and the ids of the calls that it was denied.
    "approved": "BOOLEAN",
    "denied_calls": "VARCHAR[]",
    # On an invocation that may go on from a pause: the answer that it was given, as JSON, or null if none is recorded.
    "resume": "VARCHAR",
    # Whether the span's status was set to OK, and not just left unset.
    "succeeded": "BOOLEAN",
    "over_mcp": "BOOLEAN",
    # On a span that is one event of a call: start, end, or report for the agent's note of a finished tool call.
    "event": "VARCHAR",
    "event_of": "VARCHAR",
}


@dataclass(frozen=True)
class Dialect:
    name: str
    # The attribute that every span of this dialect has. With None, the facts apply to any span.
    marker: str | None
    facts: Facts
    # What the framework puts before the names of attributes that an application sets.
    metadata_prefix: str | None = None
    # Whether it writes text attributes as JSON strings, quotes included.
    quotes_text: bool = False

    def expressions(self, fact: str) -> tuple[Expression, ...]:
        if fact == "dialect":
            return (duck.literal(self.name),) if self.marker else ()
        return _options(self.facts, fact)


def combined(*mappings: Facts) -> Facts:
    names = dict.fromkeys(fact for mapping in mappings for fact in mapping)
    return {fact: tuple(option for mapping in mappings for option in _options(mapping, fact)) for fact in names}


def _options(facts: Facts, fact: str) -> tuple[Expression, ...]:
    given = facts.get(fact, ())
    return given if isinstance(given, tuple) else (given,)


def roles(subject: str, otherwise: str | None = None, **values: tuple[str, ...]) -> str:
    """An expression for the `role` fact: each keyword lists the values of `subject` that mean it."""
    cases = (f"WHEN {subject} IN ({', '.join(map(duck.literal, v))}) THEN '{role}'" for role, v in values.items())
    return f"CASE {' '.join(cases)} ELSE {duck.literal(otherwise) if otherwise else 'NULL'} END"
