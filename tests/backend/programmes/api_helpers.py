"""API helpers for the tests of the clinical routes."""

import datetime
from urllib.parse import quote

from sqlalchemy import select

from trajecta.fits.jobs import run_fit
from trajecta.fits.service import request_fit
from trajecta.fits.tables import fits
from trajecta.patients.writes import write_rows
from trajecta.records.record import Write

IMPORT_WRITE = Write("import", "a file", "tests")


def get_patient_url(patient_id):
    return f"/patients/{quote(patient_id, safe='')}"


def get_date_days_ago(days):
    return str(datetime.date.today() - datetime.timedelta(days))


def assert_success(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


def post_visit(api, patient_id="P1", **visit):
    """Post a visit, and return its first observation."""
    return assert_success(api.post(f"{get_patient_url(patient_id)}/visits", json=visit))["observations"][0]


def post_event(api, patient_id="P1", **event):
    return assert_success(api.post(f"{get_patient_url(patient_id)}/events", json=event))


def amend_observation(api, observation, **change):
    return assert_success(api.patch(f"/observations/{observation['id']}", json={"reason": "checked"} | change))


def get_trajectory(api, measure, patient_id="P1", **params):
    return assert_success(api.get(f"{get_patient_url(patient_id)}/trajectories/{measure}", params=params))


def store_rows(database, rows):
    with database.write() as connection:
        write_rows(connection, [row._replace(number=number) for number, row in enumerate(rows)], IMPORT_WRITE)


def fit_programme(database, programme):
    with database.write() as connection:
        fit_id = request_fit(connection, programme, None, None)
        job = connection.scalar(select(fits.c.job).where(fits.c.id == fit_id))
    run_fit(database, job)
    return fit_id
