"""How often each CF and growth rule flags simulated patients who are stable, and those who deteriorate.

Patients are assessed at their last visit, under the default thresholds and the shipped priors.
"""

import datetime
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from sqlalchemy import Connection

from benchmarks.report import print_table
from benchmarks.stable_patients import DETERIORATING_SCENARIOS, REFERENCE, STABLE_SCENARIOS
from trajecta.core.settings import Settings
from trajecta.db.database import open_database
from trajecta.demo.clinic import DEMO_PATIENT_COUNTS
from trajecta.demo.simulation import DatedPatient, simulate_programme
from trajecta.programmes.registry import DEFINITIONS
from trajecta.records.reconcile import reconcile_unstored
from trajecta.records.rows import group_by_patient
from trajecta.worklist.refresh import assess_with_active_fits
from trajecta_models.core.simulation import SimulatedPatient
from trajecta_models.history import DAYS_PER_YEAR, History

# The rules' constants were chosen on seeds 2 and 11.
SEED, DEMO_SEED = 3, 1
PATIENT_COUNT, DEMO_SIMULATOR_COUNT = 2000, 2000
TODAY = datetime.date(2026, 1, 1)


def get_flag_labels(connection: Connection, programme: str, patients: Iterable[DatedPatient]) -> list[list[str]]:
    """Return the labels of each patient's flagged rules."""
    rows = (row for patient in patients for row in patient.build_rows())
    change_sets = reconcile_unstored(group_by_patient(row._replace(number=number) for number, row in enumerate(rows)))
    assessed = assess_with_active_fits(
        connection, [change_set.after for change_set in change_sets], DEFINITIONS[programme], TODAY
    )
    return [[finding.rule.label for finding in patient.findings if finding.is_flagged] for patient in assessed]


def assign_dates_ending_today(programme: str, histories: Iterable[History]) -> Iterator[DatedPatient]:
    for index, history in enumerate(histories):
        birth_date = TODAY - datetime.timedelta(round((history.last_visit or 0) * DAYS_PER_YEAR))
        details = {name: getattr(history, name) for name in ("sex", "mother_height_cm", "father_height_cm")}
        patient = SimulatedPatient(replace(history, patient_id=f"SIM-{index}"), {})
        yield DatedPatient(patient, DEFINITIONS[programme], birth_date, details | {"birth_date": birth_date})


def get_true_fall(patient: SimulatedPatient) -> float:
    """Return the relative fall of the last true FEV1 from its median over the year before."""
    truth = patient.truth["fev1_pct"]
    earlier = truth.values[:-1][truth.times[:-1] >= truth.times[-1] - 1]
    return float(1 - truth.values[-1] / np.median(earlier)) if len(earlier) else 0.0


def is_stable_cf(patient: SimulatedPatient) -> bool:
    """Whether true FEV1 is over 50%, with a fall under 5% and a slope over three years above -1.5 points a year."""
    truth = patient.truth["fev1_pct"]
    recent = truth.where(truth.times >= truth.times[-1] - 3)
    slope = np.polyfit(recent.times, recent.values, 1)[0]
    return bool(get_true_fall(patient) < 0.05 and truth.values[-1] > 50 and slope > -1.5)


def is_stable_growth(patient: SimulatedPatient) -> bool:
    """Whether the child is untreated, and true height is over -2 SDS and under 0.5 SDS below its peak."""
    truth, sex = patient.truth["height_cm"], patient.history.sex
    sds = REFERENCE.compute_sds(sex, truth.times, truth.values)
    return bool(not patient.history.get_events("growth_hormone") and sds[-1] > max(-2, sds.max() - 0.5))


def simulate_groups() -> Iterator[tuple[bool, str, str, list[History]]]:
    """Yield whether the group is stable, its programme, its name and its histories."""
    for is_stable, groups in ((True, STABLE_SCENARIOS), (False, DETERIORATING_SCENARIOS)):
        for programme, name, simulate_patient in groups:
            rng = np.random.default_rng(SEED)
            yield is_stable, programme, name, [simulate_patient(rng) for _ in range(PATIENT_COUNT)]
    cf, growth = (
        [dated.patient for dated in simulate_programme(DEFINITIONS[name], DEMO_SIMULATOR_COUNT, SEED, TODAY)]
        for name in ("cf", "growth")
    )
    yield True, "cf", "Demo's simulator, stable", [patient.history for patient in cf if is_stable_cf(patient)]
    yield True, "growth", "Demo's simulator, stable", [p.history for p in growth if is_stable_growth(p)]
    yield False, "cf", "Demo's simulator, drop of 10% or more", [p.history for p in cf if get_true_fall(p) >= 0.1]


def format_row(programme: str, name: str, labels: Sequence[list[str]]) -> list[object]:
    counts = Counter(label for patient in labels for label in patient)
    by_rule = ", ".join(f"{label} {count / len(labels):.1%}" for label, count in counts.most_common())
    return [programme, name, len(labels), f"{sum(map(bool, labels)) / len(labels):.1%}", by_rule]


def main() -> None:
    tables: dict[str, list[list[object]]] = {"Stable": [], "Deteriorating": [], "Demo": []}
    with tempfile.TemporaryDirectory() as directory:
        database = open_database(Settings(data_dir=Path(directory), database_url=None))
        with database.read() as connection:
            for is_stable, programme, name, histories in simulate_groups():
                labels = get_flag_labels(connection, programme, assign_dates_ending_today(programme, histories))
                tables["Stable" if is_stable else "Deteriorating"].append(format_row(programme, name, labels))
            for programme in ("cf", "growth"):
                patients = simulate_programme(DEFINITIONS[programme], DEMO_PATIENT_COUNTS[programme], DEMO_SEED, TODAY)
                tables["Demo"].append(format_row(programme, "All", get_flag_labels(connection, programme, patients)))
        database.close()
    for title, rows in tables.items():
        print_table(["Programme", title, "Patients", "Flagged", "By rule"], sorted(rows, key=lambda row: str(row[0])))


if __name__ == "__main__":
    main()
