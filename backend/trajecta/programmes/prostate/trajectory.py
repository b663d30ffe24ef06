"""What the trajectory shows of PSA: the nadir, doubling times, pathology, crossing times and the next test."""

import bisect
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from trajecta.programmes.definition import Annotations, TrajectoryDefinition
from trajecta.programmes.histories import get_no_forecast_reason
from trajecta.programmes.prostate.case import ProstateCase
from trajecta.programmes.prostate.forecast import PSA_TARGET
from trajecta.programmes.prostate.next_test import plan_next_test
from trajecta.programmes.prostate.progression_rules import is_responding
from trajecta.programmes.prostate.recurrence_rules import get_recent_doubling_time
from trajecta.programmes.prostate.summary import describe_trend_origin
from trajecta.programmes.prostate.testosterone import find_latest_testosterone
from trajecta.records.record import Observation
from trajecta_models.core.forecast import Forecast
from trajecta_models.psa import pathology
from trajecta_models.psa.outlook import format_threshold_key

RISK_GROUPS, MAX_GROUP_SCORES = ("low", "intermediate", "high"), (2, 5, 12)


def _annotate_values(
    case: ProstateCase, measure: str, observations: list[Observation], annotations: Annotations
) -> None:
    for observation in observations if measure in PSA_TARGET.measures else ():
        time = case.record.timeline.get_years(observation.time, "years_since_surgery")
        if time is not None and time < case.min_fitted_time:
            washout_reason = f"In the first {case.thresholds.washout_weeks:g} weeks after surgery."
            annotations[observation.id]["not_fitted_reason"] = "Before surgery." if time < 0 else washout_reason


def _describe_nadir(case: ProstateCase) -> dict[str, Any] | None:
    if not len(case.series):
        return None
    nadir = case.since_nadir[0]
    if nadir.below_limit:
        # A result such as "<0.2" can end a rise, but it is not known to be under an earlier, lower one.
        nadir = min(nadir, *case.analysis.results, key=lambda result: result.value)
    return case.describe_time(nadir.time) | {"value": nadir.value, "comparator": "<" if nadir.below_limit else ""}


def _describe_testosterone(case: ProstateCase) -> dict[str, Any] | None:
    if (result := find_latest_testosterone(case)) is None:
        return None
    limit = case.thresholds.castrate_testosterone_ng_dl
    return result._asdict() | case.describe_time(result.time) | {"castrate_limit": limit}


def _describe_capra_s(case: ProstateCase) -> dict[str, Any] | None:
    if not pathology.has_pathology(fields := case.history.patient_fields):
        return None
    scores = pathology.compute_capra_s_range(fields)
    lowest, highest = (RISK_GROUPS[bisect.bisect_left(MAX_GROUP_SCORES, score)] for score in scores)
    risk_group, findings = lowest if lowest == highest else None, _list_findings(fields)
    return {"lowest": scores[0], "highest": scores[1], "risk_group": risk_group, "findings": findings}


def _list_findings(fields: Mapping[str, Any]) -> list[str]:
    score, grade, psa = (fields.get(name) for name in ("gleason_score", "isup_grade", "preoperative_psa_ng_ml"))
    findings = [f"Gleason {score}" if score else grade and f"ISUP grade {grade}", fields.get("pathological_stage")]
    for name, subject in (("positive_margin", "margin"), ("positive_nodes", "nodes")):
        if fields.get(name) is not None:
            findings.append(f"{'positive' if fields[name] else 'negative'} {subject}")
    return list(filter(None, [*findings, None if psa is None else f"PSA {psa:g} before surgery"]))


def _derive_fields(case: ProstateCase, full_case: ProstateCase, measure: str) -> dict[str, Any]:
    if measure not in PSA_TARGET.measures:
        return {"testosterone": _describe_testosterone(case)}
    doubling, thresholds = case.doubling_time, case.thresholds
    limits = {"Recurrence": thresholds.recurrence_ng_ml, "Limit for salvage": thresholds.salvage_limit_ng_ml}
    stops = [*(segment.start for segment in full_case.segments[1:]), None]
    return {
        "doubling_time_months": doubling.months,
        "doubling_time": asdict(doubling),
        "recent_doubling_time": asdict(get_recent_doubling_time(case)),
        "doubling_time_origin": describe_trend_origin(case),
        "nadir": _describe_nadir(case),
        "responding": is_responding(case),
        "detection_limit": case.detection_limit,
        "testosterone": _describe_testosterone(case),
        "capra_s": _describe_capra_s(case),
        "most_informative_field": pathology.find_most_informative_field(case.history.patient_fields),
        "thresholds": [
            {"value": limit, "label": label, "chance": format_threshold_key(limit), "reached": case.has_reached(limit)}
            for label, limit in limits.items()
        ],
        "segments": [
            {"start": segment.start, "stop": stop, "after_salvage": segment.after_salvage}
            for segment, stop in zip(full_case.segments, stops, strict=True)
            if case.has_origin and full_case.has_origin
        ],
    }


def _list_crossings(case: ProstateCase, forecast: Forecast) -> Iterator[dict[str, Any]]:
    for value in sorted({case.thresholds.recurrence_ng_ml, case.thresholds.salvage_limit_ng_ml}):
        if not case.has_reached(value) and (estimate := forecast.estimates.get(f"{format_threshold_key(value)}_at")):
            yield {"value": value} | {name: case.describe_time(time) for name, time in asdict(estimate).items()}


def _derive_forecast_fields(case: ProstateCase, measure: str, forecast: Forecast | None) -> dict[str, Any]:
    if measure not in PSA_TARGET.measures or get_no_forecast_reason(case, PSA_TARGET):
        return {}
    plan = plan_next_test(case, forecast)
    dates = {"date": case.get_date(plan.time), "guideline_date": case.get_date(plan.guideline_time)}
    return {
        "next_test": plan._asdict() | dates | {"sooner": plan.is_sooner},
        "crossings": list(_list_crossings(case, forecast)) if forecast else [],
    }


TRAJECTORY = TrajectoryDefinition[ProstateCase](
    annotate=_annotate_values,
    derive_fields=_derive_fields,
    derive_forecast_fields=_derive_forecast_fields,
    higher_is_worse=("psa_ng_ml", "testosterone_ng_dl"),
)
