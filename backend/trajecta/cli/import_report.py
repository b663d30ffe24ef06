"""Print an import's report and progress to the terminal."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from io import TextIOWrapper
from typing import cast

lazy from rich.console import Console
lazy from rich.progress import Progress

from trajecta.core.errors import TrajectaError
from trajecta.imports.pipeline import ImportPlan
from trajecta.imports.schemas import Counts, Report
from trajecta.tabular.options import IGNORE
from trajecta.tabular.reader import SheetSummary

MAX_PRINTED_ISSUES = 1000


@contextlib.contextmanager
def show_progress() -> Iterator[Callable[[float], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Importing", total=1)
        yield lambda fraction: bar.update(task, completed=fraction)


def require_no_questions(plan: ImportPlan) -> None:
    if plan.reporter.questions:
        report = plan.reporter.build_report()
        raise TrajectaError("\n".join([*map(str, report.questions), *_list_missing_values(report)]))


def _list_missing_values(report: Report) -> Iterator[str]:
    for missing in report.missing_values:
        move = f", perhaps moved to {missing.moved_to}" if missing.moved_to else ""
        value = f"{missing.measure} {missing.comparator}{missing.value:g}"
        yield f"  No longer in the files: {missing.patient_id}, {missing.time}, {value}{move}"
    if report.missing_count > len(report.missing_values):
        yield f"  And {report.missing_count - len(report.missing_values):,} more"


def print_import_report(plan: ImportPlan) -> None:
    report = plan.reporter.build_report()
    # A header that the terminal cannot encode must not raise an error after a successful commit.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    lines = [line for sheet in report.sheets for line in _describe_sheet(sheet)]
    lines += [f"{name}: left out, since it has no patient id" for name in report.skipped_sheets]
    lines += [f"{name}: left out, since it is hidden" for name in report.hidden_sheets]
    counts = (report.rows or Counts()).model_dump()
    count_names = ["new", "changed", "unchanged", "refused", *filter(counts.get, ("held_back", "unmapped"))]
    lines += [
        f"Source: {plan.write.source}",
        "Rows: " + ", ".join(f"{counts[name]:,} {name.replace('_', ' ')}" for name in count_names),
        f"Patients: {report.patients:,}, of whom {report.new_patients:,} are new",
        *(f"Joining {group.programme}: {group.patients:,} ({group.origin})" for group in report.joining),
    ]
    if report.erased_patients:
        lines.append(f"Erased patients, whose rows are held back: {report.erased_patients:,}")
    if report.missing_count:
        is_withdrawn = plan.reporter.missing_policy == "withdraw"
        outcome = "withdrawn" if is_withdrawn else "kept (--missing-values withdraw removes them)"
        lines += [f"Values that the source no longer gives: {report.missing_count:,}, {outcome}"]
        lines += _list_missing_values(report)
    print("\n".join("".join(filter(str.isprintable, line)) for line in lines), flush=True)
    for issue in itertools.islice(plan.reporter.iter_located_issues(), MAX_PRINTED_ISSUES):
        print(f"Refused: {issue}", file=sys.stderr)
    if report.refusal_count > MAX_PRINTED_ISSUES:
        print(f"And {report.refusal_count - MAX_PRINTED_ISSUES:,} more. --refusals FILE lists all.", file=sys.stderr)


def _describe_sheet(sheet: SheetSummary) -> Iterator[str]:
    yield ", ".join(filter(None, (f"{sheet.name}: {sheet.rows:,} rows", sheet.encoding, sheet.preset)))
    for header, choice in sheet.columns.items():
        if choice.field != IGNORE and (choice.field != header or choice.date_order or choice.codes):
            options = ", ".join(filter(None, (choice.unit, choice.date_order, choice.codes, choice.bronchodilator)))
            yield f"  {header} is {choice.field}{options and f' ({options})'}"
    if ignored := [header for header, choice in sheet.columns.items() if choice.field == IGNORE]:
        yield f"  Columns not stored: {', '.join(ignored)}"
    yield from (f"  {line}" for line in sheet.describe_omissions())
