"""Exports are safe to open in a spreadsheet, and round-trip through an import."""

import datetime
import random

import pytest

from harness.service import run_trajecta
from tests.support.files import import_file, read_export
from trajecta.catalogue import EVENTS
from trajecta.core.settings import Settings
from trajecta.db.database import open_database
from trajecta.demo.clinic import seed_demo_database
from trajecta.exports.service import export_csv
from trajecta.imports import pipeline, service
from trajecta.patients.read_tracking import track_reads
from trajecta.patients.repository import iter_records
from trajecta.patients.writes import write_rows
from trajecta.records.amend import parse_enrolments
from trajecta.records.record import Write
from trajecta.records.rows import NO_TIME, Enrolment, ReportedEvent, ReportedTime, Row, Value
from trajecta.tabular.options import Options

TEXTS = [
    "007",
    "7",
    "1e5",
    "12/345",
    "Zoë 3",
    "=1+1",
    "'=1",
    "-5",
    "-a",
    "@b",
    "+c",
    'a,"b"',
    "a;b",
    "Total",
    "<b>x</b>",
    "NA",
    "unknown",
]


def generate_rows(rng):
    def draw_date(year):
        return datetime.date(year, 1, 1) + datetime.timedelta(rng.randrange(2000))

    def draw_time():
        years = round(rng.uniform(3, 40), rng.randrange(17))
        return rng.choice(
            [ReportedTime(draw_date(2015)), ReportedTime(None, years), ReportedTime(None, None, years / 10 - 1)]
        )

    for patient_id in [*TEXTS, "NULL", "a: b c d e"]:
        details = {
            "name": rng.choice(TEXTS),
            "sex": rng.choice(["female", "male"]),
            "birth_date": draw_date(1950),
            "surgery_date": draw_date(2005),
            "mother_height_cm": rng.uniform(140, 190),
            "isup_grade": rng.randint(1, 5),
            "iv_courses_complete": rng.random() < 0.5,
        }
        enrolments = rng.choice(
            [(), parse_enrolments(["none"]), (Enrolment("cf", start=draw_date(2010)), Enrolment("growth"))]
        )
        yield Row(patient_id, details=dict(rng.sample(list(details.items()), rng.randrange(8))), enrolments=enrolments)
        for _ in range(rng.randrange(4)):
            values = [
                Value("fev1_pct", round(rng.uniform(20, 120), 3), bronchodilator=rng.choice([None, "pre", "post"])),
                Value("exacerbation", rng.randrange(2)),
                Value("height_cm", rng.uniform(60, 80), time_of_day=rng.choice([None, "09:05", "23:59"])),
                Value("psa_ng_ml", 10 ** rng.uniform(-6, 4), rng.choice(["", "<", ">"])),
            ]
            kind = rng.choice(list(EVENTS))
            # An end of follow-up that precedes a value is refused.
            start = ReportedTime(datetime.date(2025, 1, 1)) if EVENTS[kind].ends_follow_up else draw_time()
            event = ReportedEvent(kind, start, NO_TIME, rng.choice(["", *TEXTS]))
            course = ReportedEvent("iv_antibiotics", ReportedTime(draw_date(2012)), ReportedTime(draw_date(2019)))
            yield Row(patient_id, draw_time(), tuple(rng.sample(values, 2)), events=(rng.choice([event, course]),))


def load_contents(database):
    with database.read() as connection:
        return {
            record.patient_id: (
                record.details,
                {stored.enrolment for stored in record.enrolments.values()},
                {
                    (
                        observation.time,
                        observation.measure,
                        observation.value,
                        observation.comparator,
                        observation.bronchodilator,
                        observation.time_of_day,
                    )
                    for observation in record.observations
                },
                {event.reported for event in record.events},
            )
            for record in iter_records(connection)
        }


def import_files(database, paths):
    plan = pipeline.plan_import(database, paths, Options(), None, "tests")
    service.commit_files(database, paths, Options(), plan, False, lambda _: None)
    return plan.reporter.build_report()


@pytest.mark.parametrize("seed", range(6))
def test_export_then_import_changes_nothing(database, tmp_path, seed):
    rows = [row._replace(number=number) for number, row in enumerate(generate_rows(random.Random(seed)))]
    with database.write() as connection:
        write_rows(connection, rows, Write("api", "tests", "tests"))
    expected_contents = load_contents(database)
    paths = [tmp_path / f"{kind}.csv" for kind in ("observations", "events", "patients")]
    for path in paths:
        path.write_text("".join(export_csv(database, path.stem)), "utf-8")

    empty_database = open_database(Settings(data_dir=tmp_path / "empty", database_url=None))
    import_files(empty_database, paths[:1])
    assert "".join(export_csv(empty_database, "observations")) == paths[0].read_text("utf-8")
    import_files(empty_database, paths)
    assert load_contents(empty_database) == expected_contents
    empty_database.close()

    counts = import_files(database, paths).rows
    assert (counts.new, counts.changed, counts.refused) == (0, 0, 0)
    assert load_contents(database) == expected_contents


