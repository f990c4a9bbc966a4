"""`rules`: check, test, draft and explain contracts."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from spangate.cli.commands.deciding import Verdict
from spangate.cli.options import (
    DEFAULT_STORE,
    ERROR_EXIT,
    EnvironmentOption,
    Format,
    FormatOption,
    ServerOption,
    SinceOption,
    StoreOption,
    UntilOption,
    WhereOption,
    open_backend,
    selection_of,
)
from spangate.cli.render import terminal
from spangate.errors import SpangateError

Json = dict[str, Any]
Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files, or folders of them.", show_default=False)]

app = typer.Typer(help="Check, test, draft and explain contracts.", no_args_is_help=True)


@app.command()
def check(
    files: Files,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if there is a warning.")] = False,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Report every error in some contracts, the rules that no gate covers, and the tasks that each gate needs."""
    from spangate.authoring import checking
    from spangate.cli.render import authoring_view
    from spangate.contract.load import files_in

    reports = _each([file for path in files for file in files_in(path)], checking.check)
    _finish(reports, format_, authoring_view.checked, lambda report: strict and bool(report["warnings"]))


@app.command()
def test(
    files: Files,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail if some rule is never broken, or never kept.")
    ] = False,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Run the cases in some .test.yaml files against their contracts. Exits with 1 if one fails."""
    from spangate.app import settings
    from spangate.authoring import suites, testing
    from spangate.cli.render import authoring_view

    def failed(report: Json) -> bool:
        return not report["passed"] or (strict and bool(report["never_broken"] or report["never_kept"]))

    chosen = settings.load()
    found = [file for path in files for file in suites.files_in(path)]
    _finish(_each(found, lambda file: testing.run(*suites.read(file), chosen)), format_, authoring_view.tested, failed)


@app.command()
def init(
    release: Annotated[list[str] | None, typer.Option(help="Learn from this release only. May be repeated.")] = None,
    name: Annotated[str | None, typer.Option(help="The contract's name; by default the agent's.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new file to write.")] = None,
    environment: EnvironmentOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    where: WhereOption = None,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
) -> None:
    """Draft a contract from stored runs."""
    from spangate.app import drafting, endpoints
    from spangate.contract.load import parse
    from spangate.core.messages import validated

    if output is not None and output.exists():
        raise SpangateError(f"{output} already exists; name a new file")
    given = {"selection": selection_of(release or [], environment, since, until, where), "name": name or None}
    request = validated(drafting.DraftRequest, given, "the options")
    with terminal.working("Drafting a contract"):
        text = open_backend(store, server).call(endpoints.DRAFT, request)["yaml"]
    parse(text, "the draft")
    if output is None:
        sys.stdout.write(text)
        return
    output.write_text(text, encoding="utf-8")
    terminal.note(f"Wrote {output}. Review it, then run: spangate rules check {output}")


@app.command()
def sql(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The contract.", show_default=False)],
    rule_id: Annotated[str, typer.Argument(metavar="RULE_ID", show_default=False)],
    format_: FormatOption = Format.TABLE,
) -> None:
    """Print the query that gives a rule's findings, for spangate sql to run."""
    from spangate.authoring import sqltext
    from spangate.contract.load import load

    query = sqltext.of_rule(load(file), rule_id)
    if format_ is Format.JSON:
        terminal.print_json({"schema_version": 1, "rule_id": rule_id, "sql": query})
    else:
        print("\n".join(map(terminal.safe, query.expandtabs().split("\n"))))


@app.command()
def schema(tests: Annotated[bool, typer.Option("--tests", help="That of .test.yaml files.")] = False) -> None:
    """Print the JSON Schema of contracts, for editors."""
    from spangate.authoring import schema

    terminal.print_json(schema.of_tests() if tests else schema.of_contracts())


def _each(files: list[Path], work: Callable[[Path], Json]) -> list[Json]:
    """A bad file does not hide what is wrong with the others."""
    reports = []
    for file in dict.fromkeys(files):
        try:
            report = {"error": None, **work(file)}
        except SpangateError as error:
            report = {"error": str(error)}
        except OSError as error:
            report = {"error": f"{error.filename or file}: {error.strerror}"}
        reports.append({"file": str(file), **report})
    return reports


def _finish(
    reports: list[Json], format_: Format, lines: Callable[[Json], list[str]], failed: Callable[[Json], bool]
) -> None:
    for report in reports:
        if report["error"]:
            terminal.complain(report["error"])
        elif format_ is Format.TABLE:
            print("\n".join(map(terminal.safe, lines(report))))
    if format_ is Format.JSON:
        terminal.print_json({"schema_version": 1, "files": reports})
    if any(report["error"] for report in reports):
        raise typer.Exit(ERROR_EXIT)
    raise Verdict(int(any(map(failed, reports))))
