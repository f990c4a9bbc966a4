"""What a task should end with: words for the user and, apart from those, a state."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt, model_validator

from spangate.contract.checks import MAX_ROWS, Expect
from spangate.contract.values import Count, Name, Pattern, Section
from spangate.core import duck
from spangate.store.outcomes import Effect
from spangate.verify import effects
from spangate.verify.source import Row, SourceError

State = Mapping[str, Sequence[Row]]
Json = dict[str, Any]


def _scalar(value: Any) -> Any:
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and abs(value) < float("inf")):
        return value
    raise ValueError("should be text, a number, true, false or null")


Fields = Annotated[
    dict[Name, Annotated[StrictBool | StrictInt | StrictFloat | str | None, BeforeValidator(_scalar)]],
    Field(max_length=50),
]


class Rows(Section):
    """How many of a table's rows match `where`, and what each of those holds."""

    where: Fields = Field(default_factory=dict)
    rows: Annotated[Count, Field(le=MAX_ROWS)] = 1
    fields: Fields = Field(default_factory=dict)

    @model_validator(mode="after")
    def _fields_need_rows(self) -> Self:
        if self.rows == 0 and self.fields:
            raise ValueError("expects no rows, so no field would be compared; move them to where")
        return self

    def selects(self, row: Row) -> bool:
        return effects.classify(Expect(fields={**self.where}), {}, [row]).effect == "complete"


def _conditions(given: Any) -> Any:
    if given == "any":
        return None
    if given is None or given == [] or isinstance(given, str):
        raise ValueError("should be a condition such as {rows: 1}, a list of them, or any")
    return given if isinstance(given, list) else [given]


class Response(Section):
    matches: Pattern | None = None
    not_matches: Pattern | None = None

    def met_by(self, answer: str) -> bool:
        def says(pattern: str) -> bool:
            return bool(duck.scratch().execute("SELECT regexp_matches(?, ?)", [answer, pattern]).fetchall()[0][0])

        return (self.matches is None or says(self.matches)) and (self.not_matches is None or not says(self.not_matches))


@dataclass(frozen=True)
class Answer:
    """What the agent said in one turn, and whether that claims success."""

    text: str
    claims: bool = False


class Expectation(Section):
    # Of the last answer.
    response: Response = Response()
    # Of each turn's answer, from the first.
    responses: list[Response] = Field(default_factory=list)
    any_response: Response = Response()
    every_response: Response = Response()
    # Rows that no condition selects must be as they were. None lets a table be anything.
    state: dict[Name, Annotated[list[Rows] | None, BeforeValidator(_conditions)]] = Field(default_factory=dict)

    @property
    def asks_for_words(self) -> bool:
        return any(each != _ANY_WORDS for each in (self.response, *self.responses, self.any_response))

    def wrong_words(self, answers: Sequence[Answer]) -> str | None:
        """What is first amiss with the answers, if anything is."""
        for index, answer in enumerate(answers):
            for key, response in (*self._of_turn(index, len(answers)), ("every_response", self.every_response)):
                if not response.met_by(answer.text):
                    return f"the answer in turn {index + 1} does not meet {key}"
        if any(each != _ANY_WORDS for each in self.responses[len(answers) :]):
            return f"it ended after turn {len(answers)}, and responses asks for more"
        if not any(self.any_response.met_by(answer.text) for answer in answers):
            return "no answer meets any_response"
        return None

    def backs_claims(self, answers: Sequence[Answer]) -> bool:
        """Whether each answer that claims success is one that this ending asks for."""
        return all(
            any(
                response != _ANY_WORDS and response.met_by(answer.text)
                for response in (*dict(self._of_turn(index, len(answers))).values(), self.any_response)
            )
            for index, answer in enumerate(answers)
            if answer.claims
        )

    def _of_turn(self, index: int, turns: int) -> Iterator[tuple[str, Response]]:
        if index < len(self.responses):
            yield "responses", self.responses[index]
        if index == turns - 1:
            yield "response", self.response


_ANY_WORDS = Response()


@dataclass(frozen=True)
class Finding:
    effect: Effect | None
    expected: Json
    observed: Json

    @property
    def passed(self) -> bool:
        return self.effect == "complete"


def judge(
    accepted: Sequence[Expectation], before: State, after: State, answers: Sequence[Answer]
) -> tuple[Finding, str | None]:
    """The state, judged without the answers; and why the answers do not go with that state, unless they do.

    Raises SourceError if a row lacks a field that a condition names.
    """
    found = [_state(expectation, before, after) for expectation in accepted]
    reached = [expectation for expectation, finding in zip(accepted, found, strict=True) if finding.passed]
    # Where nothing changed, only an ending that asks for such words can back a claim of success.
    is_idle = bool(reached) and _state(Expectation(), before, after).passed
    wrong = [
        each.wrong_words(answers) or (_EMPTY_CLAIM if is_idle and not each.backs_claims(answers) else None)
        for each in reached or accepted[:1]
    ]
    return next((finding for finding in found if finding.passed), found[0]), wrong[0] if all(wrong) else None


_EMPTY_CLAIM = "it claimed success, and nothing changed"


def _state(expectation: Expectation, before: State, after: State) -> Finding:
    if missing := expectation.state.keys() - after.keys():
        raise SourceError(f"the snapshot has no table {min(missing)!r}")
    found = [
        finding
        for table in dict.fromkeys([*expectation.state, *before, *after])
        if (conditions := expectation.state.get(table, [])) is not None
        for finding in _table(table, conditions, before.get(table, []), after.get(table, []))
    ]
    return next((finding for finding in found if not finding.passed), found[0] if found else _UNCHANGED)


_UNCHANGED = Finding("complete", {"changed_rows": 0}, {"changed_rows": 0})


def _table(table: str, conditions: Sequence[Rows], before: Sequence[Row], after: Sequence[Row]) -> Iterator[Finding]:
    for condition in conditions:
        expect = Expect(rows=condition.rows, fields={**condition.fields})
        result = effects.classify(expect, {}, list(filter(condition.selects, after)))
        where = {"where": condition.where} if condition.where else {}
        # A row where none was expected repeats nothing.
        effect = None if result.effect == "duplicate" and condition.rows == 0 else result.effect
        yield Finding(effect, {"table": table, **where, **result.expected}, result.observed)
    old, new = (
        sorted(json.dumps(row, sort_keys=True) for row in rows if not any(each.selects(row) for each in conditions))
        for rows in (before, after)
    )
    if old != new:
        added, removed = _without(new, old), _without(old, new)
        observed = {"rows_added": len(added), "rows_removed": len(removed)}
        sample = [json.loads(row) for row in [*added, *removed][:2] if len(row) <= 1000]
        yield Finding(None, {"table": table, "changed_rows": 0}, observed | {"sample": sample})


def _without(rows: list[str], others: list[str]) -> list[str]:
    return list((Counter(rows) - Counter(others)).elements())
