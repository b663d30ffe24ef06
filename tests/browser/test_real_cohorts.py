"""End to end on real cohorts: upload, fit, forecast and restart."""

import csv
from urllib.parse import quote

from harness.browser import DESKTOP, click_control, navigate_to, sign_in, wait_for_render
from harness.service import issue_token, run_server, wait_until
from trajecta.auth.roles import Role
from trajecta.auth.service import add_user, generate_password
from trajecta.core.settings import Settings
from trajecta.db.database import open_database
from trajecta_models.core.forecast import QUANTILES

TASKS = {
    "fev1-transplant": ("fev1_pct", "exacerbation"),
    "height-berkeley": ("height_cm",),
    "psa-regrowth": ("psa_ng_ml",),
}


def read_patient_ids(history):
    with history.open() as file:
        return sorted({row["patient_id"] for row in csv.DictReader(file)})


def assert_fitted_intervals(api, patient_id, measure):
    forecast = api.get(f"/patients/{quote(patient_id, safe='')}/trajectories/{measure}").json()["forecast"]
    assert forecast["source"] == "fit"
    for point in forecast["points"]:
        quantiles = [point[name] for name in QUANTILES]
        assert quantiles == sorted(quantiles)
    assert point["q025"] < point["q975"]


def test_uploaded_cohorts_are_fitted_and_fits_persist_after_restart(browser, shared, tmp_path):
    settings = Settings(data_dir=tmp_path / "data", fit_paper_model=False, backtest_by_itself=False)
    database, password = open_database(settings), generate_password()
    add_user(database, "admin", Role.ADMIN, password)
    token = issue_token(database, "viewer")
    histories = {task: shared / "validation" / task / "history.csv" for task in TASKS}

    with run_server(settings) as server, server.create_client(token) as api:
        with browser.new_context(base_url=server.url, viewport=DESKTOP) as context:
            context.set_default_timeout(120_000)
            page = context.new_page()
            page.goto("/")
            sign_in(wait_for_render(page), "admin", password)
            for history in histories.values():
                navigate_to(page, "/imports").get_by_label("Files (required)").set_input_files(history)
                click_control(click_control(page, "Upload and preview"), "Commit")
        wait_until(
            lambda: sum(bool(fit["finished_at"]) for fit in api.get("/fits").json()["items"]) == 4,
            timeout_seconds=600,
            interval_seconds=1,
        )
        for task, measures in TASKS.items():
            for patient_id in read_patient_ids(histories[task]):
                for measure in measures:
                    assert_fitted_intervals(api, patient_id, measure)

    with run_server(settings) as server, server.create_client(token) as api:
        for task, measures in TASKS.items():
            assert_fitted_intervals(api, read_patient_ids(histories[task])[0], measures[0])
