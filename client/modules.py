"""Which files of `src/spangate` make up spangate-client."""

import ast
from collections.abc import Iterator
from pathlib import Path

# What users import or run, and what those import inside a function. Imports at the top of a file are followed.
ROOTS = (
    "spangate.__main__",
    "spangate.app.server_client",
    "spangate.cli.render.canary_view",
    "spangate.cli.render.gate_documents",
    "spangate.cli.render.rows",
    "spangate.contract.values",
    "spangate.evals",
    "spangate.instrument",
    "spangate.store.outcome_files",
)


def files(source: Path) -> list[Path]:
    """Relative to `source`, the folder that holds the package."""
    found, pending = {Path("spangate/py.typed")}, list(ROOTS)
    while pending:
        module = pending.pop()
        stem = Path(*module.split("."))
        # A name that is imported from a module has no file.
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file not in found and (source / file).is_file():
                found.add(file)
                pending += [".".join(stem.parts[:-1] or stem.parts), *_imports(source / file)]
    return sorted(found)


def _imports(file: Path) -> Iterator[str]:
    for statement in ast.parse(file.read_bytes()).body:
        if isinstance(statement, ast.Import):
            names = [each.name for each in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            names = [str(statement.module), *(f"{statement.module}.{each.name}" for each in statement.names)]
        else:
            continue
        yield from (name for name in names if name.split(".")[0] == "spangate")
