"""Fit and forecast a cohort from files, with the service's validation, histories and models but no database."""

import datetime
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
import pandas as pd

from trajecta.catalogue import TRAJECTORY_MEASURES
from trajecta.core.declarations import Axis
from trajecta.core.errors import TrajectaError, ValidationIssue
from trajecta.forecasting import service
from trajecta.forecasting.active_fit import ActiveFit
from trajecta.forecasting.covariate_columns import build_terms
from trajecta.forecasting.covariate_effects import add_terms, describe_missing_values, estimate_effects
from trajecta.forecasting.notes import list_caveats
from trajecta.forecasting.service import ForecastRequest, ForecastResult, forecast_patients, get_measure_forecast
from trajecta.programmes.case import Case
from trajecta.programmes.definition import ProgrammeDefinition
from trajecta.programmes.histories import build_case
from trajecta.programmes.registry import DEFINITION_BY_MEASURE, TARGET_BY_MEASURE
from trajecta.programmes.standards import load_environment_standards
from trajecta.programmes.targets import ForecastTarget
from trajecta.records import checks
from trajecta.records.reconcile import reconcile_unstored
from trajecta.records.record import Record, StoredEnrolment, Write
from trajecta.records.rows import Enrolment, ReportedTime
from trajecta.tabular.options import IGNORE
from trajecta.tabular.reader import ParsedFiles
from trajecta_models.core.fit import Fit, InsufficientDataError
from trajecta_models.core.forecast import QUANTILES, NoForecast
from trajecta_models.evaluation.validation import fit_and_validate
from trajecta_models.history import History
from trajecta_models.model import Model

MAX_LISTED_ISSUES = 20
STEP_YEARS = 0.25

ForecastRowKey = tuple[str, ReportedTime]


@dataclass(frozen=True)
class CohortForecast:
    table: pd.DataFrame  # a row for each patient and time, with NaN where there is no forecast
    notes: list[str]  # on the fit, ignored columns and blank rows, then each of `patient_notes` once, with its ids
    patient_notes: Mapping[str, list[str]]  # by patient id: the API's reason for no forecast or caveats, then `missing`
    cases: Mapping[str, Case]
    effects: pd.DataFrame  # of the covariates, with no rows if none was named


def forecast_cohort(
    history: ParsedFiles,
    measure: str,
    targets: ParsedFiles | None = None,
    model_name: str | None = None,
    seed: int = 1,
    covariates: Sequence[str] = (),
) -> CohortForecast:
    """Without `targets`, each patient is forecast every quarter from the last visit to their default horizon."""
    programme, target = get_forecast_programme(measure), TARGET_BY_MEASURE[measure]
    try:
        model_name = target.resolve_model_name(model_name)
    except ValueError as error:
        raise TrajectaError(str(error)) from None
    if covariates and target.models[model_name].covariate_analysis is None:
        raise TrajectaError(f"The model {model_name} of {measure} takes no covariates. {_list_covariate_models()}")
    records = build_member_records(history, programme)
    standards, today = load_environment_standards(), datetime.date.today()
    cases = {patient_id: build_case(records[patient_id], programme, standards, today) for patient_id in sorted(records)}
    if terms := build_terms(history, covariates, cases):
        cases = {patient_id: add_terms(case, terms) for patient_id, case in cases.items()}
    timed_cases = [case for case in cases.values() if case.has_origin]
    if not any(len(case.history[measure]) or target.can_forecast_without_values(case) for case in timed_cases):
        raise build_no_values_error(measure, programme)
    rows = _parse_targets(targets, records) if targets else list(_iter_quarterly_targets(timed_cases, target))
    histories = [replace(h, now=None) for h in map(target.get_model_history, timed_cases) if h.series]
    effects = estimate_effects(target.models[model_name], histories, terms, seed)
    fit, notes = fit_with_prior_fallback(target.models[model_name], histories, seed, target.measure)
    active_fit = ActiveFit(target, model_name, fit)
    notes += [*describe_missing_values(terms, cases), *_describe_ignored_input(history)]

    times = np.array([records[patient_id].timeline.get_years(time, programme.axis) for patient_id, time in rows], float)
    blank_counts = Counter({f"Their times cannot be turned into {programme.axis}.": int(np.isnan(times).sum())})
    indices_by_id: dict[str, list[int]] = {patient_id: [] for patient_id, _ in rows}
    for index in np.flatnonzero(~np.isnan(times)).tolist():
        indices_by_id[rows[index][0]].append(index)
    if not targets:
        # A patient whose values have no time gets no row, but needs a note.
        indices_by_id |= {patient_id: [] for patient_id, case in cases.items() if not case.has_origin}

    risk_measures = [
        m for m in target.measures if TRAJECTORY_MEASURES[m].is_boolean and any(len(h[m]) for h in histories)
    ]
    values, patient_notes = np.full((len(rows), len(QUANTILES) + len(risk_measures)), np.nan), {}
    requests = [ForecastRequest(cases[patient_id], times[indices]) for patient_id, indices in indices_by_id.items()]
    for patient_id, forecasts in zip(indices_by_id, forecast_patients(requests, active_fit), strict=True):
        case, indices = cases[patient_id], indices_by_id[patient_id]
        if isinstance(forecast := get_measure_forecast(forecasts, measure), NoForecast):
            patient_notes[patient_id] = [forecast.reason]
            blank_counts[forecast.reason] += len(indices)
        else:
            patient_notes[patient_id] = list_caveats(ForecastResult(case, active_fit, measure, forecast))
            values[indices, : len(QUANTILES)] = forecast.measured
        patient_notes[patient_id] += programme.list_missing_inputs(case, measure)
        for column, name in enumerate(risk_measures, len(QUANTILES)):
            if not isinstance(risk := get_measure_forecast(forecasts, name), NoForecast):
                values[indices, column] = risk.chances_by_time[f"{name}_probability"]
    notes += [f"{count:,} of {len(rows):,} rows are left blank. {reason}" for reason, count in (+blank_counts).items()]

    time_columns = [name for name in ReportedTime._fields if name in targets.fields] if targets else [programme.axis]
    keys = pd.DataFrame([(id, *time) for id, time in rows], columns=["patient_id", *ReportedTime._fields])
    keys = keys.astype(dict.fromkeys(get_args(Axis), float))[["patient_id", *time_columns]]
    numbers = pd.DataFrame(values, columns=[*QUANTILES, *(f"{name}_probability" for name in risk_measures)])
    return CohortForecast(keys.join(numbers), notes + _group_notes(patient_notes), patient_notes, cases, effects)


