"""The patient page: what it states, its options, its downloads and the acknowledgement of flags."""

import csv
import re
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.dashboard import get_text
from tests.support.patients import (
    add_cf,
    add_child,
    add_event,
    add_man,
    add_patient,
    format_days_ago,
    get_api_path,
    get_page_url,
)
from tests.support.records import add_visit


@pytest.fixture(scope="module")
def clinician(open_dashboard):
    return open_dashboard("clinician")


@pytest.fixture(scope="module")
def render(api, clinician):
    return lambda api_path, suffix="": clinician.render(get_page_url(api, api_path) + suffix)


def list_texts(page, class_name):
    nodes = [node for component_type in ("Div", "P", "Dl") for node in page.find(component_type)]
    expected = set(class_name.split())
    return [get_text(node) for node in nodes if expected <= set((node["props"].get("className") or "").split())]


def get_values(page, *names):
    traces = [trace for trace in page.figures[0]["data"] if trace.get("yaxis", "y") == "y"]
    return [y for trace in traces if trace["name"] in names for y in trace["y"]]


def find_url(page, fragment):
    return next(url for url in page.urls if fragment in url)


def add_heights(api, patient_id, heights_by_age):
    for age_years, height_cm in heights_by_age:
        add_visit(api, patient_id, sex="male", age_years=age_years, height_cm=height_cm)
    return get_api_path(patient_id)


def test_state_comes_first_and_the_survival_condition_is_a_footnote(api, render):
    path = add_cf(api, "state", (90, 88, 89, 86), programme="cf")
    add_event(api, "state", "modulator", 900, detail="Kaftrio")
    page = render(path)
    [identity], [headline] = list_texts(page, "identity"), list_texts(page, "summary")
    assert re.search(r"Age 19 years.*Diagnosis Cystic fibrosis Current treatment Modulator \(Kaftrio\) since", identity)
    assert re.match(r"FEV1 was 86% predicted on .*, down from 89 on .*\. FEV1 in \w+ \d{4} is forecast at", headline)
    assert "alive" not in headline
    assert "if alive and not transplanted" in list_texts(page, "footnotes")[0]
    assert page.title == "Patient"
    assert not [url for url in page.urls if "state" in url]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (("<0.1", 0.15), "up from <0.1"),
        (("<0.1", 0.05), "after <0.1"),
        ((0.05, "<0.1"), "after 0.05"),
        ((0.15, "<0.1"), "down from 0.15"),
        (("<0.1", "<0.03"), "after <0.1"),
        (("<0.1", "<0.1"), "unchanged from <0.1"),
    ],
)
def test_a_censored_result_gives_a_direction_only_if_it_is_certain(api, render, values, expected):
    assert expected in list_texts(render(add_man(api, str(values), values)), "current-state")[0]


def test_a_faltering_child_is_not_said_to_have_gone_up(api, render):
    [state] = list_texts(render(add_heights(api, "falters", [(7, 116.4), (8, 119.8)])), "current-state")
    assert state == "Height was 119.8 cm (−1.43 SDS) at age 8, down from −1.00 SDS at age 7."


def test_a_reached_threshold_is_stated_and_not_forecast(api, render):
    path = add_man(api, "reached", (0.11, 0.15, 0.21))
    for page in (render(path), render(path, "/print")):
        assert "It has reached 0.2 ng/mL" in page.text
        assert not re.search(r"(passing|Passes) 0\.2", page.text)
        assert "Chance of passing 0.5" in page.text


def test_a_threshold_stays_reached_until_the_first_test_on_treatment(api, render):
    path = add_man(api, "just started", (1, 5, 20))
    add_event(api, "just started", "salvage_therapy", 10, detail="Leuprolide")
    assert not re.search(r"(passing|Passes) 0\.[25]", render(path).text)


def test_a_limit_above_an_earlier_result_is_not_the_nadir(api, render):
    page = render(add_man(api, "coarser assay", ("<0.1", "<0.1", 0.12, 0.21, "<0.2")))
    assert "Nadir <0.1 ng/mL" in page.text


def test_litres_are_charted_if_they_give_no_percent_predicted(api, render):
    page = render(add_patient(api, "litres", "fev1_l", (2.4, 1.9), birth_date="2000-01-01"))
    assert list_texts(page, "current-state")[0].startswith("FEV1 volume was 1.9 L")
    assert "The sex is missing" in page.text


