"""The population parameters: their priors, a fit's posterior mean, and its limits outside the cohort."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import exp, log
from typing import Self

import numpy as np
from numpy.typing import NDArray

from trajecta_models.core.fit import build_selection_matrix
from trajecta_models.fev1.covariates import CovariateRows, CovariateTable, build_covariate_table
from trajecta_models.fev1.curves import compute_prior_trajectory
from trajecta_models.fev1.prior import BASELINE_CURVE_PRIORS, BASELINE_RISK_PRIORS, PROCESS_PRIORS, ParameterPrior
from trajecta_models.history import Floats, History
from trajecta_models.model import CUSTOM_PREFIX


@dataclass(frozen=True)
class ParameterLayout:
    """The parameters of the model with one table of covariates."""

    covariates: CovariateTable
    curve_priors: Mapping[str, ParameterPrior]
    risk_priors: Mapping[str, ParameterPrior]
    # For each of `curve_priors` and of `risk_priors`, its column of the design matrix.
    curve_columns: list[int]
    risk_columns: list[int]
    names: list[str]  # of `curve_priors`, `risk_priors` and PROCESS_PRIORS, in the order of the arrays below
    is_positive: NDArray[np.bool_]
    # Stored draws, like these two, hold the logarithm of each positive parameter.
    prior_mean: Floats
    prior_sd: Floats

    @property
    def prior_curve(self) -> Floats:
        return self.prior_mean[: len(self.curve_priors)]


@lru_cache(maxsize=8)
def build_layout(custom_names: tuple[str, ...] = ()) -> ParameterLayout:
    table = build_covariate_table(custom_names)
    curve_priors = BASELINE_CURVE_PRIORS | {f"level_{k}": v.level_prior for k, v in table.items() if v.level_prior}
    risk_priors = BASELINE_RISK_PRIORS | {f"rate_{k}": v.rate_prior for k, v in table.items() if v.rate_prior}
    columns = dict(enumerate(table.values(), start=len(BASELINE_CURVE_PRIORS)))
    priors = curve_priors | risk_priors | PROCESS_PRIORS
    return ParameterLayout(
        table,
        curve_priors,
        risk_priors,
        curve_columns=[*range(len(BASELINE_CURVE_PRIORS)), *(i for i, row in columns.items() if row.level_prior)],
        risk_columns=[*range(len(BASELINE_RISK_PRIORS)), *(i for i, row in columns.items() if row.rate_prior)],
        names=list(priors),
        is_positive=np.array([prior.is_positive for prior in priors.values()]),
        prior_mean=np.array([log(prior.median) if prior.is_positive else prior.median for prior in priors.values()]),
        prior_sd=np.array([prior.sd for prior in priors.values()]),
    )


def _parse_custom_names(parameter_names: Sequence[str]) -> tuple[str, ...]:
    rate_names = (name for name in parameter_names if name.startswith(f"rate_{CUSTOM_PREFIX}"))
    return tuple(name.removeprefix("rate_").removesuffix(":rate") for name in rate_names)


# The stored keys of PROCESS_PRIORS that differ from their field of PopulationParameters.
_FIELDS_BY_KEY = {
    "steadiness": "variance_prior_count",
    "unsteady_loading": "variance_loading",
    "forgetting": "frailty_decay_rate",
}
# The lower bound on `slope_sd` applies in full up to the first patient count, and not at all from the second.
PATIENT_COUNT_RANGE = (100, 200)
MAX_EXTRAPOLATION_YEARS = 5


@dataclass(frozen=True)
class PopulationParameters:
    layout: ParameterLayout
    age_range: Floats
    curve: Floats
    risk: Floats
    curve_covariance: Floats
    risk_covariance: Floats
    entry_sd: float  # between patients at their first visit, at age 18
    entry_growth: float
    slope_sd: float
    walk_sd: float  # over one year
    rough_sd: float
    noise_sd: float
    step_sd: float  # between patients' responses to a modulator
    dip: float  # the temporary change in FEV1 during an episode
    dip_sd: float
    loss: float  # the permanent change in FEV1 after an episode
    loss_sd: float
    departure: float  # a sudden change, which is either permanent (a fall) or transient (an outlier)
    departure_scale: float
    fall_rate: float
    outlier_odds: float
    variance_prior_count: float  # the weight of the population's variances against a patient's, in tests
    loading: float  # c: the log rate of episodes per unit of FEV1
    variance_loading: float  # the log rate of episodes per log of the patient's variance scale
    frailty_shape: float  # of the gamma distribution of a patient's episode rate multiplier
    frailty_decay_rate: float  # per year
    home_offset: float  # of home readings from clinic tests
    home_offset_sd: float  # between patients
    home_noise_sd: float  # of one reading
    decline_odds_factor: float = 1.0  # on the prior odds of a sustained decline

    @classmethod
    def from_draws(cls, names: Sequence[str], draws: Floats, weights: Floats, age_range: Floats) -> Self:
        """Return the posterior mean, with the curves' covariance. `names` label the columns of `draws`."""
        mean = weights @ draws
        covariance = (draws - mean).T * weights @ (draws - mean)
        layout = build_layout(_parse_custom_names(names))
        curve, risk = (build_selection_matrix(names, list(item)) for item in (layout.curve_priors, layout.risk_priors))
        # Fits stored by releases up to 0.4.0 lack the parameters of home readings, and use their priors.
        means = dict(zip([*layout.names, *names], [*layout.prior_mean.tolist(), *mean.tolist()], strict=True))
        by_key = {key: exp(means[key]) if prior.is_positive else means[key] for key, prior in PROCESS_PRIORS.items()}
        process = {_FIELDS_BY_KEY.get(key, key): value for key, value in by_key.items()}
        curve_covariance, risk_covariance = curve.T @ covariance @ curve, risk.T @ covariance @ risk
        return cls(layout, age_range, mean @ curve, mean @ risk, curve_covariance, risk_covariance, **process)

    @property
    def departure_second_moment(self) -> float:
        return self.departure**2 + 2 * self.departure_scale**2

    def compute_curves(self, covariates: CovariateRows) -> tuple[Floats, Floats, Floats]:
        """Return the design matrix, the mean level, and the log episode rate without the patient's FEV1 term."""
        design = covariates.build_design(self.age_range)
        level, risk = self._design_coefficients @ design.T
        return design, level + compute_prior_trajectory(covariates.age, covariates.entry_age), risk

    @cached_property
    def _design_coefficients(self) -> Floats:
        """`curve` and `risk`, with 0 for each column of the design matrix that they omit."""
        coefficients = np.zeros((2, len(BASELINE_CURVE_PRIORS) + len(self.layout.covariates)))
        coefficients[0, self.layout.curve_columns], coefficients[1, self.layout.risk_columns] = self.curve, self.risk
        return coefficients

    def compute_slopes(self, covariates: CovariateRows, step_years: float = 1e-3) -> tuple[Floats, Floats]:
        """Return the change per year in the design of `curve`, and in the mean level."""
        design, level, _ = self.compute_curves(covariates)
        later_design, later_level, _ = self.compute_curves(covariates.advance_by(step_years))
        return (later_design - design)[:, self.layout.curve_columns] / step_years, (later_level - level) / step_years

    @cached_property
    def rate_coefficients(self) -> Floats:
        """The effect on the log rate of each row of `layout.covariates`."""
        by_name = dict(zip(self.layout.risk_priors, self.risk.tolist(), strict=True))
        return np.array([by_name.get(f"rate_{name}", 0) for name in self.layout.covariates])

    def compute_unknown_variances(self, covariates: CovariateRows) -> Floats:
        """Return the (rows, covariates) variance that each unknown value adds to the log rate."""
        return np.isnan(covariates.values) * self._rate_variances

    @cached_property
    def _rate_variances(self) -> Floats:
        return np.array([item.variance for item in self.layout.covariates.values()]) * self.rate_coefficients**2


