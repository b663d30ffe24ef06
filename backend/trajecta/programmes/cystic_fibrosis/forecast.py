"""The joint forecast of FEV1 and exacerbations, and its notes."""

from dataclasses import replace

import numpy as np

from trajecta.programmes import targets
from trajecta.programmes.cystic_fibrosis import nutrition_summary, risk_factors
from trajecta.programmes.cystic_fibrosis.case import CfCase
from trajecta.programmes.cystic_fibrosis.history import find_episodes
from trajecta.programmes.cystic_fibrosis.thresholds import CfThresholds
from trajecta.programmes.cystic_fibrosis.what_ifs import WHAT_IFS
from trajecta.programmes.formatting import format_number, format_probability
from trajecta.programmes.growth.weight_forecast import WEIGHT_TARGET
from trajecta.programmes.targets import ForecastTarget, RiskOutcome, format_interval, load_builtin_models
from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import Forecast
from trajecta_models.fev1.episodes import list_episodes
from trajecta_models.fev1.home import HOME_FEV1
from trajecta_models.fev1.model import JOINT_GP
from trajecta_models.fev1.present import chance_of_decline
from trajecta_models.fev1.scoring import SCHEDULED_VISIT, get_scheduled_probabilities
from trajecta_models.history import Event, History
from trajecta_models.model import Model

SURVIVAL_CAVEAT = "The forecast applies if alive and not transplanted."
_HOME_CAVEAT = (
    "The forecast is of a clinic test. Home readings count as monthly medians, allowing for how this patient's differ "
    "from clinic tests, and not during an exacerbation."
)
_DEFAULT_THRESHOLDS = CfThresholds()
_OUTCOMES = {
    "rapid_decline": RiskOutcome("FEV1 is in rapid decline"),
    "exacerbation_probability": RiskOutcome("A visit finds an exacerbation"),
    SCHEDULED_VISIT: RiskOutcome("A scheduled visit finds an exacerbation"),
    **{f"episode_{months}m": RiskOutcome("A new exacerbation starts", months / 12) for months in (3, 6, 12)},
}


def _adjust_history(case: CfCase, history: History) -> History:
    """The models apply the default thresholds themselves, so only a clinic's stricter ones are applied here."""
    history = risk_factors.add_risk_factor_series(case, history)
    thresholds, series, events = case.thresholds, dict(history.series), history.events
    if thresholds == _DEFAULT_THRESHOLDS:
        return history
    if thresholds.youngest_fitted_age != _DEFAULT_THRESHOLDS.youngest_fitted_age:
        series["fev1_pct"] = history["fev1_pct"].where(history["fev1_pct"].times >= thresholds.youngest_fitted_age)
    if (clinic_spans := find_episodes(history, thresholds)) != (default_spans := list_episodes(history)):
        merged_events = [Event("iv_antibiotics", *span) for span in clinic_spans if span not in default_spans]
        events = tuple(sorted([*events, *merged_events], key=lambda event: event.start))
    return replace(history, series=series, events=events)


def get_no_episode_risk_reason(case: CfCase, fit: Fit) -> str | None:
    """Return a reason if neither the clinic nor the patient has episode data, so the risk would equal the prior's."""
    if case.lungs.episodes:
        return None
    if not fit.parameters.get("records_episodes", True):
        return "No exacerbation is recorded for this patient, or for anyone else in this clinic's model."
    if fit.source == "prior" and not len(case.history["exacerbation"]):
        return "Nothing is recorded about this patient's exacerbations, and the clinic has no estimate of its own."
    return None


def _postprocess_forecast(case: CfCase, measure: str, forecast: Forecast, fit: Fit) -> Forecast:
    chances, missing_inputs = forecast.chances, risk_factors.select_unrecorded_inputs(case, forecast.missing_inputs)
    # A forecast from the prior is labelled as such. One from a fit would wrongly imply clinic data.
    if measure == "exacerbation" and fit.source == "fit" and chances and get_no_episode_risk_reason(case, fit):
        chances = {}
    if measure == "fev1_pct" and (slope := forecast.estimates.get("slope_per_year")):
        chances = {**chances, "rapid_decline": chance_of_decline(slope, case.thresholds.rapid_decline_slope)}
    is_unchanged = chances == forecast.chances and missing_inputs == forecast.missing_inputs
    return forecast if is_unchanged else replace(forecast, chances=chances, missing_inputs=missing_inputs)


