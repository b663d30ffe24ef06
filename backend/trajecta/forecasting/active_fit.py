"""The population fit that forecasts use, with its backtest results."""

import datetime
from dataclasses import dataclass

from trajecta.programmes.targets import ForecastTarget
from trajecta_models.core.fit import Fit
from trajecta_models.evaluation.correction import Correction, is_correctable
from trajecta_models.history import History
from trajecta_models.model import Model


@dataclass(frozen=True)
class TrackRecord:
    backtest_id: int
    newest_write: int
    source: str  # of the forecasts that were tested
    coverage_text: str  # the coverage of the uncorrected prediction intervals
    correction: Correction | None
    corrected_coverage_text: str | None

    def get_correction(self, source: str, before_write: int | None) -> Correction | None:
        """Return None if the backtest tested another `source`, or read `before_write` or a later write."""
        includes_later_data = before_write is not None and self.newest_write >= before_write
        return self.correction if source == self.source and not includes_later_data else None

    def get_coverage_text(self, source: str, is_corrected: bool) -> str | None:
        """Return None if the backtest tested another `source`, since a fit's coverage does not apply to the prior."""
        if self.source not in (source, "mixed"):
            return None
        return self.corrected_coverage_text if is_corrected else self.coverage_text


@dataclass(frozen=True)
class ActiveFit:
    target: ForecastTarget
    model_name: str
    fit: Fit
    id: int | None = None  # None for the built-in prior, and for a fit that is not stored
    fitted_at: datetime.datetime | None = None
    track_record: TrackRecord | None = None  # for the default model only
    correction: Correction | None = None  # of its prediction intervals

    @property
    def model(self) -> Model:
        return self.target.models[self.model_name]

    def get_correction(self, measure: str, history: History) -> Correction | None:
        is_corrected = self.correction and measure == self.target.measure and is_correctable(measure, history)
        return self.correction if is_corrected else None
