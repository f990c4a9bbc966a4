"""`outcome.claim`: how to tell that a run claimed success."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from spangate.contract.values import Name, Pattern, Section

# The rates that count claims.
CLAIM_RATES = ("claimed_completion", "false_success")

Scalar = StrictBool | int | float | str
Patterns = Annotated[
    list[Pattern],
    Field(min_length=1),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given, json_schema_input_type=str | list[str]),
]


class Claim(Section):
    answer_matches: Pattern | None = None
    # The sentences that match any of these are left out before `answer_matches` is tried.
    ignore_sentences: Patterns | None = None
    # A path in an answer that is JSON. By itself, any value there but null, false or an empty one is a claim.
    field: Name | None = None
    equals: Scalar | Annotated[list[Scalar], Field(min_length=1)] | None = None
    # One of the contract's judges, whose rubric says what a claim is.
    judge: Name | None = None

    @model_validator(mode="after")
    def _names_one_source(self) -> Self:
        given = self.model_dump(exclude_none=True).keys()
        if "judge" in given and len(given) > 1:
            raise ValueError("a claim from a judge takes no other key")
        if "ignore_sentences" in given and "answer_matches" not in given:
            raise ValueError("ignore_sentences goes with answer_matches")
        if "equals" in given and ("field" not in given or "answer_matches" in given):
            raise ValueError("equals goes with field, in place of answer_matches")
        if not given:
            raise ValueError("needs answer_matches, field or judge")
        return self