def compute_slope_sd(p: PopulationParameters, covariates: CovariateRows, patient_count: int) -> float:
    """Return the between-patient slope SD for forecasts. `covariates` describes the cohort's visits.

    A small cohort of similar patients fits a small `slope_sd`, which would impose its mean slope on any other patient.
    The lower bound is the prior's SD, plus in quadrature the RMS difference between the fit's and the prior's slopes.
    """
    slope_differences = p.compute_slopes(covariates)[0] @ (p.curve - p.layout.prior_curve)
    min_sd = np.sqrt(PROCESS_PRIORS["slope_sd"].median ** 2 + np.mean(slope_differences**2))
    return float(np.interp(patient_count, PATIENT_COUNT_RANGE, [max(min_sd, p.slope_sd), p.slope_sd]))


def is_outside_cohort_ages(p: PopulationParameters, history: History) -> bool:
    """Whether every FEV1 value is over MAX_EXTRAPOLATION_YEARS outside `p.age_range`."""
    ages, (min_age, max_age) = history["fev1_pct"].times, p.age_range
    return bool(len(ages)) and max(min_age - ages[-1], ages[0] - max_age) > MAX_EXTRAPOLATION_YEARS


def reset_curve_to_prior(p: PopulationParameters, fitted_names: Collection[str]) -> PopulationParameters:
    """Replace the cohort's level, drift and modulator effects, and keep its variances and episode rates."""
    # The prior's step is in "level_triple_therapy_response", which fits stored by releases up to 0.3.0 lack.
    priors = p.layout.curve_priors
    is_fitted = np.array([name in fitted_names or name == "level_triple_therapy_response" for name in priors])
    # A custom covariate's prior is too wide to forecast with.
    variances = [0 if CUSTOM_PREFIX in name else prior.sd**2 for name, prior in priors.items()]
    return replace(p, curve=p.layout.prior_curve * is_fitted, curve_covariance=np.diag(is_fitted * variances))
