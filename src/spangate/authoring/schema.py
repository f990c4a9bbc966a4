"""JSON Schemas for editors. They know keys and types; only the loader knows SQL, patterns and metrics."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from spangate.authoring.notation import Suite
from spangate.contract.model import Contract
from spangate.contract.rule import KINDS


class _ForYaml(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        """The loader takes a number for text, as in `version: 3`."""
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """An editor would offer to write each default out, nulls and all."""
        return self.generate_inner(schema["schema"])

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        """Pydantic leaves a bound under its own name where it follows a validator, as on a `Count`."""
        written = super().generate_inner(schema)
        for own, standard in self.ValidationsMapping.numeric.items():
            if own in written:
                written[standard] = written.pop(own)
        return written

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def of_contracts() -> dict[str, Any]:
    schema = _of(Contract)
    for name in ("Rule", "Check"):
        schema["$defs"][name]["oneOf"] = [{"required": [kind]} for kind in KINDS]
    return schema


def of_tests() -> dict[str, Any]:
    return _of(Suite)


def _of(model: type[BaseModel]) -> dict[str, Any]:
    return {"$schema": _ForYaml.schema_dialect, **model.model_json_schema(schema_generator=_ForYaml)}
