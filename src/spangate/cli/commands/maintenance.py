"""`spangate store`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spangate.cli.commands.deciding import Verdict
from spangate.cli.options import DEFAULT_STORE, Format, FormatOption, StoreOption, open_store, selection_of
from spangate.cli.render import terminal
from spangate.errors import SpangateError

if TYPE_CHECKING:
    from spangate.store.store import Store

app = typer.Typer(help="Look after a store: its size, its integrity, and what it keeps.", no_args_is_help=True)

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")]
_PRUNED = {
    "expired_runs": "Runs past their age",
    "held_runs": "Runs past their age that must stay",
    "stray_spans": "Old spans of no run",
    "stray_logs": "Old log records of no run",
    "stray_outcomes": "Old outcomes of no run",
    "sampled_runs": "Runs that lose their content",
    "superseded_scores": "Superseded scores",
}


@app.command()
def size(store: StoreOption = DEFAULT_STORE, format_: FormatOption = Format.TABLE) -> None:
    """Show each table's rows, files and bytes."""
    from spangate.maintenance import inspection

    report = inspection.size(open_store(store))
    if _as_json(report, format_):
        return
    drawn = terminal.table("Table", "Rows", "Files", "Size", "Replaced files", "Their size", right=(1, 2, 3, 4, 5))
    for name, table in report["tables"].items():
        drawn.add_row(name, *(_bytes(number) if "bytes" in key else f"{number:,}" for key, number in table.items()))
    terminal.console().print(drawn)
    print(
        f"Format {report['format']}, {_bytes(report['bytes'])} in all, of which {_bytes(report['log_bytes'])} is log "
        f"and {_bytes(report['results_bytes'])} is stored results."
    )


@app.command()
def check(store: StoreOption = DEFAULT_STORE, format_: FormatOption = Format.TABLE) -> None:
    """Read every file, and name each problem with its fix. Exits with 1 if there is one."""
    from spangate.core.messages import count
    from spangate.maintenance import inspection

    with terminal.working("Reading every file"):
        report = inspection.check(open_store(store))
    if not _as_json(report, format_):
        for found in report["problems"]:
            place = "/".join(filter(None, [found["table"], found["file"]]))
            print(terminal.safe(f"{place}: {found['problem']}. To fix it, {found['fix']}"))
        print(f"Read {count(report['files'], 'file')}, and found {count(len(report['problems']), 'problem')}.")
        if unsealed := report["without_checksum"]:
            print(
                f"{count(unsealed, 'file')} {'has' if unsealed == 1 else 'have'} no checksum, since an earlier "
                "spangate wrote them. To add them, run: spangate store compact --add-checksums"
            )
    raise Verdict(0 if report["ok"] else 1)


