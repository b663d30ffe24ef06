"""Import and export commands."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, get_args

import click

from trajecta.cli.options import (
    INPUT_FILE,
    OUTPUT_FILE,
    add_reader_options,
    open_configured_database,
    validate_output_path,
)
from trajecta.core.errors import TrajectaError
from trajecta.programmes.registry import DEFINITIONS
from trajecta.tabular.options import MissingValues, Options
lazy from trajecta.audit.service import get_command_actor, record_access
lazy from trajecta.cli.import_report import print_import_report, require_no_questions, show_progress
lazy from trajecta.exports.service import ExportKind, export_csv
lazy from trajecta.imports import pipeline, repository, service, staging
lazy from trajecta.patients.read_tracking import track_reads


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=INPUT_FILE)
@click.option("--dry-run", is_flag=True, help="Report the changes without storing them.")
@click.option("--skip-refused", is_flag=True, help="Store all rows that are not refused.")
@click.option("--refusals", type=OUTPUT_FILE, help="Write every refusal to this CSV file.")
@click.option("--source", help="The source of the files. By default, inferred from their names and rows.")
@click.option(
    "--missing-values",
    type=click.Choice(get_args(MissingValues)),
    help="How to handle values that the source sent earlier and that its files now omit.",
)
@click.option("--programme", help="The programme of rows that name none, or 'none'.")
@add_reader_options
def import_files(
    files: Sequence[Path],
    dry_run: bool,
    skip_refused: bool,
    refusals: Path | None,
    source: str | None,
    missing_values: MissingValues | None,
    programme: str | None,
    options: Options,
) -> None:
    """Import CSV, TSV or Excel files, joined on the patient id. With any refused row, nothing is stored."""
    if refusals:
        validate_output_path("--refusals", refusals, files)
    options = replace(options, programme=programme, missing_values=missing_values)
    database = open_configured_database()
    plan = pipeline.plan_import(database, files, options, repository.check_source(source), get_command_actor())
    require_no_questions(plan)
    import_id = None
    with show_progress() as progress:
        if dry_run:
            staging.run_preview(database, plan.reporter, plan.write, progress)
        else:
            import_id = service.commit_files(database, files, options, plan, skip_refused, progress)
    require_no_questions(plan)
    print_import_report(plan)
    if refusals:
        pipeline.write_issues(refusals, plan.reporter)
    if plan.reporter.has_issues and not skip_refused:
        raise TrajectaError("Rows are refused, so nothing was stored. Fix them, or pass --skip-refused.")
    print("Nothing was stored: this was a dry run." if dry_run else f"Committed as import {import_id}.")


@click.command()
@click.argument("import_id", type=click.IntRange(1, 2**31 - 1))
def undo_import(import_id: int) -> None:
    """Undo an import. Later changes by clinicians and other sources are kept."""
    service.undo_import(open_configured_database(), import_id, get_command_actor())
    print(f"Import {import_id} is undone.")


@click.command()
@click.argument(
    "what",
    type=click.Choice(["observations", "events", "patients", "forecasts", "notes", "lists"]),
    default="observations",
)
@click.option("--programme", type=click.Choice(list(DEFINITIONS)), help="Only this programme's members.")
def export(what: ExportKind, programme: str | None) -> None:
    """Write CSV to standard output. Observations, events and patients can be imported again."""
    database = open_configured_database()
    # Nothing is written until the export is complete, so that a failure or a kill leaves no truncated file.
    with track_reads() as read_keys, tempfile.TemporaryFile() as spool:
        for chunk in export_csv(database, what, programme):
            if read_keys:
                record_access(database, get_command_actor(), "exported", "export", set(read_keys))
                read_keys.clear()
            spool.write(chunk.encode())
        spool.seek(0)
        _copy_to_stdout(spool)


def _copy_to_stdout(source: BinaryIO) -> None:
    """If the copy fails, as on a full disk, restore the size of a file to which standard output is redirected."""
    descriptor = sys.stdout.fileno()
    initial_size = os.fstat(descriptor).st_size
    try:
        with open(descriptor, "wb", closefd=False) as output:
            shutil.copyfileobj(source, output)
    except BaseException:
        with contextlib.suppress(OSError):  # a pipe or a terminal cannot be truncated
            os.ftruncate(descriptor, initial_size)
        raise