def test_a_forecast_after_the_end_of_adt_is_not_reassuring(api, render):
    path = add_man(api, "stopped", (1, 3, 0.3, "<0.01", "<0.01"))
    add_event(api, "stopped", "salvage_therapy", 290, detail="Leuprolide", stop_date=format_days_ago(40))
    percent = re.search(r"passing 0.2 ng/mL is (\d+)%", list_texts(render(path), "expectation")[0])[1]
    assert int(percent) >= 40


def test_download_has_the_numbers_on_screen(api, clinician, render):
    page = render(add_cf(api, "download"), f"?horizon=1&as_of={format_days_ago(121)}&band=underlying&points=all")
    rows = list(csv.DictReader(clinician.http.get(find_url(page, "/export?")).text.splitlines()))
    downloaded = [
        f"{float(row['q025']):.1f} to {float(row['q975']):.1f}" for row in rows if row["measure"] == "fev1_pct"
    ]
    assert downloaded == [row[5] for row in page.get_rows("FEV1 forecast")]
    assert rows[-1]["date"] == format_days_ago(121 - 365)


def test_patient_csv_contains_only_that_patient(api, clinician, render):
    add_cf(api, "bystander")
    page = render(add_cf(api, "=1+1"))
    lines = clinician.http.get(find_url(page, "/exports/observations")).text.splitlines()
    assert [line.partition(",")[0] for line in lines] == ["patient_id", *["'=1+1"] * 4]
    forecasts = clinician.http.get(find_url(page, "fev1_pct/export"))
    assert {line.partition(",")[0] for line in forecasts.text.splitlines()} == {"patient_id", "'=1+1"}


def test_acknowledging_and_withdrawing_keep_the_charts_options(api, clinician, render):
    path, query = add_cf(api, "options"), f"?horizon=1&as_of={format_days_ago(121)}&band=underlying"
    page = render(path, query)
    for form_name, values, expected in (
        ("acknowledge_flag", {"note": "Antibiotics"}, 1),
        ("withdraw_acknowledgement", {}, 0),
    ):
        result = clinician.submit_form(clinician.render(find_url(page, "/flags/cf/acute_drop")), form_name, values)
        assert result["url"] == get_page_url(api, path) + query
        page = clinician.render(result["url"])
        assert sum("Antibiotics" in text for text in list_texts(page, "flag seen")) == expected


def test_a_flag_is_not_acknowledged_for_data_that_were_not_shown(api, clinician, render):
    path = add_cf(api, "worse")
    page = render(path, "/flags/cf/acute_drop?from=worklist&sort=risk")
    assert "/worklists/cf?sort=risk" in page.urls
    add_visit(api, "worse", date=format_days_ago(1), fev1_pct=50)
    assert "the record has changed" in clinician.submit_form(page, "acknowledge_flag", {"note": "Seen"})["message"]
    assert api.get(f"{path}/acknowledgements").json()["items"] == []


def test_only_a_change_to_the_flag_conflicts_with_its_acknowledgement(api, clinician, render):
    path = add_cf(api, "noted")
    page = render(path, "/flags/cf/acute_drop")
    api.post(f"{path}/notes", json={"text": "Rang home"}).raise_for_status()
    api.patch(path, json={"name": "Ann"}).raise_for_status()
    assert clinician.submit_form(page, "acknowledge_flag", {"note": "First"})["error"] is None
    message = clinician.submit_form(page, "acknowledge_flag", {"note": "Second"})["message"]
    assert re.fullmatch("Your note was not saved. Acknowledged by .*: First", message)
    assert len(api.get(f"{path}/acknowledgements").json()["items"]) == 1


def test_a_flag_of_two_programmes_is_shown_once_and_acknowledged_in_both(api, clinician, render):
    path = add_patient(api, "both", sex="male", age_years=8, height_cm=112, programme=["cf", "growth"])
    page = render(path)
    assert len([text for text in list_texts(page, "flag") if "Short" in text]) == 1
    clinician.submit_form(clinician.render(find_url(page, "/short")), "acknowledge_flag", {"note": "Familial"})
    assert {item["programme"] for item in api.get(f"{path}/acknowledgements").json()["items"]} == {"cf", "growth"}


def test_flags_are_in_order_of_severity_and_name_it(api, render):
    flags = list_texts(render(add_cf(api, "many", (62, 60, 61, 58, 45, 40, 38))), "flag")
    assert [text.split()[0] for text in flags] == ["Urgent", "Review", "Review"]