def test_formulas_are_escaped_and_comparator_is_exported(api):
    import_file(api, "patient_id,name,years_since_surgery,psa_ng_ml\n=1+1,@SUM(A1),-0.5,<0.1\n")
    [row] = read_export(api)
    assert [row[name] for name in ("patient_id", "years_since_surgery", "comparator", "value")] == [
        "'=1+1",
        "-0.5",
        "<",
        "0.1",
    ]
    assert read_export(api, "patients")[0]["name"] == "'@SUM(A1)"


def test_excluded_value_is_omitted_but_patient_is_exported(api):
    import_file(api, "patient_id,age_years,fev1_pct\nP1,10,80\n")
    api.patch("/observations/1", json={"status": "excluded", "reason": "poor effort"}).raise_for_status()
    assert [(row["patient_id"], row["value"]) for row in read_export(api)] == [("P1", "")]


def test_exported_forecasts_equal_trajectory_forecasts(api):
    import_file(api, "patient_id,sex,age_years,height_cm,fev1_pct\nG1,M,8,125,\nG1,M,9,131,\nC1,F,20,,80\n")
    rows = read_export(api, "forecasts", programme="growth")
    points = api.get("/patients/G1/trajectories/height_cm").json()["forecast"]["points"]
    assert {(row["patient_id"], row["measure"], row["source"]) for row in rows} == {("G1", "height_cm", "prior")}
    assert [(float(row["age_years"]), float(row["q50"])) for row in rows] == [
        (point["time"], point["q50"]) for point in points
    ]


def test_forecast_rows_have_the_escaped_id_and_the_date_of_each_time(api):
    import_file(api, 'patient_id,surgery_date,date,psa_ng_ml\n"=a,b",2020-01-01,2021-01-01,0.1\n')
    rows = read_export(api, "forecasts")
    assert {(row["patient_id"], row["age_years"], row["no_forecast_reason"]) for row in rows} == {("'=a,b", "", "")}
    for row in rows:
        days = (datetime.date.fromisoformat(row["date"]) - datetime.date(2020, 1, 1)).days
        assert days == pytest.approx(float(row["years_since_surgery"]) * 365.25, abs=0.501)


def test_export_in_subprocesses_equals_export_in_process(database, monkeypatch):
    seed_demo_database(database, {"cf": 3, "growth": 3, "prostate": 3}, seed=1)
    monkeypatch.setattr("trajecta.patients.repository.RECORD_BATCH_SIZE", 1)
    monkeypatch.setattr("trajecta.core.processes.get_process_count", lambda: 2)
    with track_reads() as read_keys:
        in_subprocesses = "".join(export_csv(database, "forecasts"))
    monkeypatch.setattr("trajecta.exports.service.MIN_PARALLEL_BATCHES", {})
    assert in_subprocesses == "".join(export_csv(database, "forecasts"))
    assert len(read_keys) == 9


def test_na_is_literal_only_in_an_unaltered_export(api):
    api.post("/patients", json={"patient_id": "P1", "name": "NA"}).raise_for_status()
    text = api.get("/exports/patients").text
    import_file(api, text.replace("P1", "P2"))
    import_file(api, text.replace("P1", "P3").replace(",,", ",NA,"), "rewritten by R.csv")
    assert [row["name"] for row in read_export(api, "patients")] == ["NA", "NA", ""]


def test_export_is_audited_against_the_patients_in_it(api, create_client, settings):
    header = "patient_id,sex,age_years,height_cm,fev1_pct,puberty_date\n"
    import_file(api, header + "G1,M,12,150,,2024-01-01\nG2,M,9,131,,\nC1,F,20,,80,2020-01-01\n")
    expected = {"observations": {"G1", "G2"}, "events": {"G1"}, "patients": {"G1", "G2"}, "forecasts": {"G1", "G2"}}
    for kind in expected:
        create_client("admin", kind).get(f"/exports/{kind}", params={"programme": "growth"}).raise_for_status()
    run_trajecta(settings, "export", "--programme", "growth")
    entries = [entry for entry in api.get("/audit").json()["items"] if entry["action"] == "exported"]
    audited = {entry["actor"].removeprefix("token:").partition(":")[0]: set(entry["patient_ids"]) for entry in entries}
    assert audited == expected | {"command": {"G1", "G2"}}
