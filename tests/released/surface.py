"""What users can rely on, as sets of lines. A released line must stay, and new ones may come.

The exception is a line `OWNER requires NAME`. It may go, and a released OWNER may not gain one.
"""

import importlib
import inspect
import json
from enum import EnumType
from pathlib import Path

import typer.main

import spangate
from spangate.app.settings import Settings
from spangate.cli.main import app
from spangate.contract import metrics
from spangate.evals import pytest_plugin
from spangate.evals.scenarios import ScenarioSet
from spangate.server.web import site
from spangate.store.outcomes import Outcome
from tests.support.pipeline import cli

SNAPSHOTS = Path(__file__).parent / "snapshots"
_REQUIRES = " requires "


def released(section):
    path = SNAPSHOTS / f"{section}.txt"
    return set(path.read_text().splitlines()) if path.exists() else set()


def breaks(before, now):
    gone = [f"gone: {line}" for line in before - now if _REQUIRES not in line]
    stricter = [line for line in now - before if _REQUIRES in line and _was_open(line.partition(_REQUIRES)[0], before)]
    return sorted([*gone, *(f"new: {line}" for line in stricter)])


def _was_open(owner, before):
    """A key that took only text may gain a second form, a mapping, whose required keys bind no earlier file."""
    return owner in before and (f"{owner} is object" in before or f"{owner} is string" not in before)


def extend(section, now):
    """Add to a snapshot, and return how many lines are new. A break is never written in."""
    before = released(section)
    if found := breaks(before, now):
        raise SystemExit("\n".join([f"{section} breaks what is released:", *found]))
    (SNAPSHOTS / f"{section}.txt").write_text("".join(f"{line}\n" for line in sorted(before | now)))
    return len(now - before)


def commands():
    return set(_command("spangate", typer.main.get_command(app)))


def _command(name, command):
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        spellings = [f"argument {arguments.index(each) + 1}"] if each in arguments else each.opts + each.secondary_opts
        kind = each.type_descriptor.validation_annotation
        traits = [f"= {choice.value}" for choice in kind] if isinstance(kind, EnumType) else []
        traits += ["is a switch" if getattr(each, "is_flag", False) else "takes a value"]
        traits += ["may be repeated"] if each.multiple or each.nargs == -1 else []
        traits += [f"from ${each.envvar}"] if each.envvar else []
        yield from (f"{name} {spelling} {trait}" for spelling in spellings for trait in traits)
        yield from [f"{name}{_REQUIRES}{spellings[0]}"] if each.required else []
    for inner, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {inner}", subcommand)


def routes(server):
    lines = {
        f"{method} {route.path}" for router, _ in site.PAGES for route in router.routes for method in route.methods
    }
    document = server.client.get("/openapi.json").json()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            name = f"{method.upper()} {path}"
            lines.add(name)
            for each in operation.get("parameters", ()):
                lines.add(f"{name} {each['in']} {each['name']}")
                lines |= {f"{name}{_REQUIRES}{each['name']}"} if each["required"] else set()
            for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                lines.add(f"{name} takes {media_type}")
                # A contract's keys have a snapshot of their own.
                lines.update(_keys(f"{name} body", body.get("schema", {}), document, ["Contract"]))
    exposed = server.client.get("/metrics").text.splitlines()
    return lines | {f"GET /metrics {line[7:]}" for line in exposed if line.startswith("# TYPE spangate_")}


def columns(store):
    with spangate.open(store) as reader:
        query = "SELECT table_name, column_name, data_type FROM duckdb_columns() WHERE NOT internal"
        found = reader.connection.sql(query).fetchall()
        views = {name for (name,) in reader.connection.sql("SELECT view_name FROM duckdb_views()").fetchall()}
        return {
            line
            for view, column, type_ in found
            if view in views
            for line in _typed(f"{view}.{column}", reader.connection.sqltype(type_))
        }


