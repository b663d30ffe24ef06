"""For any record that passes validation, every clinical route succeeds and no rule raises."""

import datetime
import random

from tests.backend.programmes.api_helpers import IMPORT_WRITE, assert_success
from trajecta.catalogue import EVENT_KINDS, MEASURES
from trajecta.events.schemas import NewEvent
from trajecta.patients.schemas import RowBody
from trajecta.patients.writes import write_rows
from trajecta.records.rows import Row

VALUES = {
    "fev1_pct": [3, 40, 50, 90, 250],
    "fev1_l": [0.1, 2, 9],
    "exacerbation": ["yes", "no"],
    "height_cm": [20, 46, 90, 130, 131, 175, 260],
    "psa_ng_ml": [0, "<0.01", "<0.1", "<5", 0.2, 0.6, ">100", 50_000],
}
TREATMENTS = [kind for kind in EVENT_KINDS if kind not in ("death", "transfer", "discharge")]


def generate_edge_case_rows(rng, patient_id):
    birth_date, first_age = datetime.date(1950, 1, 1), rng.choice([0, 1.9, 5.5, 17.5, 60])
    time_fields = rng.choice([["date"], ["age_years"], ["years_since_surgery"], ["date", "age_years"]])

    def draw_time():
        age = first_age + rng.choice([0, 0, 0.01, 0.25, 0.5, 1, 1.25, 4])
        times = {
            "date": str(birth_date + datetime.timedelta(age * 365.25)),
            "age_years": age,
            "years_since_surgery": age - first_age,
        }
        return {
            field: times[field] for field in rng.choice([time_fields, time_fields, time_fields[:1], time_fields[-1:]])
        }

    def draw_fields(options):
        return {name: rng.choice(choices) for name, choices in options.items() if rng.random() < 0.6}

    surgery = str(birth_date + datetime.timedelta(first_age * 365.25))
    details = draw_fields(
        {
            "sex": ["male", "female"],
            "birth_date": [str(birth_date)],
            "surgery_date": [surgery],
            "iv_courses_complete": [True],
        }
    )
    yield RowBody(programme=["cf", "growth", "prostate"], **details).to_row(patient_id)
    for _ in range(rng.randrange(9)):
        yield RowBody(**draw_time(), **draw_fields(VALUES)).to_row(patient_id)
    for _ in range(rng.randrange(4)):
        stop = {f"stop_{field}": time for field, time in draw_time().items()} if rng.random() < 0.5 else {}
        yield Row(patient_id, events=(NewEvent(kind=rng.choice(TREATMENTS), **draw_time(), **stop).reported,))


def test_edge_case_records_cause_no_errors(api, database, patients=20):
    rng = random.Random(5)
    rows = [row for number in range(patients) for row in generate_edge_case_rows(rng, f"P{number}")]
    with database.write() as connection:
        write_rows(connection, [row._replace(number=n) for n, row in enumerate(rows)], IMPORT_WRITE, skip_refused=True)
    worklist_rows = assert_success(api.get("/worklist?limit=1000"))["items"]
    assert (len(worklist_rows), [row for row in worklist_rows if row["failed"]]) == (3 * patients, [])
    for number in range(patients):
        for measure in MEASURES:
            params = rng.choice([{}, {}, {"as_of": 0.5}, {"as_of": 18}, {"at": [120, -60, 0]}, {"horizon_years": 30}])
            if measure in ("height_cm", "psa_ng_ml") and rng.random() < 0.2:
                params["model"] = "rbf-pso"
            body = assert_success(
                api.get(f"/patients/P{number}/trajectories/{measure}", params=params | {"context": True})
            )
            assert body["summary"] and "nan" not in body["summary"].split()
