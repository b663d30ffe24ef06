"""The annual review and the centre report, against values computed by hand."""

import csv
import datetime
import io

import pytest

from tests.backend.programmes.api_helpers import assert_success, post_event, post_visit
from tests.support.files import import_file
from trajecta.programmes.reports import Period
from trajecta.reports import member_years


def add_patient(api, patient_id, birth_date="1995-06-01", fev1=None, **details):
    body = {"patient_id": patient_id, "sex": "female", "birth_date": birth_date, **details}
    assert_success(api.post("/patients", json=body))
    for date, value in (fev1 or {}).items():
        post_visit(api, patient_id, date=date, fev1_pct=value)


def get_review(api, patient_id="P1", **params):
    review = assert_success(api.get(f"/reports/cf/annual-review/{patient_id}", params=params))
    return {row["name"]: row for row in review["rows"]}


def get_values(row):
    return row["current"]["value"], row["previous"]["value"], row["change"]


def get_figures(api, year=2024, age_band="All ages", **params):
    groups = assert_success(api.get("/reports/cf/centre", params={"year": 2025, **params}))["groups"]
    figures = next(item["figures"] for item in groups if (item["year"], item["age_band"]) == (year, age_band))
    return {name: (figure["value"], figure["denominator"]) for name, figure in figures.items()}


def test_review_compares_clinic_values_with_the_year_before(api):
    add_patient(api, "P1", fev1={"2022-12-01": 99, "2023-12-31": 80, "2024-01-01": 70, "2024-12-31": 74.5})
    post_visit(api, date="2024-01-01", fev1_pct=85, bronchodilator="post")
    post_visit(api, date="2024-05-01", fev1_pct=90, setting="home")
    post_visit(api, date="2023-12-31", height_cm=160, weight_kg=56.32)
    post_visit(api, date="2024-12-31", weight_kg=51.2)
    for date, text in {"2024-02-01": "H. influenzae, PsA", "2024-06-01": "PsA", "2024-09-01": "no growth"}.items():
        post_visit(api, date=date, culture=text)
    post_event(api, kind="modulator", date="2022-12-02", detail="Symkevi")
    post_event(api, kind="modulator", date="2024-03-01", detail="Kaftrio")
    rows = get_review(api, year=2024)
    assert get_values(rows["best_fev1_pct"]) == (74.5, 80, -5.5)
    assert get_values(rows["bmi"]) == pytest.approx((20, 22, -2))
    assert (get_values(rows["visits"]), get_values(rows["cultures"])) == ((2, 1, 1), (3, None, None))
    assert rows["organisms"]["current"]["details"] == ["Pseudomonas aeruginosa (2)", "Haemophilus influenzae (1)"]
    assert rows["pseudomonas"]["current"]["text"] == "Chronic"
    assert rows["treatments"]["current"]["details"][1] == "Symkevi from 2022-12-02 to 2024-03-01"
    assert rows["treatments"]["previous"]["details"] == ["Symkevi from 2022-12-02"]
    for name in ("iv_days", "iv_courses", "oral_courses", "organisms", "pseudomonas", "cultures"):
        assert (rows[name]["previous"]["text"], rows[name]["previous"]["value"]) == ("Not recorded", None)
    assert get_values(get_review(api, end_date="2024-12-30")["best_fev1_pct"]) == (80, None, None)


