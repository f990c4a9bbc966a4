"""Tell the JSON Schema of a `password` argument from a password."""

import re

# Not `default`, `const` or `examples`: those hold values.
KEYWORDS = frozenset(
    {"type", "title", "description", "format", "pattern", "enum", "required", "nullable", "$ref", "$defs"}
    | {"properties", "additionalProperties", "patternProperties", "items", "prefixItems", "anyOf", "oneOf", "allOf"}
    | {"minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minItems", "maxItems", "minProperties", "maxProperties", "contentEncoding", "contentMediaType"}
)
HOLDERS = frozenset(("properties", "$defs", "definitions"))
_TYPED = re.compile(
    r"""\{[^{}]{0,400}?["'](?:(?:\$ref|anyOf|oneOf|allOf|properties)\\{0,15}["']"""
    r"""|type[\\"':\s\[]{3,40}+(?i:string|integer|number|boolean|object|array|any)\\{0,15}["'])"""
)


def starts_at(text: str, position: int) -> bool:
    return bool(_TYPED.match(text, position))
