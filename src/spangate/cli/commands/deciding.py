"""`score` and `gate`."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spangate import edition
from spangate.cli.options import (
    DEFAULT_STORE,
    AgentOption,
    EnvironmentOption,
    Format,
    FormatOption,
    RulesOption,
    ServerOption,
    SinceOption,
    StoreOption,
    StrictOption,
    UntilOption,
    WhereOption,
    contract_reader,
    filters,
    open_backend,
    open_client,
    open_store,
    selection_of,
    server_client,
    stated,
)
from spangate.cli.render import terminal

if TYPE_CHECKING:
    from spangate.app.backend import Local
    from spangate.app.operations import GateRequest
    from spangate.reports.gate import GateReport

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


class Verdict(SystemExit):
    """An exit code that is a decision."""


class GateFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    JUNIT = "junit"
    MARKDOWN = "markdown"
    HTML = "html"


class Engine(StrEnum):
    LOCAL = "local"
    SPARK = "spark"


EngineOption = Annotated[Engine, typer.Option(case_sensitive=False, help="Where the rules run.")]
MasterOption = Annotated[str | None, typer.Option(metavar="URL", help="For --engine spark, such as spark://HOST:7077.")]
_BY_ENDING = {".json": GateFormat.JSON, ".xml": GateFormat.JUNIT, ".md": GateFormat.MARKDOWN, ".html": GateFormat.HTML}
OutputOption = Annotated[
    list[Path] | None,
    typer.Option("--output", "-o", metavar="FILE", help="Also write .json, .xml (JUnit), .md or .html. Repeatable."),
]


def score(
    rules: RulesOption,
    release: Annotated[list[str] | None, typer.Option(help="Score this release only. May be repeated.")] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="LABEL", help="Also score by a label, a column, tool, day or hour.")
    ] = None,
    list_: Annotated[
        str | None, typer.Option("--list", metavar="METRIC", help="List the runs behind one figure.")
    ] = None,
    brief: Annotated[bool, typer.Option("--brief", help="Only outcomes, rules and budgets; much faster.")] = False,
    agent: AgentOption = None,
    environment: EnvironmentOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    where: WhereOption = None,
    engine: EngineOption = Engine.LOCAL,
    spark_master: MasterOption = None,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Evaluate a contract, store its findings and print the scorecard."""
    from spangate.app import endpoints
    from spangate.app.operations import ScoreRequest
    from spangate.cli.render import score_view
    from spangate.contract.load import load

    selection = selection_of(release or [], environment, since, until, where, agent)
    request = ScoreRequest(contract=load(rules), selection=selection, by=by or [], brief=brief, list_runs=list_)
    backend = _on_spark(store, server, engine, spark_master) or open_backend(store, server)
    with terminal.working("Scoring"):
        report = backend.call(endpoints.SCORE, request)
    if format_ is Format.JSON:
        terminal.print_json(report)
    elif "metric" in report:
        score_view.draw_listing(terminal.console(), report)
    else:
        score_view.draw(terminal.console(), report)


def gate(
    rules: RulesOption,
    release: Annotated[str, typer.Option(help="The release to decide on.", show_default=False)],
    baseline: Annotated[str | None, typer.Option(help="A release to compare with, paired by task.")] = None,
    margin: Annotated[
        float,
        typer.Option(min=0, max=1, help="How far verified completion may fall, if no gate compares with the baseline."),
    ] = 0.05,
    strict: StrictOption = False,
    agent: AgentOption = None,
    environment: EnvironmentOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    where: WhereOption = None,
    engine: EngineOption = Engine.LOCAL,
    spark_master: MasterOption = None,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: Annotated[GateFormat, typer.Option("--format", case_sensitive=False)] = GateFormat.TABLE,
    output: OutputOption = None,
) -> None:
    """Score a release, then decide. Exits with 0 for pass, 1 for fail and 3 for inconclusive."""
    from spangate.app import routes
    from spangate.cli.render import gate_view

    as_page = GateFormat.HTML in formats_of(format_, output or [])
    selection = filters(environment, since, until, where, agent)
    request = stated(contract=contract_reader(server)(rules), selection=selection, release=release, baseline=baseline)
    request |= stated(margin=margin, strict=strict, overview=as_page)
    backend = _on_spark(store, server, engine, spark_master) or open_client(store, server)
    with terminal.working("Scoring and deciding"):
        if as_page and not edition.WHOLE:
            report, page = server_client(server).gate_with_page(request)
        else:
            report = backend.ask(routes.GATE, request)
            page = _page(request, report) if as_page else ""
    _write(report, page, format_, output or [])
    if format_ is GateFormat.TABLE:
        gate_view.draw(terminal.console(), report)
    raise Verdict(EXIT_CODES[report["decision"]])


def formats_of(format_: GateFormat, output: list[Path]) -> set[GateFormat]:
    """Refuses a file that could not be written, before any work is done."""
    for path in output:
        if path.suffix.lower() not in _BY_ENDING or not path.parent.is_dir():
            problem = f"{path} should end in {', '.join(_BY_ENDING)}, in a folder that exists"
            raise typer.BadParameter(problem, param_hint="--output")
    return {format_, *(_BY_ENDING[path.suffix.lower()] for path in output)}


def write_report(request: "GateRequest", report: "GateReport", format_: GateFormat, output: list[Path]) -> None:
    page = _page(request, report) if GateFormat.HTML in formats_of(format_, output) else ""
    _write(report, page, format_, output)


def _page(request: "GateRequest | dict[str, Any]", report: "GateReport") -> str:
    from spangate.app.operations import GateRequest
    from spangate.server.web import gates

    overview = report.pop("overview", {})
    return gates.document(GateRequest.model_validate(request), report, overview)


def _write(report: "GateReport", page: str, format_: GateFormat, output: list[Path]) -> None:
    """To each file, and to standard output unless that is to show a table."""
    from spangate.cli.render import gate_documents

    report.pop("overview", None)
    documents = {
        GateFormat.JSON: json.dumps(report, indent=2) + "\n",
        GateFormat.JUNIT: gate_documents.junit(report),
        GateFormat.MARKDOWN: gate_documents.markdown(report),
        GateFormat.HTML: page,
    }
    for path in output:
        path.write_text(documents[_BY_ENDING[path.suffix.lower()]], encoding="utf-8")
    if format_ is not GateFormat.TABLE:
        sys.stdout.write(documents[format_])


def _on_spark(store: str, server: str | None, engine: Engine, master: str | None) -> "Local | None":
    if engine is Engine.LOCAL:
        if master:
            raise typer.BadParameter("it has no effect without --engine spark", param_hint="--spark-master")
        return None
    if server:
        raise typer.BadParameter("Spark reads the store itself; give --store, and no --server", param_hint="--engine")
    from spangate.app import settings
    from spangate.app.backend import Local
    from spangate.scoring.spark import SparkEngine

    chosen = settings.load().spark
    spark = SparkEngine(chosen.model_copy(update={"master": master or chosen.master}))
    return Local(open_store(store), spark)
