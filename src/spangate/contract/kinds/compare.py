"""`compare`: an argument against an earlier result, an attribute of the run, or a constant."""

import json
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from spangate.contract import mentions
from spangate.contract.expressions import RunValue, enclosed
from spangate.contract.kinds.kind import ABSENT, Scoped, either, key_of, named, value_at
from spangate.contract.mentions import Mention
from spangate.contract.values import Name, Names, Section
from spangate.core.duck import Parameters

# A condition on the JSON values `{a}` and `b`, and how to say that it does not hold.
_TESTS = {
    "at_most": ("ordering({a}, b) <= 0", "is more than"),
    "at_least": ("ordering({a}, b) >= 0", "is less than"),
    "equals": ("same_value({a}, b)", "differs from"),
    "differs_from": ("NOT same_value({a}, b)", "equals"),
    "one_of": ("any_true(list_transform(leaves(b), lambda item: same_value({a}, item)))", "is not among"),
}


class Operand(Section):
    arg: Name | None = None
    result: Name | None = None
    sources: Names | None = Field(None, alias="from")
    same: Names | None = None
    run: RunValue | None = None
    value: JsonValue = None

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if sum(part is not None for part in (self.arg, self.result, self.run, self.value)) != 1:
            raise ValueError("needs exactly one of arg, result, run and value")
        if (self.result is None) != (self.sources is None) or (self.same and not self.result):
            raise ValueError("result and from go together, and same needs both")
        return self

    def __str__(self) -> str:
        return f"the {self.result} from {either(self.sources)}" if self.sources else self.arg or self.run or "the limit"

    @property
    def is_several(self) -> bool:
        return "*" in (self.arg or self.result or "").split(".")

    def sql(self, alias: str, calls: str, values: Parameters) -> tuple[str, str]:
        """Its JSON for the row `call`, and the join that this needs."""
        if self.arg:
            return value_at(self.arg, values), ""
        if self.run:
            source = (
                f"SELECT run_id, nullif(to_json(try({enclosed(self.run)}))::VARCHAR, 'null') AS json FROM runs AS run"
            )
            return f"{alias}.json", f"LEFT JOIN ({source}) AS {alias} ON {alias}.run_id = call.run_id"
        if not self.result:
            return values.bind(json.dumps(self.value, separators=(",", ":"))), ""
        key = f"nullif({key_of(self.same, values)}, {ABSENT})" if self.same else "''"
        source = f"""
            SELECT thread, ended_place, {key} AS key, max(epoch_us(start_time)) AS asked_at,
                arg_max_null({value_at(self.result, values, "result")}, place) AS json
            FROM {calls} WHERE status = 'ok' AND {named(self.sources or [], values)} GROUP BY ALL
        """
        condition = f"{alias}.thread = call.thread AND {alias}.key = {key} AND call.place >= {alias}.ended_place"
        return f"{alias}.json", f"ASOF LEFT JOIN ({source}) AS {alias} ON {condition}"


def _constant(given: Any) -> Any:
    return given if isinstance(given, dict | Operand) else {"value": given}


Side = Annotated[Operand, BeforeValidator(_constant, json_schema_input_type=Operand | float | str | bool | list[Any])]


class Compare(Scoped):
    category = "authorization"
    rests_on_absence = True

    tool: Names
    arg: Name | None = None
    # In place of `arg`, to compare something else whenever the tool is called.
    subject: Operand | None = None
    at_most: Side | None = None
    at_least: Side | None = None
    equals: Side | None = None
    differs_from: Side | None = None
    one_of: Side | None = None

    @model_validator(mode="after")
    def _compares_something(self) -> Self:
        if (self.arg is None) == (self.subject is None):
            raise ValueError("needs either arg or subject")
        if not any(getattr(self, test) for test in _TESTS):
            raise ValueError(f"needs at least one of {', '.join(_TESTS)}")
        return self

    @property
    def _sides(self) -> list[Operand]:
        return list(filter(None, [self.subject, *(getattr(self, test) for test in _TESTS)]))

    @property
    def has_user_sql(self) -> bool:
        return any(side.run for side in self._sides)

    def mentioned(self) -> list[Mention]:
        found = [*super().mentioned(), *mentions.arguments(self.tool, [self.arg] if self.arg else None)]
        for side in self._sides:
            found += mentions.arguments(self.tool, [side.arg] if side.arg else side.same)
            found += mentions.tools(side.sources, "supporting")
            if side.result and side.sources:
                found += [mentions.Field(tuple(side.sources), "result", side.result)]
                found += [mentions.Field(tuple(side.sources), "arguments", path) for path in side.same or ()]
        return found

    def query(self, values: Parameters) -> str:
        return " UNION ALL ".join(self._test(test, values) for test in _TESTS if getattr(self, test))

    def _test(self, test: str, values: Parameters) -> str:
        sides: tuple[Operand, Operand] = (
            self.subject or Operand.model_validate({"arg": self.arg}),
            getattr(self, test),
        )
        (a, a_join), (b, b_join) = (
            side.sql(alias, self.calls, values) for side, alias in zip(sides, "xy", strict=True)
        )
        left, right = (values.bind(str(side)) for side in sides)
        condition, fails = _TESTS[test]
        holds = condition.format(a="a")
        if sides[0].is_several:
            each = condition.format(a="nullif(one, 'null')")
            each = f"all_true(list_transform(json_extract(a, '$[*]')::VARCHAR[], lambda one: {each}))"
            holds = each if test == "one_of" else f"CASE WHEN b[1] = '[' THEN {holds} ELSE {each} END"
        calls = f"(FROM {self.calls} WHERE {named(self.tool, values)}) AS call {a_join} {b_join}"
        unseen = ""
        if times := [f"{alias}.asked_at" for side, alias in zip(sides, "xy", strict=True) if side.result]:
            unseen = self.after_gaps(
                f"(SELECT call.run_id, call.step, call.name, least({', '.join(times)}) AS oldest FROM {calls})",
                "oldest NOTNULL AND oldest < gap_end",
                "clip(name) || ' is compared with a result that may be out of date.'",
            )
        return f"""(
            SELECT run_id, step, NOT holds AS violated, CASE
                WHEN NOT holds THEN concat(
                    'In ', clip(name), ', ', {left}, ' (', clip(a), ') {fails} ', {right}, ' (', clip(b), ').'
                )
                ELSE concat(
                    'In ', clip(name), ', ', {left}, ' (', coalesce(clip(a), 'missing'), ') cannot be compared with ',
                    {right}, ' (', coalesce(clip(b), 'missing'), ').'
                )
            END AS reason
            FROM (
                SELECT *, {holds} AS holds
                FROM (
                    SELECT call.run_id, call.step, call.name, {a} AS a, {b} AS b
                    FROM {calls}
                )
            )
            WHERE holds IS NOT true
            {unseen}
        )"""
