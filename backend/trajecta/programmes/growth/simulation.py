"""The simulated growth clinic, with its patient fields and its lying lengths as reported values."""

import random
from collections.abc import Iterator

from trajecta.programmes.definition import Simulator
from trajecta.programmes.growth import measures
from trajecta.programmes.growth.heights import LYING_EXCESS_CM, STANDING_AGE_YEARS
from trajecta.records.rows import Value
from trajecta_models.history import History
from trajecta_models.nutrition.simulate import simulate_growth_patients

_FIELD_NAMES = ("mother_height_cm", "father_height_cm", "gestation_weeks")
_LENGTH_NOISE_SD_CM = 0.4


def _get_fields(history: History, *_: object) -> dict[str, float | None]:
    return {name: getattr(history, name, None) or history.patient_fields.get(name) for name in _FIELD_NAMES}


def _iter_lying_lengths(history: History) -> Iterator[tuple[float, Value]]:
    """Yield a length beside each height in the first year of standing measurements."""
    heights, rng = history["height_cm"], random.Random(history.patient_id)
    for age, height in zip(heights.times.tolist(), heights.values.tolist(), strict=True):
        if int(age) == STANDING_AGE_YEARS:
            length = round(height + rng.gauss(LYING_EXCESS_CM, _LENGTH_NOISE_SD_CM), 1)
            yield age, Value("height_cm", length, position="lying")


SIMULATOR = Simulator(
    simulate_growth_patients,
    mean_days_since_visit=90,
    field_names=_FIELD_NAMES,
    draw_fields=_get_fields,
    other_measures=(measures.BONE_AGE.name, measures.TANNER_STAGE.name, measures.IGF1.name),
    iter_covariate_values=_iter_lying_lengths,
)