def _typed(name, type_):
    """A line for each nested field, so that a struct may gain one."""
    if type_.id == "list":
        yield from _typed(f"{name}[]", type_.children[0][1])
    elif type_.id == "struct":
        for field, inner in type_.children:
            yield from _typed(f"{name}.{field}", inner)
    else:
        yield f"{name} {type_}"


def keys():
    schemas = {
        "contract": json.loads(cli("rules", "schema").stdout),
        "rule tests": json.loads(cli("rules", "schema", "--tests").stdout),
        "scenario set": ScenarioSet.model_json_schema(),
        "settings": Settings.model_json_schema(),
        "outcome": Outcome.model_json_schema(),
    }
    tables = [value for value in vars(metrics).values() if isinstance(value, dict)]
    names = {each.name for table in tables for each in table.values() if isinstance(each, metrics.Metric)}
    lines = {line for name, schema in schemas.items() for line in _keys(name, schema, schema, [])}
    return lines | {f"metric {name}" for name in names}


def _keys(name, schema, document, inside):
    """Each key of a JSON Schema by its path, with its types and the words that it allows."""
    if not isinstance(schema, dict):
        return
    yield name
    if reference := schema.get("$ref"):
        *path, definition = reference.split("/")[1:]
        definitions = document
        for part in path:
            definitions = definitions[part]
        if definition not in inside:
            yield from _keys(name, definitions.get(definition), document, [*inside, definition])
    types = schema.get("type", [])
    yield from (f"{name} is {type_}" for type_ in ([types] if isinstance(types, str) else types))
    yield from (f"{name} = {word}" for word in schema.get("enum", [schema["const"]] if "const" in schema else []))
    yield from (f"{name}{_REQUIRES}{key}" for key in schema.get("required", ()))
    for key, inner in schema.get("properties", {}).items():
        yield from _keys(f"{name}.{key}", inner, document, inside)
    yield from _keys(f"{name}[]", schema.get("items"), document, inside)
    for inner in (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()):
        yield from _keys(f"{name}.*", inner, document, inside)
    alternatives = [set(_keys(name, each, document, inside)) for each in schema.get("anyOf", schema.get("oneOf", ()))]
    objects = [lines for lines in alternatives if any(_REQUIRES in line for line in lines)]
    for lines in alternatives:
        # What only one of several alternatives requires is not required.
        yield from (line for line in lines if _REQUIRES not in line or all(line in other for other in objects))


def exports():
    lines = set()
    for module in map(importlib.import_module, ("spangate", "spangate.instrument", "spangate.evals")):
        for name in module.__all__:
            lines.update(_export(f"{module.__name__}.{name}", getattr(module, name)))
    document = {"request": "", "user_id": None, "run_id": "", "seed": 0, "tools": [], "tools_url": ""}
    lines |= {f"spangate.evals.Trial.{name}" for name in vars(spangate.evals.Trial(document)) if name[0] != "_"}
    return lines | set(_export("spangate_eval", inspect.unwrap(pytest_plugin.spangate_eval)(None, None)))


def _export(name, value):
    yield name
    if inspect.isclass(value):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1] if base.__module__ == "builtins")
        yield from (f"{name}.{field}" for field in getattr(value, "__dataclass_fields__", ()) if field[0] != "_")
        for member, inner in vars(value).items():
            if member[0] != "_" or member in ("__init__", "__enter__", "__exit__", "__call__"):
                yield from _export(f"{name}.{member}", inner)
    elif inspect.isfunction(value):
        for place, each in enumerate(inspect.signature(value).parameters.values(), 1):
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                yield f"{name} takes any {'arguments' if each.kind is each.VAR_POSITIONAL else 'keywords'}"
                continue
            yield from [f"{name} takes {each.name} in place {place}"] if each.kind is not each.KEYWORD_ONLY else []
            yield from [f"{name} takes {each.name} by name"] if each.kind is not each.POSITIONAL_ONLY else []
            yield from [f"{name}{_REQUIRES}{each.name}"] if each.default is each.empty else []