@app.command()
def rebuild(
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on without damaged files, and what older tables lack.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Derive every run and step again from the spans."""
    from spangate.core.messages import count
    from spangate.maintenance import rebuilding

    with terminal.working("Rebuilding runs"):
        report = rebuilding.rebuild(_writable(store), accept_loss)
    if not _as_json(report, format_):
        print(f"Rebuilt {count(report['runs'], 'run')} with {count(report['steps'], 'step')}.")
        if report["dropped_scorings"]:
            print("Findings or scores were damaged or outdated, and all were dropped. Scoring again restores them.")
        if report["lost_tables"]:
            print(f"What these tables lost no longer counts: {', '.join(report['lost_tables'])}.")
        for run_id in report["lost_runs"]:
            print(terminal.safe(f"The run {run_id} has lost steps, or is gone."))


@app.command()
def compact(
    store: StoreOption = DEFAULT_STORE,
    format_: FormatOption = Format.TABLE,
    add_checksums: Annotated[
        bool, typer.Option("--add-checksums", help="Also rewrite the files that have no checksum.")
    ] = False,
) -> None:
    """Merge small files, and delete those that were replaced over an hour ago."""
    from spangate.app import operations
    from spangate.store import compaction

    opened = _to_change(store)

    def files() -> int:
        return sum(len(table.snapshot().files) for table in opened.tables.values())

    with terminal.working("Compacting"):
        operations.refresh(opened)
        counts = [files()]
        while len(counts) < 2 or counts[-1] < counts[-2]:
            compaction.compact(opened)
            counts.append(files())
        if add_checksums:
            compaction.add_checksums(opened)
        compaction.vacuum(opened)
    if not _as_json({"files_before": counts[0], "files_after": counts[-1]}, format_):
        print(f"Files in the tables: {counts[0]:,} before, {counts[-1]:,} now.")


@app.command()
def prune(
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE_OR_DIR", help="For sampling: every contract that judges these runs.")
    ] = None,
    dry_run: DryRun = False,
    store: StoreOption = DEFAULT_STORE,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Apply the settings for retention and sampling now, and drop superseded scorings."""
    from spangate.app import settings
    from spangate.contract import load
    from spangate.maintenance.pruning import Pruner

    chosen, opened = settings.load(), _to_change(store)
    contracts = list(load.load_all(rules).values()) if rules else []
    if not (chosen.retention.enabled or chosen.sampling.enabled):
        terminal.note("Neither [retention] nor [sampling] is set, so every run stays.")
    with terminal.working("Pruning"):
        counts, at_once = Pruner(opened, chosen.retention, chosen.sampling, dry_run=dry_run).prune_now(contracts)
    if _as_json({"dry_run": dry_run} | counts, format_):
        return
    drawn = terminal.table("", "", right=(1,))
    for name, number in counts.items():
        drawn.add_row(_PRUNED[name], f"{number:,}")
    terminal.console().print(drawn)
    when = "were deleted at once" if at_once else "are deleted after an hour"
    print("Nothing was removed." if dry_run else f"The files that held them {when}.")


@app.command()
def erase(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Run ids or trace ids.")] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="Also the runs that meet this condition.")] = None,
    dry_run: DryRun = False,
    store: StoreOption = DEFAULT_STORE,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Erase runs from every file, for good. Exits with 1 if some file must wait."""
    from spangate.core.messages import count
    from spangate.maintenance import erasure

    opened = _to_change(store)
    if where is not None and not where.strip():
        raise SpangateError("--where is empty; to erase every run, write --where true")
    if not (ids or where or erasure.is_unfinished(opened)):
        raise SpangateError("name the runs to erase, by id or with --where")
    selection = selection_of([], None, None, where=where) if where else None
    with terminal.working("Finding the runs in every file"):
        report = erasure.erase(opened, ids or [], selection, dry_run)
    if not _as_json(report, format_):
        for run_id in report["runs"]:
            print(terminal.safe(run_id))
        rows = ", ".join(f"{name} {number:,}" for name, number in report["rows"].items())
        print(
            f"{'Would erase' if dry_run else 'Erased'} {count(len(report['runs']), 'run')}."
            + (rows and f" Rows: {rows}.")
        )
    if report["remaining_files"]:
        waiting = ", ".join(report["remaining_files"])
        terminal.note(
            f"Not erased yet, as a writer may be at work or deleting is not allowed: {waiting}. "
            "In five minutes, run: spangate store erase"
        )
        raise Verdict(1)


@app.command()
def backup(
    place: Annotated[str, typer.Argument(metavar="BACKUP", help="A folder or s3:// URL: empty, or an earlier backup.")],
    store: StoreOption = DEFAULT_STORE,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Copy the store as it is now, also beside a running server. A later backup copies only what is new."""
    from spangate.core.messages import count
    from spangate.maintenance.backup import back_up
    from spangate.store.store import folder_at

    opened = open_store(store)
    with terminal.working("Backing up"):
        report = back_up(opened, folder_at(place, opened.s3))
    if not _as_json(report, format_):
        print(
            f"Backed up the store as of {report['taken_at']}: {count(report['files'], 'file')}, "
            f"{_bytes(report['bytes'])}, of which {_bytes(report['copied_bytes'])} is new."
        )
    _warn(report["warnings"])


@app.command()
def restore(
    place: Annotated[str, typer.Argument(metavar="BACKUP", help="The backup's folder or s3:// URL.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check every file of the backup, and write none.")] = False,
    store: StoreOption = DEFAULT_STORE,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Make a new store from a backup, checking every file. It overwrites nothing."""
    from spangate.app import settings
    from spangate.core.messages import count
    from spangate.maintenance import restoring
    from spangate.store.store import folder_at

    s3 = settings.load().s3
    source = folder_at(place, s3)
    with terminal.working("Reading the backup"):
        report = restoring.verify(source) if dry_run else restoring.restore(source, folder_at(store, s3), s3)
    if not _as_json({"dry_run": dry_run} | report, format_):
        what = f"{count(report['files'], 'file')} of {report['backup_of']} as of {report['taken_at']}"
        print(terminal.safe(f"The backup is whole: {what}." if dry_run else f"Restored {what} to {store}."))
    _warn(report["warnings"])


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        terminal.note(f"warning: {warning}")


@app.command()
def dismiss(
    name: Annotated[str, typer.Argument(metavar="LOG", help="A damaged log, as `store check` names it.")],
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Let decisions go on without what a damaged log lost, and delete the file."""
    from spangate.store import losses

    opened = _writable(store)
    loss = losses.dismiss(opened.folder, opened.log_files("*.damaged"), name)
    print(terminal.safe(f"Gates and canaries now disregard that {loss.cause}."))


def _writable(location: str) -> Store:
    store = open_store(location)
    if not store.writable:
        raise SpangateError(f"{location} is read-only")
    return store


def _to_change(location: str) -> Store:
    from spangate.maintenance import rebuilding

    store = _writable(location)
    rebuilding.ensure_one_age(store)
    return store


def _as_json(report: dict[str, Any], format_: Format) -> bool:
    from spangate.scoring.scorecard import SCHEMA_VERSION

    if format_ is Format.JSON:
        terminal.print_json({"schema_version": SCHEMA_VERSION} | report)
    return format_ is Format.JSON


def _bytes(number: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if number < 1024:
            return f"{number:.4g} {unit}"
        number /= 1024
    return f"{number:,.1f} TiB"