def _summarize_episode_risk(forecast: Forecast) -> str | None:
    if "episode_3m" not in forecast.chances:
        return None
    risk_3m, risk_6m, risk_12m = (format_probability(forecast.chances[f"episode_{months}m"]) for months in (3, 6, 12))
    risks = f"{risk_3m} in 3 months, {risk_6m} in 6 and {risk_12m} in 12"
    return f"The chance of a new exacerbation is {risks}."


def _summarize_at(case: CfCase, measure: str, forecast: Forecast, index: int, time_text: str) -> str:
    if measure == "exacerbation":
        probability = format_probability(get_scheduled_probabilities(forecast)[index])
        return f"The chance that a scheduled visit {time_text} finds an exacerbation is {probability}."
    interval = format_interval(forecast.measured[index], ".0f", "% predicted")
    summary = f"FEV1 {time_text} is forecast at {interval}."
    slope, decline = forecast.estimates.get("slope_per_year"), case.sustained_decline
    if slope and decline and decline.slope_per_year < slope.median - 1:
        fall = format_number(-decline.slope_per_year, 1)
        summary += f" This may be too high: measured FEV1 is falling by {fall} points a year."
    return summary


def _list_data_caveats(case: CfCase, measure: str, fit: Fit) -> list[str]:
    if measure == "fev1_pct":
        if case.post_bronchodilator_series:
            return ["The latest value is post-bronchodilator, so the forecast does not use it."]
    elif reason := get_no_episode_risk_reason(case, fit):
        return [f"{reason} So these chances are only default estimates."]
    elif not (len(case.history[measure]) or case.lungs.episodes):
        return ["Nothing is recorded about this patient's exacerbations, so the risk is that of similar patients."]
    return []


def _list_caveats(case: CfCase, measure: str, forecast: Forecast, model: Model, fit: Fit) -> list[str]:
    caveats = _list_data_caveats(case, measure, fit)
    if measure == "fev1_pct" and len(case.history[HOME_FEV1]):
        caveats.append(_HOME_CAVEAT if model is JOINT_GP else "This method does not use home readings.")
    if forecast.missing_inputs and not get_no_episode_risk_reason(case, fit):
        caveats.append(risk_factors.describe_missing_inputs(forecast.missing_inputs))
    return [*caveats, SURVIVAL_CAVEAT]


def list_missing_inputs(case: CfCase, measure: str) -> list[str]:
    if measure in WEIGHT_TARGET.measures:
        return nutrition_summary.list_missing_inputs(case, measure)
    notes, details = targets.list_missing_demographics(case, measure, "litres give no % predicted"), case.record.details
    if measure != "exacerbation":
        reasons = {volume.missing_reason for volume in case.volumes if details.sex and not volume.has_reported_percent}
        notes += sorted(filter(None, reasons))
        if len(case.history[HOME_FEV1]) and not len(case.history["fev1_pct"]):
            notes.append("There are only home readings. A clinic test is needed to tell how far they are off.")
    elif case.history.get_events("iv_antibiotics") and not details.iv_courses_complete:
        notes.append("The record of IV courses is not marked complete, so a visit with no answer is unknown.")
    return notes


LUNG_FUNCTION_TARGET = ForecastTarget[CfCase](
    measures=("fev1_pct", "exacerbation"),
    models=load_builtin_models("fev1_pct"),
    horizon_years=2,
    assessed_years_ahead=(),
    population_times=np.arange(6, 90.1, 0.5),
    cohort_chart_years=(6, 30),
    what_ifs=WHAT_IFS,
    risk_factor_labels=risk_factors.RISK_FACTOR_LABELS,
    adjust_history=_adjust_history,
    postprocess=_postprocess_forecast,
    list_caveats=_list_caveats,
    summarize_overall=_summarize_episode_risk,
    summarize_at=_summarize_at,
    get_no_risk_reason=get_no_episode_risk_reason,
    describe_outcome=lambda name: _OUTCOMES.get(name, RiskOutcome(name)),
)
