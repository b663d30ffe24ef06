"""`rbf-pso` and `rbf-cs`, for height and for PSA."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import NoForecast, PatientForecast
from trajecta_models.height.scoring import SCORING as HEIGHT_SCORING
from trajecta_models.history import Floats, History
from trajecta_models.model import Model
from trajecta_models.psa.scoring import SCORING as PSA_SCORING
from trajecta_models.psa.segments import split_segments
from trajecta_models.stura.data import Period, halve_censored_values, split_periods
from trajecta_models.stura.fit import fit_curves
from trajecta_models.stura.parameters import BOUNDS, GompertzCurve, UnknownCount
from trajecta_models.stura.predict import build_forecast
from trajecta_models.stura.swarms import SwarmOptimizer, cuckoo_search, particle_swarm

SCORING = {"height_cm": HEIGHT_SCORING, "psa_ng_ml": PSA_SCORING}
# Lower bounds, since an extrapolated Gompertz curve can reach zero.
MIN_VALUES = {"height_cm": 20.0, "psa_ng_ml": 1e-4}
INSUFFICIENT_DATA = {
    "height_cm": NoForecast("This method needs heights from two different days."),
    "psa_ng_ml": NoForecast(
        "This method needs PSA values from two different days, after the latest therapy and six weeks after surgery."
    ),
}


@dataclass(frozen=True)
class Method:
    measure: Literal["height_cm", "psa_ng_ml"]
    swarm: SwarmOptimizer
    unknowns: UnknownCount = 1  # the growth rate alone, or the carrying capacity too
    breaks: tuple[float, ...] = ()  # period start times for all patients, in addition to each patient's events
    seed: int = 1

    def curves(self, histories: Sequence[History]) -> list[list[tuple[float, GompertzCurve]]]:
        """Return each patient's growth periods as (start, curve). The list is empty if there are too few values."""
        patients = [self._get_periods(history) for history in histories]
        values = [series for periods in patients for _, series in periods]
        fitted = iter(fit_curves(values, self.swarm, BOUNDS[self.measure], self.unknowns, self.seed))
        return [[(start, next(fitted)) for start, _ in periods] for periods in patients]

    def forecast(self, fit: Fit, histories: Sequence[History], times: Sequence[Floats]) -> list[PatientForecast]:
        results: list[PatientForecast] = []
        for curves, patient_times in zip(self.curves(histories), times, strict=True):
            forecast = curves and build_forecast(curves, np.asarray(patient_times, float), MIN_VALUES[self.measure])
            results.append({self.measure: forecast} if forecast else INSUFFICIENT_DATA[self.measure])
        return results

    def build_model(self) -> Model:
        return Model(lambda: Fit("prior", {}), fit_cohort=None, forecast=self.forecast, scoring=SCORING[self.measure])

    def _get_periods(self, history: History) -> list[Period]:
        if self.measure == "height_cm":
            events = [event.start for event in history.events if event.kind in ("growth_hormone", "puberty")]
            series = history[self.measure]
            return split_periods(-math.inf, series.where(series.values > 0), [*self.breaks, *events])
        segments = split_segments(history)
        by_segment = [split_periods(s.start, halve_censored_values(s.series), self.breaks) for s in segments]
        # An earlier segment's curve does not apply after a later therapy.
        return [period for periods in by_segment for period in periods] if by_segment[-1] else []


HEIGHT_PSO = Method("height_cm", particle_swarm).build_model()
HEIGHT_CS = Method("height_cm", cuckoo_search).build_model()
PSA_PSO = Method("psa_ng_ml", particle_swarm).build_model()
PSA_CS = Method("psa_ng_ml", cuckoo_search).build_model()