def _list_covariate_models() -> str:
    names = (
        f"{name} for {measure}"
        for measure, target in TARGET_BY_MEASURE.items()
        for name, model in target.models.items()
        if model.covariate_analysis and measure == target.measure
    )
    return f"Use {' or '.join(names)}."


def _describe_ignored_input(files: ParsedFiles) -> Iterator[str]:
    covariate_headers = {column.header for column in files.extra_columns}
    for sheet in files.sheets:
        unmapped = (header for header, choice in sheet.columns.items() if choice.field in (None, IGNORE))
        if headers := [header for header in unmapped if header not in covariate_headers]:
            yield f"These columns of {sheet.name} are ignored: {', '.join(headers)}."
        yield from (f"{sheet.name}: {line}." for line in sheet.describe_omissions())
    if names := files.skipped_sheets + files.hidden_sheets:
        yield f"These sheets are hidden or have no patient id, and are ignored: {', '.join(names)}."


def _group_notes(patient_notes: Mapping[str, list[str]]) -> list[str]:
    ids_by_note = defaultdict(list)
    for patient_id, notes in patient_notes.items():
        for note in notes:
            ids_by_note[note].append(patient_id)
    labels = ("Every patient" if len(ids) == len(patient_notes) > 1 else ", ".join(ids) for ids in ids_by_note.values())
    return [f"{label}: {note}" for label, note in zip(labels, ids_by_note, strict=True)]


def get_forecast_programme(measure: str) -> ProgrammeDefinition:
    if measure not in TARGET_BY_MEASURE:
        raise TrajectaError(f"{measure} is not forecast. Choose from {', '.join(TARGET_BY_MEASURE)}.")
    return DEFINITION_BY_MEASURE[measure]


def build_no_values_error(measure: str, programme: ProgrammeDefinition) -> TrajectaError:
    return TrajectaError(f"The history has no {measure} value with a place on its time axis, {programme.axis}.")


def _raise_if_invalid(reading: ParsedFiles, issues: Sequence[ValidationIssue]) -> None:
    if issues:
        listed_issues = sorted(issues, key=lambda issue: issue.row)[:MAX_LISTED_ISSUES]
        issues_text = "\n".join(str(reading.locate_issue(issue)) for issue in listed_issues)
        raise TrajectaError(f"Nothing was forecast, because of {len(issues):,} refused:\n{issues_text}")


def build_member_records(history: ParsedFiles, programme: ProgrammeDefinition) -> dict[str, Record]:
    change_sets = reconcile_unstored(history.group_by_patient())
    _raise_if_invalid(history, [*history.issues, *(issue for change_set in change_sets for issue in change_set.issues)])
    enrolment = StoredEnrolment(Enrolment(programme.name), Write("import", "file", ""))
    for change_set in change_sets:
        change_set.enrolments.append(enrolment)
    return {change_set.before.patient_id: change_set.after for change_set in change_sets}


def _parse_targets(targets: ParsedFiles, records: dict[str, Record]) -> list[ForecastRowKey]:
    issues = list(targets.issues)
    for row in targets.rows:
        if row.patient_id not in records:
            reason = f"{row.patient_id} is not in the history" if row.patient_id else "is missing"
            issues.append(ValidationIssue("patient_id", reason, row.number))
        elif error := checks.check_time(row.time, records[row.patient_id].timeline, datetime.date.max):
            issues.append(ValidationIssue(*error, row.number))
    _raise_if_invalid(targets, issues)
    if not targets.rows:
        raise TrajectaError(f"{targets.sheets[0].name} has no rows of patients and times to forecast.")
    return [(row.patient_id, row.time) for row in targets.rows]


def _iter_quarterly_targets(cases: list[Case], target: ForecastTarget) -> Iterator[ForecastRowKey]:
    for case in cases:
        if (last_time := target.get_start_time(case)) is not None:
            for step in range(1, round(service.get_default_horizon_years(case, target) / STEP_YEARS) + 1):
                time: dict[str, Any] = {case.programme.axis: round(last_time + step * STEP_YEARS, 4)}
                yield case.record.patient_id, ReportedTime(**time)


def fit_with_prior_fallback(
    model: Model, histories: list[History], seed: int, measure: str | None = None
) -> tuple[Fit, list[str]]:
    """Fit `model`, or fall back to its prior if the fit fails. With `measure`, holdout validation must pass too."""
    problem = None
    if model.fit_cohort:
        try:
            if measure:
                fit = fit_and_validate(model, measure, histories, seed=seed).fit
            else:
                fit = model.fit_cohort(histories, seed=seed)
            if fit.diagnostics.passed:
                return fit, []
            problem = f"The fit failed its diagnostics. {' '.join(fit.diagnostics.problems)}"
        except InsufficientDataError as error:
            problem = str(error)
    if model.prior is None:
        raise TrajectaError(f"{problem} This model has no default estimates to use instead.")
    return model.prior(), [f"{problem} The forecast uses the default estimates."] if problem else []
