"""The backtest command."""

import functools
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from trajecta.cli.options import INPUT_FILE, add_reader_options, open_configured_database
from trajecta.core.errors import TrajectaError
from trajecta.programmes.registry import DEFINITIONS
from trajecta.tabular.options import Options
lazy from trajecta.audit.service import get_command_actor
lazy from trajecta.backtests import service
lazy from trajecta.backtests.jobs import run_backtest_in_process
lazy from trajecta.backtests.report import Report
lazy from trajecta.backtests.service import build_file_cohort, get_backtest_programme, run_backtest
lazy from trajecta.cli.backtest_report import print_backtest_report
lazy from trajecta.tabular.reader import read_rows


@click.command()
@click.argument("history", nargs=-1, type=INPUT_FILE)
@click.option("--measure", help="fev1_pct, height_cm or psa_ng_ml. By default, each that has values.")
@click.option("--quick", is_flag=True, help="Skip the slow fit of the paper's FEV1 model.")
@click.option("--json", "as_json", is_flag=True, help="Print the full report in the API's JSON format.")
@add_reader_options
def validate(history: Sequence[Path], measure: str | None, quick: bool, as_json: bool, options: Options) -> None:
    """Backtest the forecasts on the HISTORY files, or by default on the database.

    A backtest of the database is stored, and calibrates the prediction intervals if that improves them.
    """

    programmes = [get_backtest_programme(measure).name] if measure else list(service.BACKTESTED_DEFINITIONS)
    reports = _backtest_files(history, options, programmes, quick) if history else _backtest_database(programmes, quick)
    if not reports:
        measures = " or ".join(DEFINITIONS[name].measure for name in programmes)
        raise TrajectaError(f"There is no {measures} value to backtest that has a time on its programme's axis.")
    if as_json:
        print(json.dumps({name: asdict(report) for name, report in reports.items()}, indent=1))
        return

    for name, report in reports.items():
        print_backtest_report(DEFINITIONS[name].label, report)


def _print_progress(stage: str) -> None:
    if sys.stderr.isatty():
        print(f"{stage}…", file=sys.stderr)


def _backtest_files(paths: Sequence[Path], options: Options, programmes: list[str], quick: bool) -> dict[str, Report]:
    parsed = read_rows(paths, options)
    cohorts = {name: build_file_cohort(parsed, DEFINITIONS[name]) for name in programmes}
    run = functools.partial(run_backtest, with_nuts=not quick, progress=_print_progress)
    return {name: run(cohort) for name, cohort in cohorts.items() if cohort.subjects}


def _backtest_database(programmes: list[str], quick: bool) -> dict[str, Report]:
    database = open_configured_database()
    reports = {
        name: run_backtest_in_process(database, name, get_command_actor(), not quick, _print_progress)
        for name in programmes
    }
    return {name: report for name, report in reports.items() if report}