def test_iv_days_are_distinct_clipped_and_marked_as_assumed(api):
    add_patient(api, "P1", fev1={"2022-06-01": 80, "2024-06-01": 80}, iv_courses_complete=True)
    for start, stop in (("2023-12-25", "2024-01-07"), ("2024-03-01", "2024-03-14"), ("2024-03-10", "2024-03-20")):
        post_event(api, kind="iv_antibiotics", date=start, stop_date=stop)
    post_event(api, kind="iv_antibiotics", date="2024-12-22")
    post_event(api, kind="oral_antibiotics", date="2024-08-01", stop_date="2024-08-14")
    rows = get_review(api, year=2024)
    # 7 days in January, 20 in March, and 10 in December, of which only the first is recorded.
    assert rows["iv_days"]["current"]["text"] == "37, of which 9 assumed"
    assert get_values(rows["iv_days"]) == (37, 7, None)
    assert (get_values(rows["iv_courses"]), get_values(rows["oral_courses"])) == ((2, 1, 1), (1, None, None))
    assert get_values(get_review(api, year=2025)["iv_days"])[0] == 11
    # A complete record gives 0 only in a year with a contact.
    assert get_values(get_review(api, year=2022)["iv_days"]) == (0, None, None)


def test_default_review_has_the_last_12_months_and_open_flags(api):
    today = datetime.date.today()
    add_patient(api, "a/b", fev1={str(today - datetime.timedelta(days)): value for days, value in ((90, 80), (0, 55))})
    review = assert_success(api.get("/reports/cf/annual-review/a%2Fb"))
    assert (review["period"]["end"], review["rows"][0]["current"]["value"]) == (str(today), 80)
    assert "urgent" in [item["severity"] for item in review["assessment"]["programmes"][0]["findings"]]


@pytest.mark.parametrize(("end", "start"), [("2024-02-29", "2023-03-01"), ("2025-02-28", "2024-02-29")])
def test_twelve_month_period_around_a_leap_day(end, start):
    assert str(Period.from_end(datetime.date.fromisoformat(end)).start) == start


def test_invalid_requests_and_undated_records(api):
    post_visit(api, "ages", age_years=20, fev1_pct=70)
    post_visit(api, "P1", date="2024-03-01", fev1_pct=70)
    post_visit(api, "man", date="2024-03-01", psa_ng_ml=0.1)
    expected_statuses = {
        "cf/annual-review/ages": 409,
        "cf/annual-review/man": 404,
        "growth/centre": 404,
        "cf/centre?year=9999": 422,
        "cf/centre?centre=Nowhere": 422,
        "cf/annual-review/P1?end_date=0001-01-01": 422,
        "cf/annual-review/P1?year=2024&end_date=2024-01-01": 422,
    }
    assert {path: api.get(f"/reports/{path}").status_code for path in expected_statuses} == expected_statuses
    assert api.get("/reports/cf/centre").json()["undated_patients"] == 1
    assert get_figures(api, age_band="Age not known")["best_fev1_pct"] == (70, 1)


@pytest.fixture
def clinic(api):
    quarters = {f"2024-{month:02}-01": 80 + month for month in (1, 4, 7, 10)}
    add_patient(api, "regular", fev1=quarters, centre="Leeds", iv_courses_complete=True)
    post_visit(api, "regular", date="2024-10-01", height_cm=160, weight_kg=51.2, culture="PsA")
    add_patient(api, "child", "2012-12-31", {"2023-06-01": 101, "2024-12-31": 100}, centre="York")
    # CDC's median BMI of girls at 12 years is 18.1.
    post_visit(api, "child", date="2024-12-31", height_cm=150, weight_kg=40.7, culture="no growth")
    add_patient(api, "died", fev1={"2023-06-01": 35, "2024-02-01": 30}, centre="Leeds")
    post_event(api, "died", kind="iv_antibiotics", date="2024-03-01")
    post_event(api, "died", kind="death", date="2024-03-10")
    add_patient(api, "transplanted", fev1={"2023-06-01": 25, "2024-09-01": 95}, centre="Leeds")
    post_event(api, "transplanted", kind="lung_transplant", date="2024-05-01")
    add_patient(api, "absent", fev1={"2023-06-01": 60})
    add_patient(api, "returned", fev1={"2023-06-01": 70})
    post_event(api, "returned", kind="discharge", date="2023-07-01")
    post_visit(api, "returned", date="2025-06-01", fev1_pct=65)


