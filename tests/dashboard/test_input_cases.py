"""Edge cases of input that span the entry forms, the worklist and the patient page."""

import pytest

from tests.support.dashboard import get_text
from tests.support.patients import add_cf, add_man, add_patient, format_days_ago, get_page_url


@pytest.fixture(scope="module")
def clinician(open_dashboard):
    return open_dashboard("clinician")


def apply_filter(client, url, form_name, values):
    """Return the URL and the tab state that submitting a filter form leads to."""
    result = client.submit_form(client.render(url), form_name, values)
    return result["url"], result["tab_state"]


def test_invalid_visit_is_rejected_with_its_cause(api, clinician):
    path = add_patient(api, "refused", birth_date="2015-06-01")
    page = clinician.render(f"{get_page_url(api, path)}/new-visit")
    for values, expected in [
        ({"date": format_days_ago(-30), "height_cm": "130"}, "is in the future: today is"),
        ({"height_cm": "NaN"}, "Height (cm): "),
        ({"height_cm": "-130"}, "Height (cm): "),
        ({"fev1_l": "2450"}, "millilitres, it is 2.45 L"),
        ({"fev1_pct": "0.85"}, "a fraction, it is 85"),
    ]:
        assert expected in clinician.submit_form(page, "add_visit", values)["message"]
    assert api.get(path).json()["visits"] == 0


def test_sorting_by_risk_reaches_past_the_first_page(api, clinician):
    for number in range(26):
        add_man(api, f"paged-{number:02}", ("<0.03",))
    add_man(api, "paged-zz", (0.1, 0.2, 0.4))
    url, tab_state = apply_filter(clinician, "/worklists/prostate", "filter_worklist", {"search": "paged-"})

    def list_ids(query):
        return [row[0].split()[0] for row in clinician.render(f"{url}&{query}", tab_state).get_rows("Worklist")]

    assert list_ids("sort=patient_id")[0] == "paged-00"
    assert list_ids("sort=patient_id&offset=25") == ["paged-25", "paged-zz"]
    assert list_ids("sort=risk")[0] == "paged-zz"

    url, tab_state = apply_filter(clinician, "/patients", "find_patient", {"search": "paged-"})
    next_url = next(link for link in clinician.render(url, tab_state).urls if "cursor=" in link)
    rows = clinician.render(next_url, tab_state).get_rows("Patients")
    assert [row[0].split()[0] for row in rows] == ["paged-25", "paged-zz"]


def test_special_ids_are_distinct_patients(api, clinician):
    values = {"007": 71, "7": 72, "1e5": 73, "NA": 74, "12/345": 75, "Zoë 3": 76}
    for patient_id, value in values.items():
        add_cf(api, patient_id, (value,))
    worklist = clinician.render(
        *apply_filter(clinician, "/worklists/cf", "filter_worklist", {"text": "\n".join(values)})
    )
    pages = [clinician.render(url) for url in worklist.urls if "?measure=" in url]
    assert {get_text(page.find("H1")): float(page.get_rows("FEV1 values")[0][2]) for page in pages} == values
