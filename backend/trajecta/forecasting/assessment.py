"""Run a programme's rules. An exception becomes a finding of that patient, and does not affect other patients."""

import datetime
import math
from collections.abc import Sequence
from typing import NamedTuple

import structlog

from trajecta.forecasting.active_fit import ActiveFit
from trajecta.forecasting.service import ForecastRequest, forecast_patients, get_measure_forecast
from trajecta.programmes.case import Case
from trajecta.programmes.definition import ProgrammeDefinition
from trajecta.programmes.findings import Finding, Forecasts, Rule, WorklistSummaryValues, merge_duplicate_findings
from trajecta.programmes.histories import build_case
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.results import report_missing, report_raised
from trajecta.programmes.standards import Standards
from trajecta.records.record import Record
from trajecta_models.core.forecast import Forecast, NoForecast, PatientForecast
from trajecta_models.history import Series

MAX_RECENT_VALUES = 12
_FAILURE_REASON = "A fault kept part of this assessment from running. Review the patient's values yourself."
_FAILURE_RESULT = report_raised(_FAILURE_REASON)
_FAILURE_TEMPLATE = "A fault kept a rule or the forecast from running."
FAILURE_RULE = Rule("failed", "Could not be assessed", 10, _FAILURE_TEMPLATE, lambda *_: _FAILURE_RESULT)
_FAILED_FORECAST = NoForecast("A fault kept the forecast from being made.")
_FAILED_RULE_RESULT = report_missing("A fault kept this rule from running.")

log = structlog.get_logger(__name__)


class AssessedRecord(NamedTuple):
    record: Record
    programme: ProgrammeDefinition
    findings: list[Finding]  # by descending weight
    summary: WorklistSummaryValues


def assess_records(
    records: Sequence[Record],
    programme: ProgrammeDefinition,
    standards: Standards,
    active_fits: Sequence[ActiveFit | None],
    today: datetime.date,
) -> list[AssessedRecord]:
    """`active_fits` has an item for each assessed target of `programme`: None if its fit could not be loaded."""
    cases: dict[int, Case] = {}
    for index, record in enumerate(records):
        try:
            cases[index] = build_case(record, programme, standards, today)
        except Exception:
            log.exception("building a case failed")
    failure = [Finding(FAILURE_RULE, _FAILURE_RESULT)]
    assessed = [AssessedRecord(record, programme, failure, WorklistSummaryValues()) for record in records]
    forecasts_by_target = [_forecast_cases(list(cases.values()), active_fit) for active_fit in active_fits]
    for index, patient_forecasts in zip(cases, zip(*forecasts_by_target, strict=True), strict=True):
        assessed[index] = assess_case(cases[index], patient_forecasts, active_fits[0])
    return assessed


def _forecast_cases(cases: Sequence[Case], active_fit: ActiveFit | None) -> list[PatientForecast]:
    """Forecast each case at `assessed_years_ahead`. A batch that raises is bisected to isolate the failing case."""
    if active_fit is None:
        return [_FAILED_FORECAST] * len(cases)
    try:
        offsets = active_fit.target.assessed_years_ahead
        requests = [ForecastRequest(c, [(c.history.origin_time or 0) + years for years in offsets]) for c in cases]
        return forecast_patients(requests, active_fit)
    except Exception:
        if len(cases) <= 1:
            log.exception("forecast failed")
            return [_FAILED_FORECAST] * len(cases)
    middle = len(cases) // 2
    return _forecast_cases(cases[:middle], active_fit) + _forecast_cases(cases[middle:], active_fit)


def assess_case(
    case: Case, patient_forecasts: Sequence[PatientForecast], active_fit: ActiveFit | None
) -> AssessedRecord:
    """`patient_forecasts` has an item for each assessed target. `active_fit` is the first target's."""
    programme, forecasts = DEFINITIONS[case.programme.name], dict[str, Forecast | NoForecast]()
    for target, target_forecasts in zip(programme.assessed_targets, patient_forecasts, strict=True):
        forecasts |= {measure: get_measure_forecast(target_forecasts, measure) for measure in target.measures}
    findings, summary = [], None
    for rule in programme.ranked_rules:
        try:
            findings.append(Finding(rule, rule.evaluate(case, forecasts)))
        except Exception:
            log.exception("rule evaluation failed", rule=rule.name)
            findings.append(Finding(rule, _FAILED_RULE_RESULT))
    try:
        summary = _summarize_case(case, programme, forecasts)
        if active_fit and active_fit.target.get_no_risk_reason(case, active_fit.fit):
            summary = summary._replace(risk=None)
    except Exception:
        log.exception("worklist summary failed")
    has_failed_rule = any(result is _FAILED_RULE_RESULT for _, result in findings)
    if has_failed_rule or summary is None or _FAILED_FORECAST in patient_forecasts:
        findings.insert(0, Finding(FAILURE_RULE, _FAILURE_RESULT))
    findings = merge_duplicate_findings(findings)
    return AssessedRecord(case.record, programme, findings, summary or WorklistSummaryValues())


def _summarize_case(case: Case, programme: ProgrammeDefinition, forecasts: Forecasts) -> WorklistSummaryValues:
    """Of two values on one day, the worse, flagged one is shown."""
    summary = programme.summarize(case, forecasts)
    if not math.isfinite((summary.risk or 0) + (summary.trend or 0)):
        raise ArithmeticError("The summary's risk or trend is not finite.")
    summary = summary._replace(recent_values=_get_recent_values(case.history[programme.measure], summary))
    last_visit_time = summary.last_visit_time if case.has_origin else None
    return summary._replace(last_visit_date=case.last_visit_date, last_visit_time=last_visit_time)


def _get_recent_values(series: Series, summary: WorklistSummaryValues) -> tuple[tuple[float, float], ...]:
    """Return up to MAX_RECENT_VALUES points that end with the summary's own value, which series may exclude."""
    if summary.value is None or (end := summary.last_visit_time) is None:
        return ()
    count = int(series.times.searchsorted(end))
    recent = slice(max(count - MAX_RECENT_VALUES + 1, 0), count)
    earlier = zip((series.times[recent] - end).round(3).tolist(), series.values[recent].tolist(), strict=True)
    return (*earlier, (0.0, summary.value))
