"""The prostate page: pathology, treatments, testosterone, the next test and the what-if. All men are simulated."""

import pytest

from tests.support.patients import add_event, add_man, format_days_ago, get_page_url
from tests.support.records import add_visit


@pytest.fixture(scope="module")
def clinician(open_dashboard):
    return open_dashboard("clinician")


def get_trace(page, name):
    return next(trace for trace in page.figures[0]["data"] if trace["name"] == name)


def test_pathology_from_the_form_gives_capra_s(api, clinician):
    url = get_page_url(api, add_man(api, "pathology", isup_grade=3))
    fields = {"gleason_score": "4+3", "pathological_stage": "pT3a", "positive_margin": "yes", "positive_nodes": "no"}
    fields |= {"preoperative_psa_ng_ml": "8,2", "reason": "report"}
    assert clinician.submit_form(clinician.render(f"{url}/details"), "change_details", fields)["error"] is None
    text = clinician.render(url).text
    assert "CAPRA-S 6 of 12 High risk. Gleason 4+3, pT3a, positive margin, negative nodes, PSA 8.2" in text
    assert all(phrase in text for phrase in ("Next test", "Guideline: ", "When it passes 0.2 in ", "nobody is treated"))


def test_the_what_if_is_drawn_beside_the_forecast_until_it_no_longer_applies(api, clinician):
    url = get_page_url(api, add_man(api, "what if", (0.1, 0.2, 0.35, 0.6))) + "?what_if=start_treatment-radiotherapy"
    page = clinician.render(url)
    assert get_trace(page, "If radiotherapy starts now")["y"][-1] < get_trace(page, "Forecast")["y"][-1]
    assert "is not a trial" in page.text
    add_event(api, "what if", "radiotherapy", 1)
    assert "does not apply to this patient now" in clinician.render(url).text


def test_testosterone_and_open_adt_are_shown(api, clinician):
    url = get_page_url(api, add_man(api, "on ADT", (1, 3, 0.3, "<0.01", "<0.01")))
    add_event(api, "on ADT", "androgen_deprivation", 290, detail="Leuprolide")
    add_visit(api, "on ADT", date=format_days_ago(1), testosterone_ng_dl="<10")
    page = clinician.render(url)
    assert "Testosterone <10 ng/dL Castrate" in page.text
    assert "ADT, with no stop recorded" in page.text
    shapes = clinician.render(f"{url}?measure=testosterone_ng_dl").figures[0]["layout"]["shapes"]
    assert any(shape.get("y0") == 50 for shape in shapes)
