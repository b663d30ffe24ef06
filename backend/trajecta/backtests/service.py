"""Two-fold backtest: fit on each half of a sample, forecast the other half from past visits, and score the result.

It uses no database, so a file gives the same result.
"""

import bisect
import datetime
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from trajecta.backtests.report import Report, describe_trial, list_findings, select_headline_horizon
from trajecta.core.errors import TrajectaError, build_input_error
from trajecta.forecasting.active_fit import ActiveFit
from trajecta.forecasting.cohort import build_member_records, fit_with_prior_fallback, get_forecast_programme
from trajecta.forecasting.service import ForecastRequest, forecast_patients
from trajecta.programmes.case import Cutoff
from trajecta.programmes.definition import BacktestPlan, ProgrammeDefinition
from trajecta.programmes.histories import build_model_case, build_model_history, is_confirmed_member
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.standards import DEFAULT_STANDARDS, Standards, load_environment_standards
from trajecta.records.follow_up import find_follow_up_end
from trajecta.records.record import Record
from trajecta.tabular.reader import ParsedFiles
from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import PatientForecast
from trajecta_models.core.origins import BacktestPatient, Censoring, CensoringReason, ForecastOrigin, select_origins
from trajecta_models.evaluation.observations import BacktestObservations, Predictions
from trajecta_models.evaluation.scores import MIN_PATIENTS, MethodName, count_patients
from trajecta_models.evaluation.summary import summarise_horizons
from trajecta_models.evaluation.trial import evaluate_correction
from trajecta_models.history import Floats, History
from trajecta_models.model import Model, ProgressCallback, ignore_progress

SEED = 1
FOLD_COUNT = 2
MAX_PATIENTS = 1000
MAX_FORECASTS = 2000
# A fit takes complete histories up to this many values. Duan's model can need NUTS, so its limit is lower.
MAX_FITTED_VALUES = 20_000
MAX_PAPER_MODEL_VALUES = 1000
BACKTESTED_DEFINITIONS = {name: definition for name, definition in DEFINITIONS.items() if definition.backtest}


@dataclass(frozen=True)
class BacktestCohort:
    programme: ProgrammeDefinition
    subjects: list[BacktestPatient]
    records: list[Record]  # of each subject
    is_sample: bool


def get_backtest_plan(programme: str) -> BacktestPlan:
    if plan := DEFINITIONS[programme].backtest:
        return plan
    raise build_input_error("programme", f"{programme} declares no backtest")


def get_backtest_programme(measure: str) -> ProgrammeDefinition:
    programme = get_forecast_programme(measure)
    if measure not in programme.targets[0].measures:
        cause = f"a backtest covers only the first forecast target of a programme, which is {programme.measure}"
        raise TrajectaError(f"{measure} cannot be backtested: {cause} in {programme.name}.")
    return programme


def get_sample_key(patient_id: str) -> bytes:
    """Return a pseudorandom sort key of `patient_id` alone, so that the sample is stable as the cohort changes."""
    return hashlib.sha256(f"backtest {patient_id}".encode()).digest()


def build_backtest_cohort(
    records: Iterable[Record], programme: ProgrammeDefinition, standards: Standards, today: datetime.date
) -> BacktestCohort:
    """Sample up to MAX_PATIENTS from `records`, which are sorted by `get_sample_key` and consumed lazily."""
    enrolled = (record for record in records if is_confirmed_member(record, programme))
    pairs = ((_build_subject(record, programme, standards, today), record) for record in enrolled)
    with_values = (pair for pair in pairs if pair[0].history.series)
    sampled = list(itertools.islice(with_values, MAX_PATIENTS))
    is_sample = next(with_values, None) is not None
    return BacktestCohort(programme, [subject for subject, _ in sampled], [record for _, record in sampled], is_sample)


def build_file_cohort(history: ParsedFiles, programme: ProgrammeDefinition) -> BacktestCohort:
    records = build_member_records(history, programme)
    sampled = (records[patient_id] for patient_id in sorted(records, key=get_sample_key))
    return build_backtest_cohort(sampled, programme, load_environment_standards(), datetime.date.today())


def _build_subject(
    record: Record, programme: ProgrammeDefinition, standards: Standards, today: datetime.date
) -> BacktestPatient:
    history = build_model_history(record, programme, today, standards)
    target = programme.targets[0]
    loss_by_event = target.models[target.default_model_name].scoring.censoring_events
    endings = [Censoring(e.start, loss_by_event[e.kind]) for e in history.events if e.kind in loss_by_event]
    if end_event := find_follow_up_end(record, programme.name, today):
        time = record.timeline.get_years(end_event.start, programme.axis)
        loss = Censoring(history.last_visit or 0.0, "died" if end_event.kind == "death" else "left")
        endings.append(loss if time is None else loss._replace(time=time))
    age_at_origin = 0.0 if programme.axis == "age_years" else record.timeline.age_at_surgery
    return BacktestPatient(replace(history, now=None), tuple(endings), age_at_origin, history.now)


