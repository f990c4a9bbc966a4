"""The OpenAPI document at /openapi.json: what FastAPI derives, and what it cannot see."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter
from pydantic.json_schema import models_json_schema

from spangate.server.routes import dependencies

Json = dict[str, Any]
_REFERENCE = "#/components/schemas/{model}"
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}}
_OTLP = {
    "summary": "An OTLP export request",
    "tags": ["OTLP"],
    "security": [{"token": []}],
    "requestBody": {"required": True, "content": {"application/x-protobuf": {}, "application/json": {}}},
    "responses": {"200": {"description": "Synced to disk"}, "default": {"description": "A google.rpc.Status"}},
}


def complete(app: FastAPI) -> None:
    def document() -> Json:
        reports = _fill_in_replies()
        found = get_openapi(title=app.title, version=app.version, routes=app.routes)
        models = [(model, "validation") for model in dependencies.DESCRIBED]
        refs, schemas = models_json_schema(models, ref_template=_REFERENCE)  # type: ignore[arg-type]
        # Pydantic gives longer names to models that share one, and the routes refer to theirs by the short name.
        for (model, _), ref in refs.items():
            schemas["$defs"].setdefault(model.__name__, ref)
        found["components"] = {
            "schemas": schemas["$defs"] | reports,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        }
        for path, operations in found["paths"].items():
            for operation in operations.values():
                operation["responses"].pop("422", None)
                operation["responses"]["default"] = {
                    "description": "Refused",
                    "content": {"application/json": {"schema": _ERROR}},
                }
                operation["security"] = [] if path in ("/healthz", "/readyz") else [{"token": []}]
        found["paths"] |= {"/v1/traces": {"post": _OTLP}, "/v1/logs": {"post": _OTLP}}
        return found

    app.openapi = document  # type: ignore[method-assign]


def _fill_in_replies() -> Json:
    """Returns the schemas that they refer to."""
    definitions: Json = {}
    for reply, schema in dependencies.REPLIES:
        found, shared = TypeAdapter.json_schemas([(0, "validation", TypeAdapter(reply))], ref_template=_REFERENCE)
        schema |= found[0, "validation"]
        definitions |= shared.get("$defs", {})
    return definitions
