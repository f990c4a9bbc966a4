"""Two runs' actions in pairs, with what differs in each pair."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from spangate.insight.drafting import effects

Json = dict[str, Any]
MOST_COMPARED = 500
# Each value in a document by its path, such as flights[0].date. A text that is no JSON has the empty path.
Fields = dict[str, object]


@dataclass(frozen=True)
class _Action:
    step: Json
    arguments: Fields
    result: Fields
    # The arguments again, as a set that is quick to compare.
    given: frozenset[tuple[str, object]]
    # A call that only takes a note: it returns nothing, and its name says that it changes nothing.
    is_note: bool

    @classmethod
    def of(cls, step: Json) -> "_Action":
        arguments = _fields(step["arguments"])
        result = _fields(step["error_message"] or step["error_type"] if step["result"] is None else step["result"])
        is_note = (
            (step["kind"], step["status"]) == ("tool", "ok")
            and (step["result"] or "").strip() in ("", '""')
            and len(arguments) == 1
            and all(isinstance(value, str) and " " in value for value in arguments.values())
            and effects.of_tool(step["name"] or "", effects.Declared(), effects.Usage([*arguments])).kind == "reads"
        )
        return cls(step, arguments, result, frozenset(arguments.items()), is_note)

    def likeness(self, other: "_Action") -> float:
        shared = len(self.given & other.given) / max(len(self.given), len(other.given), 1)
        return 0.1 if self.is_note else 1 + 3 * shared + 0.5 * (self.step["result"] == other.step["result"])


def aligned(own: list[Json], theirs: list[Json]) -> Json:
    """Model calls are left out: their words always differ."""
    actions = [[step for step in steps if step["kind"] != "model"] for steps in (own, theirs)]
    left, right = ([_Action.of(step) for step in side[:MOST_COMPARED]] for side in actions)
    likeness = np.zeros((len(left), len(right)))
    for row, column in zip(*np.nonzero(_equal(left, right, lambda step: (step["kind"], step["name"]))), strict=True):
        likeness[row, column] = left[row].likeness(right[column])
    same_status = likeness * _equal(left, right, lambda step: step["status"])
    partners = _in_order(same_status)
    # A success is paired with a failed attempt only if the other run has no success left for it.
    for options in (same_status, likeness):
        _add_best(partners, options)
    in_order = _in_order(_only(partners, likeness))

    pairs, alone = [], sorted(set(range(len(right))) - set(partners.values()), reverse=True)
    for row, action in enumerate(left):
        while alone and alone[-1] < in_order.get(row, -1):
            pairs.append(_pair(None, right[alone.pop()]))
        other = right[partners[row]] if row in partners else None
        pairs.append(_pair(action, other, is_moved=row not in in_order))
    pairs += [_pair(None, right[column]) for column in reversed(alone)]
    return {"pairs": pairs, "cut_at": MOST_COMPARED if max(map(len, actions)) > MOST_COMPARED else None}


def _equal(left: list[_Action], right: list[_Action], key: Callable[[Json], object]) -> np.ndarray:
    numbers: dict[object, int] = {}
    rows, columns = ([numbers.setdefault(key(each.step), len(numbers)) for each in side] for side in (left, right))
    return np.equal.outer(rows, columns)


def _in_order(likeness: np.ndarray) -> dict[int, int]:
    """A column for some of the rows: the pairs of the greatest total likeness that do not cross."""
    best = np.zeros((likeness.shape[0] + 1, likeness.shape[1] + 1))
    for row in reversed(range(len(likeness))):
        best[row, :-1] = np.maximum.accumulate(np.maximum(best[row + 1, :-1], best[row + 1, 1:] + likeness[row])[::-1])[
            ::-1
        ]
    partners, row, column = {}, 0, 0
    while best[row, column]:
        if likeness[row, column] and best[row, column] == best[row + 1, column + 1] + likeness[row, column]:
            partners[row], row, column = column, row + 1, column + 1
        elif best[row, column] == best[row + 1, column]:
            row += 1
        else:
            column += 1
    return partners


def _add_best(partners: dict[int, int], likeness: np.ndarray) -> None:
    """Pairs what is left over, the most alike first, in whatever order it came."""
    free = likeness.copy()
    free[list(partners), :] = free[:, list(partners.values())] = 0
    while free.any():
        row, column = divmod(int(free.argmax()), free.shape[1])
        partners[row] = column
        free[row, :] = free[:, column] = 0


def _only(partners: dict[int, int], likeness: np.ndarray) -> np.ndarray:
    kept, at = np.zeros_like(likeness), (list(partners), list(partners.values()))
    kept[at] = likeness[at]
    return kept


def _pair(own: _Action | None, theirs: _Action | None, is_moved: bool = False) -> Json:
    arguments = result = list[Json]()
    if own is None or theirs is None:
        differences = ["only in this run" if own else "missing from this run"]
    else:
        arguments, result = _changed(own.arguments, theirs.arguments), _changed(own.result, theirs.result)
        is_decided_alike = own.step["decision"] == theirs.step["decision"]
        signs = {
            "another status": own.step["status"] != theirs.step["status"],
            "another decision": not is_decided_alike,
            "other arguments": arguments,
            "another result": result,
            "in another order": is_moved,
        }
        differences = [difference for difference, holds in signs.items() if holds]
    return {
        "own": own and own.step,
        "theirs": theirs and theirs.step,
        "differences": differences,
        "matters": bool(differences) and not all(each.is_note for each in (own, theirs) if each),
        # A result mostly echoes its arguments, so its fields are named only where those are equal.
        "fields": [field for field in arguments or result if field["path"]],
    }


def _changed(own: Fields, theirs: Fields) -> list[Json]:
    return [
        {"path": path, "own": _shown(own.get(path)), "theirs": _shown(theirs.get(path))}
        for path in own | theirs
        if own.get(path) != theirs.get(path)
    ]


def _shown(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode()
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else None if value is None else str(value)


def _fields(text: str | None) -> Fields:
    """The order of keys, white space, escapes and the spelling of a number make no difference."""
    if text is None:
        return {}
    try:
        return dict(_leaves(json.loads(text, parse_float=Decimal), ""))
    except (ValueError, RecursionError, ArithmeticError):
        return {"": text}


def _leaves(value: Any, path: str) -> Iterator[tuple[str, object]]:
    if value and isinstance(value, dict):
        for key, item in value.items():
            name = key if key.isidentifier() else json.dumps(key, ensure_ascii=False)
            yield from _leaves(item, f"{path}.{name}" if path else name)
    elif value and isinstance(value, list):
        for number, item in enumerate(value):
            yield from _leaves(item, f"{path}[{number}]")
    elif type(value) in (str, int, Decimal):
        yield path, value
    elif path or value != {}:
        # As bytes, true equals neither 1 nor "true".
        yield path, json.dumps(value).encode()
