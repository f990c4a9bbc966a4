"""`valid_arguments`: a call's arguments fit a JSON Schema, the contract's or the traced tool definition's."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any

import jsonschema_rs
from pydantic import AfterValidator, Field, JsonValue

from spangate.contract import mentions
from spangate.contract.kinds.kind import Kind, named
from spangate.contract.mentions import Mention
from spangate.contract.values import Names, Section
from spangate.core.duck import Parameters
from spangate.ingest.redact.pseudonyms import PSEUDONYM

_DOUBT, _VIOLATION = "?", "!"
# These look at an object's or a list's shape, which redaction keeps.
_STRUCTURAL = {"required", "additionalProperties", "unevaluatedProperties", "minItems", "maxItems", "dependentRequired"}
_MET_BY_ANY_TEXT = re.compile(r'"(not|if|multipleOf|(exclusiveM|m)(in|ax)imum)":')


def _validator(schema: Any) -> Any:
    """It fetches no `$ref`, and its patterns run in linear time."""
    return jsonschema_rs.validator_for(schema, offline=True, pattern_options=jsonschema_rs.RegexOptions())


def _is_schema(schema: dict[str, JsonValue]) -> dict[str, JsonValue]:
    try:
        _validator(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"is not a usable JSON Schema: {str(error).splitlines()[0]}") from None
    return schema


class ValidArguments(Kind, Section):
    shown_by_one_step = True

    tool: Names | None = None
    given: Annotated[dict[str, JsonValue], AfterValidator(_is_schema)] | None = Field(None, alias="schema")

    def mentioned(self) -> list[Mention]:
        """A schema does not check a property that is absent, unless it requires it or allows no others."""
        schema = self.given or {}
        properties, required = schema.get("properties"), schema.get("required")
        if not isinstance(properties, dict) or schema.get("additionalProperties") is False:
            return super().mentioned()
        unchecked = [name for name in properties if not (isinstance(required, list) and name in required)]
        tools = tuple(self.about or ())
        return [*super().mentioned(), *(mentions.Field(tools, "arguments", name, optional=True) for name in unchecked)]

    def query(self, values: Parameters) -> str:
        definitions = "coalesce(tool_definitions, '[]')"
        if self.given is not None:
            definitions = values.bind(json.dumps([{"name": None, "parameters": self.given}]))
        return f"""
            SELECT run_id, step, nullif(problem[1] = '{_VIOLATION}', false) AS violated,
                clip(name) || problem[2:] AS reason
            FROM (
                SELECT run_id, step, name, CASE
                    WHEN arguments IS NULL THEN '{_DOUBT} has no recorded arguments.'
                    WHEN arguments LIKE '"{{%' AND status <> 'error' THEN '{_DOUBT} has arguments that were cut off.'
                    ELSE schema_problem({definitions}, name, arguments)
                END AS problem
                FROM calls JOIN (SELECT run_id, tool_definitions FROM runs) USING (run_id)
                WHERE kind = 'tool' AND {named(self.tool or ["*"], values)}
            )
            WHERE problem <> ''
        """


def schema_problem(definitions: str, tool: str, arguments: str) -> str:
    """Empty if the arguments are valid. Otherwise a mark of doubt or violation, and the end of a sentence."""
    validators = _validators(definitions)
    if (found := validators.get(tool) or validators.get(None)) is None:
        return f"{_DOUBT} has no usable schema in the trace."
    try:
        (validator, schema), given = found, json.loads(arguments)
        errors = list(validator.iter_errors(given))
        unseen = bool(errors) or ("[redacted:" in arguments and _slips_through(schema, given))
    except (ValueError, RecursionError):
        return f"{_DOUBT} has arguments that cannot be checked."
    for error in errors:
        if error.schema_path[-1] in _STRUCTURAL or not re.search(PSEUDONYM, str(error.instance)):
            where = f" at {'.'.join(map(str, error.instance_path))}" if error.instance_path else ""
            return f"{_VIOLATION} has invalid arguments{where}: {error.message[:200]}."
    return f"{_DOUBT} has an argument that was redacted, so its schema cannot check it." if unseen else ""


def _slips_through(schema: Any, value: Any) -> bool:
    """Whether a pseudonym stands where the schema has a limit that any pseudonym would meet."""
    if not isinstance(schema, dict):
        return False
    if isinstance(value, dict) and isinstance(properties := schema.get("properties"), dict):
        return any(_slips_through(properties.get(key), item) for key, item in value.items())
    if isinstance(value, list) and "items" in schema:
        return any(_slips_through(schema["items"], item) for item in value)
    return bool(re.search(PSEUDONYM, str(value)) and _MET_BY_ANY_TEXT.search(json.dumps(schema)))


@lru_cache(maxsize=128)
def _validators(definitions: str) -> dict[str | None, Any]:
    found = {}
    for tool in json.loads(definitions):
        with suppress(ValueError, jsonschema_rs.ReferencingError):
            if isinstance(tool["parameters"], dict):
                found[tool["name"]] = _validator(tool["parameters"]), tool["parameters"]
    return found
