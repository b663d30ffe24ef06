"""The paper's predictive distribution (section 3.2), with the population's parameters integrated over their draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import MIN_SUPPORT_PATIENTS, Forecast, PatientForecast
from trajecta_models.duan import data
from trajecta_models.duan.data import DesignPoints, ModelStructure, QuarterlyVisits
from trajecta_models.duan.kalman_filter import FEV1_VIEW, Moments, compute_prior_state, get_quadrature, run_smoother
from trajecta_models.duan.parameters import PopulationDraws, get_covariate_names, load_population
from trajecta_models.fev1.data import forecast_in_batches
from trajecta_models.history import Floats, History, Sex
from trajecta_models.inference.optimization import NORMAL_QUANTILES

# The model is Gaussian, so its quantiles are clipped to the physiological range.
FEV1_RANGE = (1.0, 200.0)
BATCH_ROWS = 4000  # visits plus forecast times; each row is stored for every draw


@dataclass(frozen=True)
class NormalMoments:
    mean: Floats
    variance: Floats

    @classmethod
    def from_mixture(cls, means: Floats, variances: Floats) -> NormalMoments:
        """Match the moments of an equally weighted mixture along the last axis."""
        return cls(means.mean(axis=-1), means.var(axis=-1) + np.maximum(variances, 0).mean(axis=-1))

    def compute_quantiles(self, z_scores: Floats) -> Floats:
        return self.mean[:, None] + np.sqrt(self.variance)[:, None] * z_scores


@dataclass(frozen=True)
class PointPrediction:
    """The predictive moments at each point. An outcome that the fit lacks is None."""

    level: NormalMoments | None
    measured: NormalMoments | None
    log_odds: NormalMoments | None


def compute_event_probability(log_odds: NormalMoments) -> Floats:
    nodes, moments = get_quadrature(31)
    return expit(log_odds.compute_quantiles(nodes)) @ moments[0]


def predict_patients(population: PopulationDraws, visits: QuarterlyVisits, points: DesignPoints) -> PointPrediction:
    """Condition on all of each patient's `visits`, before or after the point."""
    dynamics = population.dynamics
    if not dynamics.structure.has_patient_effects:
        return predict_new_patient(population, points)
    cells = data.build_cells(visits, dynamics.structure)
    return _build_prediction(population, points, run_smoother(dynamics, cells, population.compute_means(cells), points))


def predict_new_patient(population: PopulationDraws, points: DesignPoints) -> PointPrediction:
    """Predict from the covariates alone."""
    return _build_prediction(population, points, compute_prior_state(population.dynamics, points))


def _build_prediction(population: PopulationDraws, points: DesignPoints, state: Moments) -> PointPrediction:
    dynamics, means = population.dynamics, population.compute_means(points)
    level = measured = log_odds = None
    if dynamics.structure.fev1:
        deviation, variance = state.project_onto(FEV1_VIEW)
        level = NormalMoments.from_mixture(means[0] + deviation, variance)
        measured = NormalMoments(level.mean, level.variance + dynamics.noise_variance.mean())
    if dynamics.structure.events:
        loading = dynamics.loading
        log_odds = NormalMoments.from_mixture(means[-1] + loading * state.first[1], loading**2 * state.second[1, 1])
    return PointPrediction(level, measured, log_odds)


def forecast_patients(
    structure: ModelStructure, fit: Fit, histories: Sequence[History], times: Sequence[Floats]
) -> list[PatientForecast]:
    return forecast_in_batches(partial(_forecast_batch, structure, fit), histories, times, BATCH_ROWS)


def forecast_population(structure: ModelStructure, fit: Fit, times: Floats, sex: Sex | None) -> PatientForecast:
    population, times = load_population(structure, fit), np.asarray(times, dtype=float)
    points = data.build_points([History("", {}, sex)], [times], get_covariate_names(fit))
    no_deviation = Moments.zeros(len(points), population.curves.shape[-1])
    mean_curves = _build_forecasts(fit, times, _build_prediction(population, points, no_deviation))
    patients = _build_forecasts(fit, times, predict_new_patient(population, points))
    return {name: replace(forecast, underlying=mean_curves[name].underlying) for name, forecast in patients.items()}


def _forecast_batch(
    structure: ModelStructure, fit: Fit, histories: list[History], ages: list[Floats]
) -> Iterator[PatientForecast]:
    names = get_covariate_names(fit)
    visits, points = data.build_visits(histories, names), data.build_points(histories, ages, names)
    prediction = predict_patients(load_population(structure, fit), visits, points)
    combined, end = _build_forecasts(fit, np.concatenate(ages), prediction), 0
    for patient_ages in ages:
        rows = slice(end, end := end + len(patient_ages))
        yield {name: forecast.select_times(rows) for name, forecast in combined.items()}


def _build_forecasts(fit: Fit, times: Floats, prediction: PointPrediction) -> dict[str, Forecast]:
    extrapolated = fit.parameters["patients_by_quarter"][data.to_quarter(times)] < MIN_SUPPORT_PATIENTS
    forecasts = {}
    if prediction.measured and prediction.level:
        measured = prediction.measured.compute_quantiles(NORMAL_QUANTILES).clip(*FEV1_RANGE)
        level = prediction.level.compute_quantiles(NORMAL_QUANTILES).clip(*FEV1_RANGE)
        forecasts["fev1_pct"] = Forecast(times, measured, level, extrapolated)
    if prediction.log_odds:
        probabilities = expit(prediction.log_odds.compute_quantiles(NORMAL_QUANTILES))
        by_time = {"exacerbation_probability": compute_event_probability(prediction.log_odds)}
        forecasts["exacerbation"] = Forecast(times, probabilities, probabilities, extrapolated, by_time)
    return forecasts
