"""The model interface, and the registry of models by measure and name."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import Estimate, PatientForecast
from trajecta_models.core.scoring import Scoring
from trajecta_models.history import Floats, History, Sex

ProgressCallback = Callable[[str], None]

# A key of `History.covariates` with this prefix is a user's own covariate, centred and with an SD of about 1 or less.
CUSTOM_PREFIX = "custom:"


def ignore_progress(stage: str) -> None:
    """The default ProgressCallback."""


class FitFunction(Protocol):
    def __call__(
        self,
        histories: Sequence[History],
        *,
        seed: int = 1,
        previous: Fit | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> Fit:
        """Raise InsufficientDataError if `histories` are too few. A fit that fails its diagnostics is still returned.

        `previous` only initializes the optimizer, and `progress` is called with a short description of each stage.
        """


class CovariateError(Exception):
    """The data cannot identify a custom covariate's effect. The message names it."""


@dataclass(frozen=True)
class CovariateAnalysis:
    """What a model that fits custom covariates provides."""

    check_covariates: Callable[[Sequence[History], Sequence[str]], None]  # raises CovariateError
    # By outcome, from a fit, its histories, a covariate's name, and the scale by which that covariate was divided.
    estimate_effects: Callable[[Fit, Sequence[History], str, float], Mapping[str, Estimate]]


# Compared and hashed by identity, so that a model can be a cache key.
@dataclass(frozen=True, eq=False)
class Model:
    # The default prior; None for a model that cannot forecast without a fit.
    prior: Callable[[], Fit] | None
    # None for a model without population parameters.
    fit_cohort: FitFunction | None
    # One PatientForecast per history, at that history's times, which may be empty, unsorted or before the last visit. A
    # forecast at one time is independent of the other patients and times in the call.
    forecast: Callable[[Fit, Sequence[History], Sequence[Floats]], list[PatientForecast]]
    # Population curves: `underlying` is the mean curve's credible interval, `measured` the between-patient quantiles.
    forecast_population: Callable[[Fit, Floats, Sex | None], PatientForecast] | None = None
    scoring: Scoring = field(default_factory=Scoring)
    covariate_analysis: CovariateAnalysis | None = None
    # `forecast` with the same `times`, `measured` and `extrapolated`, but faster: the rest may be NaN or missing.
    forecast_measured: Callable[[Fit, Sequence[History], Sequence[Floats]], list[PatientForecast]] | None = None
    # A faster `fit_cohort` for holdout validation, from a fit and its histories without some of their latest visits.
    # The result is valid only for `forecast_measured`.
    refit_cohort: Callable[[Fit, Sequence[History]], Fit] | None = None


# The first model of each measure is its default. They are named, not imported, since each imports this module.
MODELS = {
    "fev1_pct": {
        "joint-gp": "fev1.model:JOINT_GP",
        "duan-ar1": "duan.model:AR1",
        "duan-brownian": "duan.model:BROWNIAN",
        "population": "duan.model:POPULATION",
    },
    "height_cm": {
        "gompertz": "height.model:GOMPERTZ",
        "rbf-pso": "stura.model:HEIGHT_PSO",
        "rbf-cs": "stura.model:HEIGHT_CS",
    },
    "weight_kg": {"weight-gp": "nutrition.model:WEIGHT_GP"},
    "psa_ng_ml": {
        "gompertz": "psa.model:GOMPERTZ",
        "rbf-pso": "stura.model:PSA_PSO",
        "rbf-cs": "stura.model:PSA_CS",
    },
}


def load_model(measure: str, name: str | None = None) -> Model:
    choices = MODELS[measure]
    if name is not None and name not in choices:
        raise ValueError(f"There is no model {name!r} for {measure}. Choose from {', '.join(choices)}.")
    model: Model = pkgutil.resolve_name(f"trajecta_models.{choices[name or next(iter(choices))]}")
    return model
