"""`failed_when`: the shapes in which a tool reports failure inside a reply that looks successful."""

import json
import re
from typing import Self

from pydantic import JsonValue, model_validator

from spangate.contract import mentions
from spangate.contract.kinds.kind import named, value_at
from spangate.contract.mentions import Mention
from spangate.contract.values import Name, Names, Pattern, Section
from spangate.core.duck import Parameters

# The start of a pattern that fixes a result's first words, as in `^Error:` or `(?i)^(error|failed)`.
_OPENING = re.compile(r"(\(\?i\))?\^(\((?P<choices>[\w :|]+)\)|(?P<text>[\w :]+))(?![?*{])(?=[^|]*$)")


class FailedWhen(Section):
    tool: Names | None = None
    matches: Pattern | None = None
    # A path in the result. Without `equals`, any value there but null, false or an empty one is a failure.
    field: Name | None = None
    equals: JsonValue = None
    error_type: Name = "reported_failure"

    @model_validator(mode="after")
    def _names_a_shape(self) -> Self:
        if self.field is None and (self.matches is None or self.equals is not None):
            raise ValueError("needs matches or field; equals goes with field")
        return self

    def mentioned(self) -> list[Mention]:
        found = mentions.tools(self.tool, "supporting")
        if self.field is not None:
            values = tuple(option for option in self._options if isinstance(option, str))
            tools, compared = tuple(self.tool or mentions.ANY_TOOL), self.equals is not None
            found.append(mentions.Field(tools, "result", self.field, (), values, optional=True, is_compared=compared))
        return found

    @property
    def _options(self) -> list[JsonValue]:
        return self.equals if isinstance(self.equals, list) else [self.equals]

    def is_unseen(self, values: Parameters) -> str:
        """Whether a result could meet the condition without showing it."""
        hidden = [_may_hide(self.matches, values)] if self.matches is not None else []
        if self.field is not None and self.equals is not None:
            hidden.append(f"is_redacted({value_at(self.field, values, 'result')})")
        return f"{named(self.tool or ['*'], values)} AND ({' OR '.join(['result IS NULL', *hidden])})"

    def condition(self, values: Parameters) -> str:
        tests = [named(self.tool or ["*"], values)]
        if self.matches is not None:
            tests.append(f"regexp_matches(result, {values.bind(self.matches)})")
        if self.field is not None and self.equals is None:
            tests.append(f"""{value_at(self.field, values, "result")} NOT IN ('false', '""', '[]', '{{}}')""")
        elif self.field is not None:
            listed = ", ".join(f"canonical({values.bind(json.dumps(option))})" for option in self._options)
            tests.append(f"list_contains([{listed}], canonical({value_at(self.field, values, 'result')}))")
        return " AND ".join(tests)


def _may_hide(pattern: str, values: Parameters) -> str:
    """Whether a pseudonym in a result could hide a match. It cannot if the result visibly opens in another way."""
    if not (opening := _OPENING.match(pattern)):
        return "is_redacted(result)"
    longest = max(map(len, (opening["choices"] or opening["text"]).split("|")))
    could_open = f"regexp_matches(result, {values.bind(opening[0])}) OR instr(result, '[redacted:') <= {longest}"
    return f"(is_redacted(result) AND ({could_open}))"