def test_an_overlay_that_is_not_drawn_or_misleads_says_why(api, render):
    [warning] = list_texts(render(add_cf(api, "untrained"), "?compare=duan-ar1"), "note warn")
    assert re.match("No overlay. This method must first be trained.*Admin, Fits", warning)
    page = render(add_man(api, "turned", (8, 2, 0.5, 0.3, 0.6, 1.3, 2.8)), "?compare=rbf-pso")
    assert list_texts(page, "note warn")[0].startswith("Do not rely on the overlay")


@pytest.mark.parametrize("patient_id", ["a?b#c", "50%20", "a+b c", "患者", "a\\b", "new-patient", "x/record"])
def test_patient_id_may_contain_reserved_url_characters(api, clinician, patient_id):
    patient = api.post("/patients", json={"patient_id": patient_id, "date": format_days_ago(1), "fev1_pct": 80}).json()
    page = clinician.render(f"/patients/{patient['patient_key']}")
    assert (get_text(page.find("H1")), get_values(page, "Measured")) == (patient_id, [80])


def test_a_patient_id_in_the_url_opens_nobody(api, clinician):
    add_cf(api, "1")
    assert clinician.render("/patients/1").title == "Not found"


@pytest.mark.parametrize("query", ["horizon=soon", "horizon=-1", "as_of=nan", "measure=weight", "compare=none"])
def test_invalid_query_shows_an_error_page(api, render, query):
    assert render(add_cf(api, query), f"?{query}").title == "This address cannot be shown"


def test_heights_around_two_years_each_name_their_reference(api, render):
    later, earlier = render(add_heights(api, "toddler", [(1.99, 87), (2.01, 87.2)])).get_rows("Height values")
    assert re.match(r"2.01.*[+−]0\.\d\d.*CDC", " ".join(later))
    assert re.match(r"1.99.*[+−]0\.\d\d.*WHO", " ".join(earlier))


def test_an_sds_just_under_the_flag_is_not_rounded_onto_it(api, render):
    page = render(add_heights(api, "borderline", [(8, 116.6)]))
    assert re.search(r"Short.*−2\.00\d SDS", list_texts(page, "flag")[0])
    assert re.search(r"−2\.00[1-4]", list_texts(page, "headlines")[0])


def test_two_heights_on_one_day_are_both_shown_and_a_repeat_is_one(api, render):
    page = render(add_heights(api, "twice", [(8, 125), (9, 131), (9, 132), (9, 132)]))
    assert get_values(page, "Measured") == [125, 132, 131]
    assert get_values(page, "Forecast")
    assert list_texts(page, "current-state")[0].endswith("at age 8.")


@pytest.mark.parametrize(
    ("measure", "values", "details", "missing"),
    [
        ("height_cm", (120, 123), {"sex": "male"}, "birth date"),
        ("height_cm", (120, 123), {"birth_date": format_days_ago(3000)}, "sex"),
        ("psa_ng_ml", (0.1, 0.3), {}, "surgery"),
    ],
)
def test_incomplete_record_is_plotted_and_names_missing_fields(api, render, measure, values, details, missing):
    page = render(add_patient(api, f"no {missing}", measure, values, **details))
    assert get_values(page, "Measured", "Not used in the forecast") == list(values)
    assert missing in list_texts(page, "note warn")[-1]


def test_few_values_give_a_wide_forecast_or_a_reason(api, render):
    page = render(add_cf(api, "one value", (80,)))
    assert max(get_values(page, "95% band")) - min(get_values(page, "95% band")) > 20
    assert "Trend Not assessable" in page.text
    assert get_values(render(add_man(api, "only a limit", ("<0.1",))), "Forecast")
    page = render(add_patient(api, "no value", programme="cf"))
    assert "No FEV1 to draw" in page.text
    assert "Not assessable: Acute drop" in list_texts(page, "unassessed")[0]
    assert "No visit is recorded yet" in render(add_patient(api, "nothing"), "/print").text