def run_backtest(
    cohort: BacktestCohort, *, with_nuts: bool = True, progress: ProgressCallback = ignore_progress
) -> Report:
    target, plan = cohort.programme.targets[0], get_backtest_plan(cohort.programme.name)
    measure, model = target.measure, target.models[target.default_model_name]
    origins = select_origins(cohort.subjects, measure, plan.min_time, MAX_FORECASTS, SEED)
    observed = BacktestObservations.from_origins(measure, origins, plan.horizons, model.scoring)
    models: dict[MethodName, str] = {"default": target.default_model_name}

    progress("Fitting and forecasting with the default model")
    fits, notes = _fit_folds(model, cohort, MAX_FITTED_VALUES)
    predictions: dict[MethodName, Predictions] = {"default": _predict_folds(models["default"], fits, cohort, observed)}
    sources = {fit.source for fit in fits}
    source: Literal["fit", "prior", "mixed"] = sources.pop() if len(sources) == 1 else "mixed"

    if plan.paper_model and count_patients(observed.patients) >= MIN_PATIENTS:
        progress("Forecasting with the published method")
        paper_predictions, note = _predict_with_paper_model(plan.paper_model, cohort, observed, with_nuts)
        notes += [note] if note else []
        if paper_predictions:
            predictions["paper"], models["paper"] = paper_predictions, plan.paper_model
    predictions["last_value"], models["last_value"] = observed.predict_last_value(), "last-value"

    progress("Scoring")
    horizons = summarise_horizons(observed, predictions, plan.age_limits)
    trial = evaluate_correction(observed, predictions["default"].quantiles, SEED)
    losses = Counter(loss for subject in cohort.subjects for loss in {ending.reason for ending in subject.censorings})
    return Report(
        measure=measure,
        error_unit=plan.error_unit,
        models=models,
        source=source,
        patients=len(cohort.subjects),
        is_sample=cohort.is_sample,
        lost={loss: losses[loss] for loss in get_args(CensoringReason) if loss != "treated"},
        forecasts=len(origins),
        headline_years=headline.years if (headline := select_headline_horizon(horizons)) else None,
        findings=list_findings(horizons),
        notes=notes,
        horizons=horizons,
        trial=trial,
        trial_finding=describe_trial(trial),
    )


def _fit_folds(model: Model, cohort: BacktestCohort, max_values: int) -> tuple[list[Fit], list[str]]:
    """Fit each fold from a cold start, without that fold's patients. Return the fits and their notes."""
    fits, notes = [], []
    for fold in range(FOLD_COUNT):
        histories = [subject.history for index, subject in enumerate(cohort.subjects) if index % FOLD_COUNT != fold]
        histories = _limit_histories(histories, cohort.programme.measure, max_values)
        fit, problems = fit_with_prior_fallback(model, histories, SEED)
        fits.append(fit)
        notes += [f"In half {fold + 1} of the patients: {problem}" for problem in problems]
    return fits, notes


def _limit_histories(histories: Sequence[History], measure: str, max_values: int) -> list[History]:
    """Return the first histories up to `max_values` in total. Each counts for a capped size, so none dominates."""
    sizes = (min(len(history[measure]), max_values // MIN_PATIENTS) for history in histories)
    count = bisect.bisect_right(list(itertools.accumulate(sizes)), max_values)
    return sorted(histories[:count], key=lambda history: history.patient_id)


def _predict_folds(
    model_name: str, fits: Sequence[Fit], cohort: BacktestCohort, observed: BacktestObservations
) -> Predictions:
    programme = cohort.programme
    # A correction is applied before `postprocess`, so it is estimated on the forecasts before that step.
    target = replace(programme.targets[0], postprocess=lambda case, measure, forecast, fit: forecast)

    def build_request(origin: ForecastOrigin, times: Floats) -> ForecastRequest:
        record = Cutoff(cohort.records[origin.patient_index], programme.axis, origin.time).truncate_record()
        # A subject's history has had the clinic's thresholds applied already.
        return ForecastRequest(build_model_case(record, programme, DEFAULT_STANDARDS, origin.prior_history), times)

    patient_forecasts: dict[int, PatientForecast] = {}
    for fold, fit in enumerate(fits):
        rows = (row for row, patient in enumerate(observed.patients) if patient % FOLD_COUNT == fold)
        times_by_row = {row: times for row in rows if len(times := observed.get_forecast_times(row))}
        requests = [build_request(observed.origins[row], times) for row, times in times_by_row.items()]
        results = forecast_patients(requests, ActiveFit(target, model_name, fit), check_eligibility=False)
        patient_forecasts.update(zip(times_by_row, results, strict=True))
    return observed.collect_predictions(patient_forecasts)


def _predict_with_paper_model(
    model_name: str, cohort: BacktestCohort, observed: BacktestObservations, with_nuts: bool
) -> tuple[Predictions | None, str | None]:
    model = cohort.programme.targets[0].models[model_name]
    if model.fit_cohort and not with_nuts:
        return None, "The published method is missing, because its slow fit was switched off."
    try:
        fits, _ = _fit_folds(model, cohort, MAX_PAPER_MODEL_VALUES)
    except TrajectaError as error:
        return None, f"The published method is missing. {error}"
    sizes = " and ".join(str(fit.patients) for fit in fits)
    is_subsampled = model.fit_cohort and sum(fit.patients for fit in fits) < len(cohort.subjects)
    note = f"The published method is slow to fit, so it learnt from only {sizes} patients in the two halves."
    return _predict_folds(model_name, fits, cohort, observed), note if is_subsampled else None
