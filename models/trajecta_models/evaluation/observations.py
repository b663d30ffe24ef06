"""The observations after each origin, and each method's predictions. Arrays are (origins, horizons) unless noted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trajecta_models.core.forecast import MEDIAN_INDEX, QUANTILE_LEVELS, NoForecast, PatientForecast
from trajecta_models.core.origins import ForecastOrigin
from trajecta_models.core.scoring import Scoring
from trajecta_models.evaluation.scores import ForecastPairs, PatientIndices
from trajecta_models.history import Floats


@dataclass(frozen=True)
class Predictions:
    """One method's predictions, with NaN where it made none."""

    quantiles: Floats  # (origins, horizons, QUANTILE_LEVELS)
    probabilities: Mapping[str, Floats]  # by risk


@dataclass(frozen=True)
class BacktestObservations:
    measure: str
    scoring: Scoring
    origins: Sequence[ForecastOrigin]
    horizons: Sequence[float]
    patients: PatientIndices  # (origins,)
    statuses: NDArray[np.str_]
    times: Floats  # NaN, as are `values`, unless the status is "checked"
    values: Floats
    below_limit: NDArray[np.bool_]
    outcomes: Mapping[str, Floats]  # by risk: (fields of RiskOutcome, origins, horizons), NaN if unknown

    @classmethod
    def from_origins(
        cls, measure: str, origins: Sequence[ForecastOrigin], horizons: Sequence[float], scoring: Scoring
    ) -> BacktestObservations:
        shape, risks = (len(origins), len(horizons)), scoring.risks
        visits, outcomes = np.full((3, *shape), np.nan), {name: np.full((3, *shape), np.nan) for name in risks}
        for column, years in enumerate(horizons):
            for row, origin in enumerate(origins):
                if len(visit := origin.find_horizon_visit(measure, years)):
                    visits[:, row, column] = visit.times[0], visit.values[0], visit.below_limit[0]
            for name, risk in risks.items():
                for row, outcome in enumerate(risk.get_outcomes(origins, years)):
                    outcomes[name][:, row, column] = outcome or np.nan
        by_origin = [[origin.get_follow_up_status(measure, years) for years in horizons] for origin in origins]
        statuses = np.array(by_origin, dtype=str).reshape(shape)
        patients = np.array([origin.patient_index for origin in origins], dtype=np.intp)
        times, values, below_limit = visits
        return cls(measure, scoring, origins, horizons, patients, statuses, times, values, below_limit == 1, outcomes)

    def get_pairs(self, quantiles: Floats, rows: slice | NDArray[np.intp], columns: int | NDArray) -> ForecastPairs:
        at = rows, columns
        return ForecastPairs(self.scoring, self.patients[rows], quantiles[at], self.values[at], self.below_limit[at])

    def get_forecast_times(self, row: int) -> Floats:
        times = np.concatenate([self.times[row], *(outcome[0, row] for outcome in self.outcomes.values())])
        return np.unique(times[~np.isnan(times)])

    def collect_predictions(self, patient_forecasts: Mapping[int, PatientForecast]) -> Predictions:
        """`patient_forecasts` maps each origin's row to its forecast at `get_forecast_times(row)`."""
        probabilities = {name: np.full(self.times.shape, np.nan) for name in self.outcomes}
        predictions = Predictions(np.full((*self.times.shape, len(QUANTILE_LEVELS)), np.nan), probabilities)
        for row, forecasts in patient_forecasts.items():
            if isinstance(forecasts, NoForecast):
                continue
            forecast_times, is_observed = self.get_forecast_times(row), ~np.isnan(self.times[row])
            if forecast := forecasts.get(self.measure):
                indices = forecast_times.searchsorted(self.times[row, is_observed])
                predictions.quantiles[row, is_observed] = forecast.measured[indices]
            for name, (times, _, _) in self.outcomes.items():
                get_probability = self.scoring.risks[name].get_probability
                for column in np.flatnonzero(~np.isnan(times[row])).tolist():
                    index, years = int(forecast_times.searchsorted(times[row, column])), self.horizons[column]
                    predictions.probabilities[name][row, column] = get_probability(forecasts, index, years)
        return predictions

    def predict_last_value(self) -> Predictions:
        quantiles = np.full((*self.times.shape, len(QUANTILE_LEVELS)), np.nan)
        for row, origin in enumerate(self.origins):
            series = origin.prior_history[self.measure]
            quantiles[row, :, MEDIAN_INDEX] = series.values[series.times == series.times[-1]].mean()
        return Predictions(quantiles, {name: outcome[2] for name, outcome in self.outcomes.items()})