def test_a_retracted_result_leaves_chart_forecast_and_worklist_but_not_the_history(api, clinician, render):
    expected_forecast = get_values(render(add_cf(api, "kept", (90, 88, 89))), "Forecast")
    path = add_cf(api, "retracted", (90, 88, 89))
    add_visit(api, "retracted", date=format_days_ago(2), fev1_pct=60)

    def get_worklist_text():
        result = clinician.submit_form(clinician.render("/worklists/cf"), "filter_worklist", {"text": "retracted"})
        return " ".join(clinician.render(result["url"], result["tab_state"]).get_rows("Worklist")[0])

    assert "Acute drop" in get_worklist_text()
    value_page = clinician.render(find_url(render(path), "/values/"))
    assert not clinician.submit_form(value_page, "change_value", {"reason": "Retracted"}, button="status=withdrawn")[
        "error"
    ]
    assert get_values(render(path), "Measured") == [90, 88, 89]
    assert get_values(render(path), "Forecast") == pytest.approx(expected_forecast)
    assert re.search("60% predicted.*Withdrawn", render(path, "/record").text)
    assert "No flag" in get_worklist_text()


def test_an_excluded_value_stays_on_the_chart_and_can_be_used_again(api, clinician, render):
    page = render(add_cf(api, "excluded", (90, 88, 40)), "?horizon=1")
    for status, excluded, latest in (("excluded", [40], 88), ("current", [], 40)):
        value_page = clinician.render(find_url(page, "/values/"))
        url = clinician.submit_form(value_page, "change_value", {"reason": "Effort"}, button=f"status={status}")["url"]
        page = clinician.render(url)
        assert dict(parse_qsl(urlsplit(url).query))["horizon"] == "1"
        assert get_values(page, "Excluded") == excluded
        assert list_texts(page, "current-state")[0].startswith(f"FEV1 was {latest}%")


def test_forecast_as_of_a_visit_ignores_later_values(api, render):
    forecasts = []
    for patient_id, last in (("then-fell", 50), ("then-rose", 99)):
        page = render(add_cf(api, patient_id, (90, 88, 86, last)), f"?as_of={format_days_ago(121)}")
        assert get_values(page, "What followed") == [last]
        assert re.match("This is the forecast as of .* FEV1 was 86%", list_texts(page, "summary")[0])
        forecasts.append(get_values(page, "Forecast"))
    assert forecasts[0] == forecasts[1] != []


def test_a_timestamp_keeps_its_own_day(api, render):
    page = render(add_patient(api, "far east", date="2024-03-01T00:30:00+11:00", height_cm=130))
    assert page.get_rows("Height values")[0][0] == "1 Mar 2024"


def test_a_rule_that_does_not_apply_is_not_called_unassessable(api, render):
    page = render(add_child(api, "never treated"))
    assert "Poor response Does not apply" in " ".join(list_texts(page, "check"))
    assert "Poor response" not in " ".join(list_texts(page, "unassessed"))


def test_overall_and_recent_doubling_times_are_labelled(api, render):
    page = render(add_man(api, "quickening", (0.02, 0.02, 0.02, 0.02, 0.1, 0.2, 0.4)))
    assert re.search("Since surgery.*Recent doubling time 3.0 months", list_texts(page, "headlines")[0])
    assert re.search("recent doubling time.* 3.0 months", list_texts(page, "flag")[0])


def test_a_long_record_draws_every_value_and_lists_the_latest_first(api, clinician, render):
    fields = {"patient_id": "daily", "birth_date": "2000-01-01", "fev1_pct": 80}
    visits = [fields | {"date": format_days_ago(day)} for day in range(1, 451)]
    api.post("/visits", json={"visits": visits}).raise_for_status()
    page = render("/patients/daily")
    assert (len(get_values(page, "Measured")), len(page.get_rows("FEV1 values"))) == (450, 10)
    assert "These are the latest 10 of 450" in page.text
    assert len(clinician.render(find_url(page, "rows=all")).get_rows("FEV1 values")) == 450


def test_shared_cases_use_no_developers_words(api, clinician, shared):
    for name in ("visits.csv", "events.csv"):
        preview = api.post("/imports", files={"file": (name, (shared / "cases/patients" / name).read_bytes())}).json()
        api.post(f"/imports/{preview['id']}/commit").raise_for_status()
    patient_ids = {
        row["patient_id"] for row in csv.DictReader((shared / "cases/patients/visits.csv").read_text().split("\n"))
    }
    for patient_id in patient_ids:
        page = clinician.render(get_page_url(api, get_api_path(patient_id)))
        assert page.figures
        assert not re.search(r"shipped|\bprior\b|frozen|freeze|\bfit(ted|s)?\b|[a-z]_[a-z]", page.text), patient_id
