"""Weights with their plausibility, and the BMI that each gives. Both are derived on reading, so follow corrections."""

import math
import statistics
from typing import NamedTuple

import numpy as np

from trajecta.programmes.definition import SeriesPoints
from trajecta.programmes.growth.conditions import FINAL_HEIGHT_AGE_YEARS, get_height_reference
from trajecta.programmes.growth.heights import build_heights, clip_to_reference_ages
from trajecta.programmes.growth.weight_measures import KG_PER_POUND, WEIGHT
from trajecta.programmes.standards import Standards
from trajecta.records.record import USED_STATUSES, Observation, Record, cache_on_record
from trajecta.records.timeline import Timeline
from trajecta_models.history import DAYS_PER_YEAR, Floats, Sex
from trajecta_models.nutrition.data import interpolate_reference
from trajecta_models.references.gestation import correct_ages, get_correction_years
from trajecta_models.references.growth import SEXES
from trajecta_models.references.weight import CDC_START_YEARS, compute_modified_sds

# CDC's limits of a plausible weight, as modified SDS.
MIN_MODIFIED_SDS, MAX_MODIFIED_SDS = -5, 8
# Allowing for growth, a weight this many times above or below those around it is an error. Pounds give 2.2.
MAX_NEIGHBOUR_RATIO = 1.6
NEIGHBOUR_COUNT, MAX_NEIGHBOUR_YEARS = 4, 3
# A preterm infant's weight for age can change by more than MAX_NEIGHBOUR_RATIO before this age.
MIN_NEIGHBOUR_AGE_YEARS = 0.25
MAX_PRETERM_KG = 6
# The longest time between a weight and the height of its BMI, until FINAL_HEIGHT_AGE_YEARS.
MAX_INFANT_GAP_YEARS, MAX_CHILD_GAP_YEARS = 31.5 / DAYS_PER_YEAR, 184.5 / DAYS_PER_YEAR


class Weight(NamedTuple):
    age_years: float
    kg: float
    doubt: str | None  # if set, the weight is not used until it is confirmed
    observation: Observation

    @property
    def is_used(self) -> bool:
        return not self.doubt and self.observation.status in USED_STATUSES


@cache_on_record
def build_weights(record: Record, timeline: Timeline) -> list[Weight]:
    """Return the visible weights that have a time, oldest first. On an arbitrary `timeline`, ages are not checked."""
    aged = ((timeline.get_years(o.time, "age_years"), o) for o in record.get_observations(WEIGHT.name))
    if not (timed := sorted((age, o.value, o.id, o) for age, o in aged if age is not None)):
        return []
    ages, kg = np.array([item[:2] for item in timed]).T
    ages = correct_ages(ages, get_correction_years(record.details.gestation_weeks))
    sex, is_outlier = record.details.sex, np.zeros(len(ages), bool)
    log_ratios = np.log(kg) - interpolate_reference(WEIGHT.name, sex, ages)[0]
    is_current, is_used = (np.array([o.status in names for *_, o in timed]) for names in (("current",), USED_STATUSES))
    doubts = {}
    if timeline is record.timeline:
        # The reference begins at term.
        is_outlier = is_current & np.where(ages < 0, kg > MAX_PRETERM_KG, ~_is_plausible(sex, ages, kg))
        for index in np.flatnonzero(is_outlier).tolist():
            problem = f"is implausibly {'high' if log_ratios[index] > 0 else 'low'} at this age"
            is_pounds = log_ratios[index] > 0 and _is_plausible(sex, ages[[index]], kg[[index]] * KG_PER_POUND)[0]
            doubts[index] = _describe_doubt(kg[index], problem, is_pounds)
        is_used &= ~is_outlier & (ages >= MIN_NEIGHBOUR_AGE_YEARS)
        for index, ratio in _find_jumps(ages, log_ratios, is_used, is_current).items():
            is_pounds = 1 < ratio < MAX_NEIGHBOUR_RATIO / KG_PER_POUND
            doubts[index] = _describe_doubt(kg[index], "is far from the weights around it", is_pounds)
    return [Weight(age, value, doubts.get(index), o) for index, (age, value, _, o) in enumerate(timed)]


def _is_plausible(sex: Sex | None, ages: Floats, kg: Floats) -> np.ndarray:
    if sex is None:
        return np.any([_is_plausible(known_sex, ages, kg) for known_sex in SEXES], axis=0)
    scores = compute_modified_sds(WEIGHT.name, sex, ages, kg)
    return (scores >= MIN_MODIFIED_SDS) & (scores <= MAX_MODIFIED_SDS)


