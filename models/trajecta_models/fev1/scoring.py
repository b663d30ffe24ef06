"""How forecasts of FEV1 and exacerbations are scored.

Follow-up can be censored before a risk's horizon. Complete-case analysis would drop the sickest patients, who have an
episode and then leave. Counting every observed episode would overestimate the risk, since short follow-up can show an
episode but not its absence.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from trajecta_models.core.forecast import Forecast
from trajecta_models.core.origins import ForecastOrigin, RiskOutcome
from trajecta_models.core.scoring import RiskDefinition, Scoring
from trajecta_models.fev1.episode_rows import REVIEW_GAP_YEARS
from trajecta_models.fev1.episodes import list_episodes
from trajecta_models.history import Floats

SCHEDULED_VISIT = "scheduled_visit_probability"
GOLDEN_RATIO = (1 + 5**0.5) / 2


def get_episode_outcomes(origins: Sequence[ForecastOrigin], years: float) -> list[RiskOutcome | None]:
    """Include each episode with the probability of remaining uncensored from its onset to the horizon `years`.

    The proportion with an event is then the Kaplan-Meier estimate, and no score needs weights.
    """
    histories = {origin.patient_index: origin.subject.history for origin in origins}
    starts = {index: np.array([span.start for span in list_episodes(history)]) for index, history in histories.items()}
    rows = [row for row, origin in enumerate(origins) if _can_date_episodes(origin)]
    durations = [_compute_follow_up(origins[row], starts[origins[row].patient_index]) for row in rows]
    onset, follow_up = np.reshape(durations, (-1, 2)).T
    has_event, is_censored = onset <= years, (follow_up < years) & np.isinf(onset)
    ends = np.minimum(np.where(is_censored, follow_up, onset), years)
    # A low-discrepancy sequence instead of random numbers, so that the report is deterministic.
    uniforms = np.cumsum(has_event) * GOLDEN_RATIO % 1
    is_included = np.where(has_event, uniforms < _compute_uncensored_probability(ends, is_censored), ~is_censored)

    outcomes: list[RiskOutcome | None] = [None] * len(origins)
    for index in np.flatnonzero(is_included).tolist():
        origin = origins[rows[index]]
        is_recent = (starts[origin.patient_index] > origin.time - years) & (starts[origin.patient_index] <= origin.time)
        outcomes[rows[index]] = RiskOutcome(origin.time + years, bool(has_event[index]), bool(is_recent.any()))
    return outcomes


def _can_date_episodes(origin: ForecastOrigin) -> bool:
    """False if the latest two statuses are over REVIEW_GAP_YEARS apart."""
    prior_values = origin.prior_history["exacerbation"].times
    return len(prior_values) >= 2 and origin.time - prior_values[-2] <= REVIEW_GAP_YEARS


def _compute_follow_up(origin: ForecastOrigin, starts: Floats) -> tuple[float, float]:
    """Return the years until the next episode (infinite if none is observed), and until the last status."""
    last_status_time = origin.get_later_values("exacerbation").times.max(initial=origin.time)
    end = origin.censoring.time if origin.censoring else last_status_time
    observed = starts[(starts > origin.time) & (starts <= end)]
    return observed.min(initial=np.inf) - origin.time, last_status_time - origin.time


def _compute_uncensored_probability(ends: Floats, is_censored: NDArray[np.bool_]) -> Floats:
    """Return the probability of remaining uncensored from each of `ends` until the latest."""
    order = np.lexsort((is_censored, ends))
    survival = 1 - is_censored[order] / np.arange(len(ends), 0, -1)
    return np.cumprod(survival[::-1], dtype=float)[::-1][np.argsort(order)]


def _get_visit_outcome(origin: ForecastOrigin, years: float) -> RiskOutcome | None:
    prior_values, visit = origin.prior_history["exacerbation"], origin.find_horizon_visit("exacerbation", years)
    if not (len(prior_values) and len(visit)):
        return None
    return RiskOutcome(float(visit.times[0]), bool(visit.values[0]), bool(prior_values.values[-1]))


def get_scheduled_probabilities(forecast: Forecast) -> Floats:
    """Return the exacerbation probability at the visit nearest each time. Duan's models have one for all visits."""
    return forecast.chances_by_time.get(SCHEDULED_VISIT, forecast.chances_by_time["exacerbation_probability"])


def _get_visit_probability(forecasts: Mapping[str, Forecast], index: int, _: float) -> float:
    forecast = forecasts.get("exacerbation")
    return float(get_scheduled_probabilities(forecast)[index]) if forecast and forecast.chances_by_time else math.nan


def _get_episode_probability(forecasts: Mapping[str, Forecast], _: int, years: float) -> float:
    probabilities = forecasts["exacerbation"].chances if "exacerbation" in forecasts else {}
    return probabilities.get(f"episode_{round(12 * years)}m", math.nan)


SCORING = Scoring(
    value_range=(3.0, 250.0),
    censoring_events={"lung_transplant": "transplanted", "modulator": "treated"},
    risks={
        "new_episode": RiskDefinition("A new exacerbation starts", get_episode_outcomes, _get_episode_probability),
        "exacerbation_probability": RiskDefinition(
            "The visit finds an exacerbation",
            lambda origins, years: [_get_visit_outcome(origin, years) for origin in origins],
            _get_visit_probability,
        ),
    },
)
