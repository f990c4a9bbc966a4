"""The formats of a list of messages, for a dialect's `input` and `output`."""

from dataclasses import dataclass

# The messages that a `reader` is given, as a list.
ITEMS = "items(valid(messages))"


@dataclass(frozen=True)
class Messages:
    """An expression in two steps, so that messages which an earlier span also holds are not parsed again."""

    # Gives the messages as the text of an array.
    array: str
    # Gives the parts in such an array, which it knows as `messages`. It must read each without regard to the others.
    reader: str
    # Changes the list of all `parts`, where what one means depends on the others.
    then: str | None = None


def genai(array: str) -> Messages:
    """OpenTelemetry's [{role, parts}]."""
    return Messages(array, "genai_parts(valid(messages))")


def chat(array: str, default_role: str = "NULL") -> Messages:
    """[{role, content, tool_calls}], as the providers and LangChain write them."""
    return Messages(array, f"chat_parts({ITEMS}, {default_role})")


def items(array: str) -> Messages:
    """The items of OpenAI's Responses API."""
    return Messages(array, "non_empty(item_parts(valid(messages)))")


def events(given: str, pattern: str) -> Messages:
    """One message for each of the events whose name is like `pattern`."""
    return Messages(f"event_messages({given}, '{pattern}')", "event_parts(messages)")


def each(array: str, parts: str) -> Messages:
    """`parts` gives the list of parts in the message `m`."""
    return Messages(array, f"non_empty(flatten(list_transform({ITEMS}, lambda m: {parts})))")


def contents(array: str, part: str) -> Messages:
    """`part` reads the item `p` in the content of the message `m`."""
    parts = f"list_transform(listed(m, ['$.content']), lambda p: {part})"
    return each(array, f"list_filter({parts}, lambda found: found IS NOT NULL)")