def _find_jumps(ages: Floats, log_ratios: Floats, is_used: np.ndarray, is_current: np.ndarray) -> dict[int, float]:
    """Return, by index, the ratio of each unconfirmed weight that is far from the median of its nearest neighbours."""
    max_jump, used = math.log(MAX_NEIGHBOUR_RATIO), np.flatnonzero(is_used)
    if len(used) < 2 or np.ptp(log_ratios[used]) <= max_jump:
        return {}
    ratios, used_ages, used_ratios = {}, ages[used].tolist(), log_ratios[used].tolist()
    for position, index in enumerate(used.tolist()):
        window = range(max(position - NEIGHBOUR_COUNT, 0), min(position + NEIGHBOUR_COUNT + 1, len(used)))
        gaps = sorted((abs(used_ages[other] - used_ages[position]), other) for other in window if other != position)
        nearest = [other for gap, other in gaps[:NEIGHBOUR_COUNT] if gap <= MAX_NEIGHBOUR_YEARS]
        # Of two weights that disagree, only the later is doubted.
        if is_current[index] and (len(nearest) > 1 or (nearest and nearest[0] < position)):
            jump = used_ratios[position] - statistics.median(used_ratios[other] for other in nearest)
            if abs(jump) > max_jump:
                ratios[index] = math.exp(jump)
    return ratios


def _describe_doubt(kg: float, problem: str, is_pounds: bool) -> str:
    hint = f" If it was given as pounds, it is {kg * KG_PER_POUND:.1f} kg." if is_pounds else ""
    return f"{kg:.5g} kg {problem}.{hint} Confirm or correct it."


def estimate_heights(record: Record, standards: Standards, timeline: Timeline, ages: Floats) -> Floats:
    """Return the height for a BMI at each of `ages`, or NaN: the nearest usable one, moved along its centile."""
    heights = [(h.age_years, h.cm, h.plausibility_sds) for h in build_heights(record, standards, timeline) if h.is_used]
    if not heights:
        return np.full(len(ages), np.nan)
    height_ages, cm, sds = np.array(heights).T
    # The candidates are the first height of the nearest age on each side. If neither is usable, no farther one is.
    following = height_ages.searchsorted(ages)
    preceding = height_ages.searchsorted(height_ages[np.maximum(following - 1, 0)])
    candidates = np.array([preceding, np.where(following < len(cm), following, preceding)])
    gaps, younger_ages = np.abs(ages - height_ages[candidates]), np.minimum(ages, height_ages[candidates])
    is_carried = (gaps > 0) & (younger_ages < FINAL_HEIGHT_AGE_YEARS)
    max_gaps = np.where(younger_ages < CDC_START_YEARS, MAX_INFANT_GAP_YEARS, MAX_CHILD_GAP_YEARS)
    # Without a birth date the ages are arbitrary, so the patient may still be growing.
    is_usable = ~is_carried | (gaps <= max_gaps) if timeline is record.timeline else gaps == 0
    selected = np.where(is_usable, gaps, np.inf).argmin(axis=0), np.arange(len(ages))
    nearest = candidates[selected]
    estimates = cm[nearest]
    if is_carried[selected].any():
        reference = get_height_reference(record, standards)
        carried = reference.compute_value(record.details.sex, clip_to_reference_ages(reference, ages), sds[nearest])
        estimates = np.where(is_carried[selected], carried, estimates)
    return np.where(is_usable[selected], estimates, np.nan)


def compute_bmi(kg: Floats, height_cm: Floats) -> Floats:
    return kg / (height_cm / 100) ** 2


def read_weights(record: Record, _: Standards, timeline: Timeline) -> SeriesPoints:
    return {(weight.age_years, weight.kg, False) for weight in build_weights(record, timeline) if weight.is_used}


def read_bmis(record: Record, standards: Standards, timeline: Timeline) -> SeriesPoints:
    if not (weights := [weight[:2] for weight in build_weights(record, timeline) if weight.is_used]):
        return set()
    ages, kg = np.array(weights).T
    bmis = compute_bmi(kg, estimate_heights(record, standards, timeline, ages))
    return {(age, bmi, False) for age, bmi in zip(ages.tolist(), bmis.tolist(), strict=True) if not math.isnan(bmi)}