def test_centre_figures_and_denominators(api, clinic):
    figures = get_figures(api)
    counts = [figures[name][0] for name in ("patients", "not_seen", "transplanted", "died", "departed")]
    assert counts == [5, 1, 1, 1, 0]
    assert (figures["best_fev1_pct"], figures["bmi"]) == ((90, 3), (20, 1))
    assert figures["bmi_sds"] == pytest.approx((0, 1), abs=0.03)
    assert (figures["iv_days_treated"], figures["iv_days_assumed"], figures["iv_days"]) == ((10, 1), (100, 1), (0, 1))
    assert (figures["pseudomonas"], figures["mrsa"], figures["ntm"]) == ((50, 2), (0, 2), (None, 0))
    assert (figures["visits_complete"], figures["fev1_recorded"]) == ((33.333, 3), (66.667, 3))
    assert get_figures(api, age_band="12 to 17")["best_fev1_pct"] == (100, 1)
    assert get_figures(api, 2023, "6 to 11")["best_fev1_pct"] == (101, 1)
    earlier, later = get_figures(api, 2023), get_figures(api, 2025)
    assert (earlier["best_fev1_pct"], earlier["departed"]) == ((60, 5), (1, 5))
    assert (later["patients"][0], later["died"][0], later["visits_complete"]) == (5, 0, (0, 3))


def test_centre_report_follows_each_change_and_loads_only_changed_records(api, monkeypatch):
    loaded_counts, fetch_rows = [], member_years.fetch_record_rows
    monkeypatch.setattr(
        member_years, "fetch_record_rows", lambda c, keys: loaded_counts.append(len(keys)) or fetch_rows(c, keys)
    )
    assert get_figures(api)["best_fev1_pct"] == (None, 0)
    add_patient(api, "P1", fev1={"2024-01-01": 70})
    add_patient(api, "P2", fev1={"2024-01-01": 80})
    assert get_figures(api)["best_fev1_pct"] == (75, 2)
    assert get_figures(api, 2023)["patients"] == (0, 0)
    import_file(api, "patient_id,date,fev1_pct\nP2,2024-02-01,90\n")
    assert get_figures(api)["best_fev1_pct"] == (80, 2)
    api.post("/imports/1/undo").raise_for_status()
    assert get_figures(api)["best_fev1_pct"] == (75, 2)
    api.post("/erasures", json={"patient_id": "P1", "confirm_patient_id": "P1"}).raise_for_status()
    assert get_figures(api)["best_fev1_pct"] == (80, 1)
    assert loaded_counts == [2, 1, 1]


def test_centre_filter_scope_csv_and_audit(api, create_client, clinic):
    assert get_figures(api, centre=" leeds")["best_fev1_pct"] == (60, 2)
    scoped = create_client("viewer", "york", centres=["York"])
    assert get_figures(scoped)["best_fev1_pct"] == (100, 1)
    assert scoped.get("/reports/cf/centre").json()["centres"] == ["York"]
    assert scoped.get("/reports/cf/centre?centre=Leeds").status_code == 422
    assert scoped.get("/reports/cf/annual-review/regular").status_code == 404
    text = api.get("/reports/cf/centre/export?year=2024&year_count=1&centre=Leeds").text
    row = next(row for row in csv.DictReader(io.StringIO(text)) if row["indicator"] == "best_fev1_pct")
    assert [row[name] for name in ("centre", "year", "value", "denominator")] == ["Leeds", "2024", "60.0", "2"]
    report = api.get("/reports/cf/centre?year=2024&year_count=1&centre=Leeds").json()
    assert all(int(row[name]) == report[name] for name in ("undated_patients", "simulated_patients"))
    get_review(api, "regular")
    trails = {name: api.get("/audit", params={"patient_id": name}).text for name in ("regular", "child")}
    assert "export_centre_report" in trails["regular"] and "read_annual_review" in trails["regular"]
    assert "export_centre_report" not in trails["child"] and "read_centre_report" in trails["child"]
