"""Cultures, oral courses, home readings and maturity on the forms and the patient page."""

from tests.support.patients import add_cf, add_child, add_event, format_days_ago, get_page_url
from tests.support.records import add_visit, get_values


def get_traces(page):
    return {trace["name"]: trace for trace in page.figures[0]["data"]}


def test_a_typed_culture_is_flagged_charted_as_text_and_corrected(api, open_dashboard):
    url, client = get_page_url(api, add_cf(api, "typed", (80, 80, 80))), open_dashboard("clinician")
    add_event(api, "typed", "oral_antibiotics", 100, stop_date=format_days_ago(86))
    form = client.render(f"{url}/new-visit")
    assert client.submit_form(form, "add_visit", {"culture": "pending"})["invalid_fields"] == ["culture"]
    page = client.render(client.submit_form(form, "add_visit", {"culture": "PsA, <b>Pandoraea</b>"})["url"])
    assert "was reported as: PsA, <b>Pandoraea</b>." in page.text and "Urgent: New organism" in page.text
    figure_page = client.render(url)
    assert "<b>" not in get_traces(figure_page)["Culture: key organism"]["hovertext"][0]
    assert "Oral antibiotics" in [shape.get("name") for shape in figure_page.figures[0]["layout"]["shapes"]]
    value_page = client.render(next(link for link in page.urls if "/values/" in link))
    assert (
        client.submit_form(value_page, "change_value", {"value": "no growth", "reason": "wrong report"})["error"]
        is None
    )
    assert "Urgent: New organism" not in client.render(url).text
    assert "Culture: no growth" in client.render(f"{url}/record").text


def test_home_readings_are_drawn_apart_and_their_fall_is_in_the_headline(api, open_dashboard):
    url = get_page_url(api, add_cf(api, "home", (80, 81, 80)))
    for days, value in enumerate([55, 56, 54, 77, 76, 78, 75, 77], 1):
        add_visit(api, "home", date=format_days_ago(days), fev1_pct=value, setting="home")
    page = open_dashboard("viewer").render(url)
    traces = get_traces(page)
    assert (traces["Measured"]["y"], len(traces["At home"]["y"])) == ([80, 81, 80], 8)
    assert "FEV1 was 80% predicted" in page.text and "Home readings have since fallen to 29% below" in page.text
    assert len(page.get_rows("FEV1 values at home")) == 8 and "Drop" not in traces


def test_worded_maturity_gestation_and_a_dose_are_saved(api, open_dashboard):
    path, client = add_child(api, "child"), open_dashboard("clinician")
    url = get_page_url(api, path)
    values = {"bone_age_years": "7y 6m", "tanner_stage": "G1", "igf1_sds": "-1,5"}
    assert client.submit_form(client.render(f"{url}/new-visit"), "add_visit", values)["error"] is None
    assert [get_values(api, "child", name) for name in values] == [[7.5], [1], [-1.5]]
    details = {"gestation_weeks": "27+3", "reason": "from the notes"}
    assert client.submit_form(client.render(f"{url}/details"), "change_details", details)["error"] is None
    assert api.get(path).json()["gestation_weeks"] == 27.43
    add_event(api, "child", "growth_hormone", 200, dose_mg_kg_week=0.25)
    record = client.render(f"{url}/record")
    event_page = client.render(next(link for link in record.urls if "/events/" in link))
    assert client.submit_form(event_page, "change_event", {"dose_mg_kg_week": "0,3", "reason": "typo"})["error"] is None
    assert "Growth hormone (0.3 mg/kg/week)" in client.render(url).text
