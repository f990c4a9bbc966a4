"""Add to a YAML file that people wrote, leaving every other character where it was."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ruamel.yaml import YAML, events

from spangate.authoring import capture
from spangate.core import yamltext
from spangate.errors import MalformedError


def with_item(text: str, key: str, item: Mapping[str, Any], comments: Sequence[str], changes: Mapping[str, int]) -> str:
    """`item` goes at the end of the top-level list `key`, and `changes` replace top-level numbers."""
    values = dict(_top_level(text))
    if not all(name in values for name in (key, *changes)) or not isinstance(values[key][0], events.SequenceStartEvent):
        raise MalformedError(
            f"write {' and '.join([key, *changes])} out at the top of the file, with no alias or merge"
        )
    edits = [_appending(text, values[key], item, comments)]
    for name, number in changes.items():
        event = values[name][0]
        anchor = f"&{event.anchor} " if isinstance(event, events.ScalarEvent) and event.anchor else ""
        edits.append((event.start_mark.index, event.end_mark.index, f"{anchor}{number}"))
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def comment(text: str) -> str:
    """One line, whatever the text holds."""
    return f"# {text if text.isprintable() else yamltext.flow(text)}"


def _top_level(text: str) -> Iterator[tuple[str, list[Any]]]:
    """Each key with the events of its value. Events, unlike nodes, say where an alias stands."""
    depth = 0
    nodes: list[list[Any]] = []
    for event in YAML(typ="safe", pure=True).parse(text):
        depth -= isinstance(event, events.CollectionEndEvent)
        if depth == 1 and isinstance(event, events.NodeEvent):
            nodes.append([])
        if depth >= 1:
            nodes[-1].append(event)
        depth += isinstance(event, events.CollectionStartEvent)
    for (name, *_), value in zip(nodes[::2], nodes[1::2], strict=True):
        yield getattr(name, "value", ""), value


def _appending(text: str, listed: list[Any], item: Mapping[str, Any], comments: Sequence[str]) -> tuple[int, int, str]:
    if listed[0].flow_style:
        end = listed[-2].end_mark.index
        return end, end, f", {yamltext.flow(dict(item))}"
    newline = "\r\n" if "\r\n" in text else "\n"
    first = listed[1].start_mark.index
    dash = next(line for line in reversed(text[:first].splitlines()) if line.lstrip().startswith("-"))
    indent = " " * dash.index("-")
    # A block's end is where the next key starts, so the comments that introduce that key are passed over.
    end = listed[-1].start_mark.index
    content = max(event.end_mark.index for event in listed if event.end_mark.index > event.start_mark.index)
    rest, _, _ = text[content:end].rpartition("\n") if text[end:] else (text[content:end], "", "")
    lines = text[content : content + len(rest) + 1].splitlines(keepends=True)
    own = 0 if text[content - 1] == "\n" else 1
    while len(lines) > own and (not lines[-1].strip() or not lines[-1].startswith(f"{indent} ")):
        lines.pop()
    end = content + sum(map(len, lines))
    added = "".join(f"{indent}{line}{newline}" for line in [*map(comment, comments), *capture.item_lines(item)])
    return end, end, ("" if text[end - 1] == "\n" else newline) + newline + added
