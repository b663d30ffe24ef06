"""Simulated men with stable or rising PSA, and how often the prostate rules flag them."""

import datetime
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trajecta.events.schemas import NewEvent
from trajecta.forecasting.active_fit import ActiveFit
from trajecta.forecasting.service import ForecastRequest, forecast_patients
from trajecta.patients.schemas import RowBody
from trajecta.programmes.case import Case
from trajecta.programmes.findings import Finding, merge_duplicate_findings
from trajecta.programmes.histories import build_case
from trajecta.programmes.prostate.forecast import PSA_TARGET
from trajecta.programmes.prostate.rules import RULES
from trajecta.programmes.prostate.summary import summarize_prostate
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.standards import DEFAULT_STANDARDS
from trajecta.records.reconcile import reconcile_unstored
from trajecta.records.rows import Row, group_by_patient
from trajecta_models.history import Floats
from trajecta_models.psa.model import GOMPERTZ

SEED = 1
PATIENT_COUNT = 500
RELATIVE_NOISE, ABSOLUTE_NOISE_NG_ML = 0.12, 0.005
TREATMENT_START_YEARS = 1.02

# Noise-free PSA at each time, given a uniform draw for the patient and the time of his last test.
Curve = Callable[[Floats, float, float], Floats]


class Group(NamedTuple):
    name: str
    curve: Curve
    detection_limit: float
    treatment: str | None = None


def build_response(start_ng_ml: float, half_life_years: float, floor_ng_ml: float) -> Curve:
    def compute_psa(times: Floats, draw: float, _: float) -> Floats:
        elapsed = times - TREATMENT_START_YEARS
        decline = 0.5 ** (np.maximum(elapsed, 0) / (half_life_years * (0.7 + 0.6 * draw)))
        return np.where(elapsed < 0, start_ng_ml * 4**elapsed, floor_ng_ml + (start_ng_ml - floor_ng_ml) * decline)

    return compute_psa


def build_rise(baseline: Curve, final_ng_ml: float, doubling_years: float, earliest_years: float = 0) -> Curve:
    """Adds regrowth that reaches `final_ng_ml` at the last test."""
    return lambda times, draw, end: (
        baseline(times, draw, end) + (times > earliest_years) * final_ng_ml * 2 ** ((times - end) / doubling_years)
    )


def build_plateau(min_ng_ml: float, max_ng_ml: float) -> Curve:
    return lambda times, draw, _: np.full(len(times), min_ng_ml + draw * (max_ng_ml - min_ng_ml))


CURED = build_plateau(0.001, 0.006)
RADIOTHERAPY_RESPONSE, ADT_RESPONSE = build_response(0.5, 0.35, 0.01), build_response(8, 0.07, 0.02)
STABLE_GROUPS = (
    Group("Undetectable", CURED, 0.1),
    Group("Ultrasensitive noise, 0.005 to 0.03", build_plateau(0.005, 0.03), 0.01),
    Group("Benign plateau, 0.03 to 0.09", build_plateau(0.03, 0.09), 0.01),
    Group("Benign plateau, 0.09 to 0.15", build_plateau(0.09, 0.15), 0.01),
    Group("Responds to radiotherapy", RADIOTHERAPY_RESPONSE, 0.01, "Radiotherapy"),
    Group("Responds to ADT", ADT_RESPONSE, 0.01, "Leuprolide"),
    Group("Stable near 0.5 on ADT", build_response(8, 0.07, 0.5), 0.01, "Leuprolide"),
)
RISING_GROUPS = (
    Group("Doubles in 6 months, to 0.12", build_rise(CURED, 0.12, 0.5), 0.01),
    Group("Doubles in 12 months, to 0.15", build_rise(CURED, 0.15, 1), 0.01),
    Group("Doubles in 12 months, to 0.4", build_rise(CURED, 0.4, 1), 0.1),
    Group("Doubles in 36 months, to 0.3", build_rise(CURED, 0.3, 3), 0.1),
    Group("Relapse after radiotherapy, to 0.6", build_rise(RADIOTHERAPY_RESPONSE, 0.6, 0.5, 1), 0.01, "Radiotherapy"),
    Group("Relapse on ADT, to 3", build_rise(ADT_RESPONSE, 3, 0.25, 1), 0.01, "Leuprolide"),
    Group("No response to radiotherapy", build_response(0.5, 1, 0.5), 0.01, "Radiotherapy"),
)


def simulate_cases(group: Group, patient_count: int) -> list[Case]:
    """Each man has quarterly tests for 2.25 to 5 years, and is assessed at his last test."""
    generator, rows = np.random.default_rng(SEED), []
    for patient_id in map(str, range(patient_count)):
        times = np.arange(1, generator.integers(9, 21) + 1) / 4
        values = group.curve(times, generator.random(), times[-1]) * generator.lognormal(0, RELATIVE_NOISE, len(times))
        values += generator.normal(0, ABSOLUTE_NOISE_NG_ML, len(times))
        rows.append(RowBody(programme="prostate", isup_grade=2).to_row(patient_id))
        for time, value in zip(times, values, strict=True):
            reported = f"<{group.detection_limit}" if value < group.detection_limit else f"{value:.2f}"
            rows.append(RowBody(years_since_surgery=time, psa_ng_ml=reported).to_row(patient_id))
        if group.treatment:
            event = NewEvent(kind="salvage_therapy", detail=group.treatment, years_since_surgery=TREATMENT_START_YEARS)
            rows.append(Row(patient_id, events=(event.reported,)))
    change_sets = reconcile_unstored(group_by_patient(row._replace(number=index) for index, row in enumerate(rows)))
    return [
        build_case(change_set.after, DEFINITIONS["prostate"], DEFAULT_STANDARDS, datetime.date.today())
        for change_set in change_sets
    ]


def measure_rates(group: Group, patient_count: int = PATIENT_COUNT) -> dict[str, float]:
    """The fraction of men flagged by each rule and by "any", and whose trend is "fast" or "responding"."""
    cases, counts = simulate_cases(group, patient_count), Counter[str]()
    requests = [ForecastRequest(case, [case.history.origin_time + 1]) for case in cases]
    patient_forecasts = forecast_patients(requests, ActiveFit(PSA_TARGET, "gompertz", GOMPERTZ.prior()))
    for case, forecasts in zip(cases, patient_forecasts, strict=True):
        findings = merge_duplicate_findings([Finding(rule, rule.evaluate(case, forecasts)) for rule in RULES])
        flags = [finding.rule.name for finding in findings if finding.is_flagged]
        summary = summarize_prostate(case, forecasts)
        counts.update(flags)
        counts["any"] += bool(flags)
        counts["fast"] += (summary.trend or 0) >= 1
        counts["not_rising"] += summary.trend == 0
        counts["responding"] += summary.trend_text == "Responding"
    return {name: count / patient_count for name, count in counts.items()}
