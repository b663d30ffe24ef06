"""A fourth programme, which test_plugin.py installs from outside the package."""

from dataclasses import dataclass

import numpy as np

from trajecta.core.declarations import EventKind, Measure, MembershipRule, PatientField, ProgrammeInputs
from trajecta.programmes.definition import ProgrammeDefinition
from trajecta.programmes.findings import Rule, WorklistSummaryValues
from trajecta.programmes.results import report_clear, report_inapplicable, report_missing, report_raised
from trajecta.programmes.targets import ForecastTarget
from trajecta.programmes.thresholds import Thresholds, declare_threshold
from trajecta_models.core.fit import Diagnostics, Fit
from trajecta_models.core.forecast import MEDIAN_INDEX, QUANTILE_LEVELS, Forecast, NoForecast
from trajecta_models.model import Model


@dataclass(frozen=True)
class KidneyThresholds(Thresholds):
    low_egfr: float = declare_threshold(30, "Low eGFR: under", "mL/min", 10, 90)


def build_target(measure, model_name):
    """The model extends the latest value by the population's mean slope, which is 0 in its prior."""

    def fit_cohort(histories, *, seed=1, **_):
        series = [history[measure] for history in histories if len(history[measure]) > 1]
        slope = np.mean([np.polyfit(values.times, values.values, 1)[0] for values in series])
        return Fit("fit", {"slope": np.array(slope)}, Diagnostics("least squares"), seed, len(series))

    def forecast_history(fit, history, times):
        assert (list(history.series), history.patient_fields["kidney_count"]) == ([measure], 1)
        series = history[measure]
        medians = series.values[-1] + fit.parameters["slope"] * (times - series.times[-1])
        quantiles = medians[:, None] + 4 * (QUANTILE_LEVELS - 0.5)
        return {measure: Forecast(times, quantiles, quantiles, np.zeros(len(times), bool))}

    model = Model(
        prior=lambda: Fit("prior", {"slope": np.array(0.0)}),
        fit_cohort=fit_cohort,
        forecast=lambda fit, histories, times: [
            forecast_history(fit, *pair) for pair in zip(histories, times, strict=True)
        ],
    )
    return ForecastTarget(measures=(measure,), models={model_name: model}, horizon_years=3)


def evaluate_low_egfr(case, _):
    if case.history.get_events("dialysis"):
        return report_inapplicable("The patient is on dialysis.")
    if not len(case.history["egfr"]):
        return report_missing("There is no eGFR.")
    value = case.history["egfr"].values[-1]
    if value < case.thresholds.low_egfr:
        return report_raised(f"eGFR is {value:g}, with {case.record.details.kidney_count} kidney.", -value)
    return report_clear("eGFR is not low.")


def summarize_kidney(case, forecasts):
    summary = WorklistSummaryValues()
    if len(values := case.history["egfr"].values):
        summary = WorklistSummaryValues(float(values[-1]), "", f"{values[-1]:g}")
    if isinstance(acr := forecasts["urine_acr"], NoForecast):
        return summary
    return summary._replace(trend_text=f"ACR {acr.measured[0, MEDIAN_INDEX]:.0f} in a year")


DEFINITION = ProgrammeDefinition(
    name="kidney",
    label="Kidney",
    axis="age_years",
    inputs=ProgrammeInputs(
        measures=(
            Measure("egfr", "eGFR", "mL/min", 1, 200, units={"mL/min": 1}),
            Measure("urine_acr", "Urine ACR", "mg/mmol", 0, 1000, units={"mg/mmol": 1}),
        ),
        patient_fields=(PatientField("kidney_count", "Kidneys", "integer", limits=(1, 2)),),
        events=(EventKind("dialysis", "Dialysis"),),
        membership=MembershipRule(measures=("egfr",)),
    ),
    targets=(build_target("egfr", "egfr-slope"), build_target("urine_acr", "acr-slope")),
    thresholds=KidneyThresholds,
    rules=(Rule("low_egfr", "Low eGFR", 5, "eGFR is under {low_egfr}.", evaluate_low_egfr),),
    summarize=summarize_kidney,
    format_risk_label=lambda _: "Kidney failure in 12 months",
)
