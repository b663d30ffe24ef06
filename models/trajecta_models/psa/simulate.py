"""Simulated men after prostatectomy.

The mechanism differs on purpose from the forecasting model's: PSA is the sum of a benign remnant and a tumour
that grows from the day of surgery, and salvage therapy is given because of the values seen.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trajecta_models.core.simulation import SimulatedPatient
from trajecta_models.history import Event, EventKind, Floats, History, Series
from trajecta_models.psa.segments import MEASURE

# Every 3 months for a year, every 6 months to year 5, then yearly.
SCHEDULE_YEARS = np.concatenate([[0.16], np.arange(0.4, 1, 0.25), np.arange(1.25, 5, 0.5), np.arange(5.5, 16)])
CAPACITY_NG_ML = 200.0
RADIOTHERAPY_YEARS, SHORT_ADT_YEARS = 6.5 / 52, 0.5


def simulate_patients(
    patient_count: int,
    seed: int,
    *,
    relapsing: float = 0.3,
    flat: float = 0.06,
    salvaged: float = 0.65,
    years: tuple[float, float] = (1.0, 10.0),
) -> list[SimulatedPatient]:
    """`relapsing` and `flat` (detectable, but benign) are fractions of all patients, and the rest are cured.

    `salvaged` is the fraction of relapses that are treated once confirmed, and `years` the range of follow-up.
    """
    # The second generator draws what no PSA value depends on.
    rng, record_rng = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    cohort = []
    for number in range(1, patient_count + 1):
        times = _simulate_visit_times(rng, rng.uniform(*years))
        kind = rng.random()
        is_flat = relapsing <= kind < relapsing + flat
        remnant = rng.lognormal(math.log(0.13), 0.5) if is_flat else rng.lognormal(math.log(0.004), 0.7)
        tumour = _simulate_tumour(rng, times) if kind < relapsing else np.zeros(len(times))
        assay = _simulate_assay(rng, times)
        series = _build_reported_series(times, remnant + tumour, *assay)
        events: tuple[Event, ...] = ()
        elevated = np.flatnonzero(series.values >= rng.uniform(0.2, 0.5))
        if kind < relapsing and len(elevated) > 1 and elevated[1] < len(times) - 1 and rng.random() < salvaged:
            events, tumour = _simulate_salvage(rng, times, tumour, int(elevated[1]))
            series = _build_reported_series(times, remnant + tumour, *assay)
        fields = _simulate_pathology(record_rng, relapses=kind < relapsing)
        history = History(f"SIM-PSA-{number:05d}", {MEASURE: series}, "male", events, patient_fields=fields)
        cohort.append(SimulatedPatient(history, {MEASURE: Series.of(times, remnant + tumour)}))
    return cohort


def _simulate_visit_times(rng: np.random.Generator, follow_up: float) -> Floats:
    times = SCHEDULE_YEARS + rng.uniform(-0.04, 0.08, len(SCHEDULE_YEARS))
    attended = (rng.random(len(times)) > 0.08) & (times <= follow_up)
    attended[0] = True
    return times[attended]


def _simulate_tumour(rng: np.random.Generator, times: Floats) -> Floats:
    """Return a Gompertz curve with a random walk, parameterized by its time and doubling time at 0.2 ng/mL."""
    recurrence = rng.lognormal(math.log(2.8), 0.85)
    doubling_years = max(rng.lognormal(math.log(0.9) + 0.4 * math.log(recurrence / 2.8), 0.65), 0.15)
    log_ratio = math.log(CAPACITY_NG_ML / 0.2)
    rate = math.log(2) / doubling_years / log_ratio
    random_walk = np.cumsum(rng.normal(0, 0.12 * np.sqrt(np.diff(times, prepend=0))))
    return CAPACITY_NG_ML * np.exp(random_walk - log_ratio * np.exp(np.minimum(-rate * (times - recurrence), 3)))


def _simulate_salvage(
    rng: np.random.Generator, times: Floats, tumour: Floats, visit: int
) -> tuple[tuple[Event, ...], Floats]:
    """Most of the tumour decays. In half of the patients a resistant fraction keeps growing.

    ADT alone cures nobody, so a cure under ADT is that of radiotherapy with a short course of it.
    """
    start = times[visit] + min(0.12, (times[visit + 1] - times[visit]) / 2)
    hormones = rng.random() < 0.3
    half_life = rng.lognormal(math.log(0.06 if hormones else 0.25), 0.35)
    resistant = rng.beta(1, 5) if rng.random() < 0.5 else 0.0
    decaying = np.interp(start, times, tumour) * 0.5 ** (np.maximum(times - start, 0) / half_life)
    treated = np.where(times > start, (1 - resistant) * decaying + resistant * tumour, tumour)
    courses: list[tuple[EventKind, float, str]] = []
    if hormones:
        courses.append(("androgen_deprivation", math.inf if resistant else SHORT_ADT_YEARS, "Leuprorelin"))
    if not (hormones and resistant):
        courses.append(("radiotherapy", RADIOTHERAPY_YEARS, "Prostate bed"))
    events = (
        Event(kind, float(start), float(start + years) if start + years <= times[-1] else None, detail)
        for kind, years, detail in courses
    )
    return tuple(events), treated


def _simulate_pathology(rng: np.random.Generator, *, relapses: bool) -> dict[str, Any]:
    """The findings share a normal severity, whose mean is higher in the men who relapse."""
    severity = rng.normal(0.85 if relapses else -0.35, 0.85)
    grade, stage, margin, nodes, psa = 0.7 * severity + 0.7 * rng.normal(size=5)
    grade_index = bisect.bisect((-0.8, 0.4, 1.1, 1.55), grade)
    fields = {
        "isup_grade": grade_index + 1,
        "gleason_score": ("3+3", "3+4", "4+3", "4+4", "4+5")[grade_index],
        "pathological_stage": ("pT2", "pT3a", "pT3b", "pT4")[bisect.bisect((0.55, 1.35, 2.7), stage)],
        "positive_margin": bool(margin > 0.8),
        "positive_nodes": bool(nodes > 1.8),
        "preoperative_psa_ng_ml": round(6.5 * math.exp(0.6 * psa), 1),
    }
    # Nodes are not removed in every operation.
    return {name: value for name, value in fields.items() if name != "positive_nodes" or rng.random() < 0.75}


def add_testosterone(cohort: Sequence[SimulatedPatient], seed: int) -> list[SimulatedPatient]:
    """Add a testosterone to each visit after ADT begins. It recovers after a stop, and rarely breaks through before."""
    rng, result = np.random.default_rng([seed, 2]), []
    for patient in cohort:
        history = patient.history
        for therapy in history.get_events("androgen_deprivation"):
            times = history[MEASURE].times[history[MEASURE].times > therapy.start]
            years_since_stop = np.maximum(times - (therapy.stop or math.inf), 0)
            recovery = 1 - np.exp(-years_since_stop / 0.6)
            castrate = np.where(rng.random(len(times)) < 0.03, 90, 15)
            values = np.round((castrate + 380 * recovery) * rng.lognormal(0, 0.25, len(times)))
            history = replace(history, series={**history.series, "testosterone_ng_dl": Series.of(times, values)})
        result.append(replace(patient, history=history))
    return result


def _simulate_assay(rng: np.random.Generator, times: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return each visit's relative error, absolute error, detection limit, and reporting steps per ng/mL."""
    laboratories = rng.choice([0.1, 0.05, 0.03, 0.01], 2, p=[0.55, 0.15, 0.15, 0.15])
    # Some men change laboratory.
    limits = laboratories[(times >= rng.exponential(15)).astype(int)]
    steps = 100.0 - 90 * ((limits == 0.1) & (rng.random() < 0.4))
    relative = np.exp(0.1 * np.clip(rng.standard_t(5, len(times)), -8, 8))
    return relative, rng.normal(0, 0.003, len(times)), limits, steps


def _build_reported_series(
    times: Floats, level: Floats, relative: Floats, absolute: Floats, limits: Floats, steps: Floats
) -> Series:
    measured = level * relative + absolute
    is_censored = measured < limits
    return Series(times, np.where(is_censored, limits, np.round(measured * steps) / steps), is_censored)
