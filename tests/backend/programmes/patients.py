"""Build the case of a validated, unstored patient, and evaluate a rule under the built-in prior."""

import datetime

from trajecta.events.schemas import NewEvent
from trajecta.forecasting.active_fit import ActiveFit
from trajecta.forecasting.service import ForecastRequest, forecast_patients, get_measure_forecast
from trajecta.patients.schemas import RowBody
from trajecta.programmes.histories import build_case
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.standards import Standards
from trajecta.records.reconcile import reconcile_unstored
from trajecta.records.rows import Row, group_by_patient

TODAY = datetime.date(2024, 6, 1)


def build_patient_case(programme, visits, events=(), today=TODAY, thresholds=None, **details):
    rows = [RowBody(programme=programme, **details).to_row("P1")]
    rows += [RowBody(**visit).to_row("P1") for visit in visits]
    rows += [Row("P1", events=(NewEvent(**event).reported,)) for event in events]
    [change_set] = reconcile_unstored(group_by_patient(row._replace(number=number) for number, row in enumerate(rows)))
    assert not change_set.issues
    return build_case(change_set.after, DEFINITIONS[programme], Standards(thresholds or {}), today)


def get_prior_fit(case):
    target = DEFINITIONS[case.programme.name].targets[0]
    return ActiveFit(target, target.default_model_name, target.models[target.default_model_name].prior())


def forecast_next_year(case):
    """Return the first target's forecasts by measure, as the rules get them."""
    active_fit = get_prior_fit(case)
    [forecasts] = forecast_patients([ForecastRequest(case, [(case.history.origin_time or 0) + 1])], active_fit)
    return {measure: get_measure_forecast(forecasts, measure) for measure in active_fit.target.measures}


def evaluate_rule(case, rule_name):
    [rule] = (rule for rule in DEFINITIONS[case.programme.name].ranked_rules if rule.name == rule_name)
    return rule.evaluate(case, forecast_next_year(case))


def get_rule_status(case, rule_name):
    return evaluate_rule(case, rule_name).status
