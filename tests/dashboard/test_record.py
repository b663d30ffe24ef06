"""The record pages and their forms, through Dash's callback endpoint."""

import re
from urllib.parse import quote

import pytest

from tests.support.dashboard import iterate_nodes
from tests.support.records import add_visit, get_observations, get_values

DATE, OTHER_DATE = "2024-03-01", "2024-01-03"
CHILD = {"sex": "female", "birth_date": "2015-06-01"}


@pytest.fixture(scope="module")
def clinician(open_dashboard):
    return open_dashboard("clinician")


@pytest.fixture
def patient_id(request):
    return re.sub(r"\W", "-", request.node.name)[-60:]


@pytest.fixture
def url(api, patient_id):
    """The page of a patient who has one visit, with two values."""
    add_visit(api, patient_id, date=DATE, fev1_pct=80, height_cm=130, **CHILD)
    return get_url(api, patient_id)


def get_url(api, patient_id):
    return f"/patients/{api.get(f'/patients/{quote(patient_id, safe="")}').json()['patient_key']}"


def find_observation(api, patient_id, measure):
    return next(item for item in get_observations(api, patient_id) if item["measure"] == measure)


def answer_question(client, page, form_name, values, label, button=None, **options):
    """Submit the form, and return the value of the button called label in the question that it asks."""
    [message] = client.post_form(page, form_name, values, button=button, **options).json()["response"].values()
    buttons = [node["props"] for node in iterate_nodes(message["children"]) if node["type"] == "Button"]
    return next(props["value"] for props in buttons if props["children"].startswith(label))


def submit_with_answers(client, page, form_name, values, *labels, **options):
    button = None
    for label in labels:
        button = answer_question(client, page, form_name, values, label, button, **options)
    return client.submit_form(page, form_name, values, button=button, **options)


def test_a_viewer_reads_the_record_and_changes_nothing(api, open_dashboard, clinician, patient_id, url):
    viewer, observation = open_dashboard("viewer"), find_observation(api, patient_id, "fev1_pct")
    value_url = f"{url}/values/{observation['id']}"
    for page_url in (f"{url}/record", f"{url}/details", f"{url}/history", value_url):
        page = viewer.render(page_url)
        assert patient_id in page.text
        assert not [node for node in iterate_nodes(page.find("Main")) if node["type"] == "Form"]
    for page_url, form_name, values in (
        (f"{url}/new-visit", "add_visit", {"fev1_pct": "71"}),
        (value_url, "change_value", {"value": "50", "reason": "r"}),
    ):
        assert "clinician role" in viewer.submit_form(clinician.render(page_url), form_name, values)["error"]
    assert get_values(api, patient_id) == [80, 130]


def test_nothing_is_shown_under_another_patients_name(api, clinician, patient_id, url):
    observation = find_observation(api, patient_id, "fev1_pct")
    event = api.post(f"/patients/{patient_id}/events", json={"kind": "modulator", "date": DATE}).json()
    add_visit(api, "bystander", date=DATE, fev1_pct=70)
    for path in (f"values/{observation['id']}", f"visits/{observation['visit_id']}", f"events/{event['id']}"):
        assert clinician.render(f"{url}/{path}").title != "Not found"
        assert clinician.render(f"{get_url(api, 'bystander')}/{path}").title == "Not found"


@pytest.mark.parametrize(
    ("path", "form_name", "values", "expected"),
    [
        (
            "new-visit",
            "add_visit",
            {"date": "2015-05-01", "height_cm": "99"},
            "Date: 1 May 2015 is before birth date 1 Jun 2015",
        ),
        ("new-visit", "add_visit", {"date": "", "height_cm": "130"}, "Date: is required"),
        ("new-visit", "add_visit", {"height_cm": "tall"}, "Height (cm): must be a number"),
        (
            "new-visit",
            "add_visit",
            {"height_cm": "1320"},
            "Height (cm): 1320 is outside 20 to 260 cm. If it was given as millimetres, it is 132 cm",
        ),
        ("new-visit", "add_visit", {}, "Enter at least one value."),
        ("new-event", "add_event", {"date": DATE}, "Kind: is required"),
        (
            "new-event?kind=modulator",
            "add_event",
            {"date": DATE, "stop_date": OTHER_DATE},
            "Stop, if it has stopped: is before the start",
        ),
        ("details", "change_details", {"isup_grade": "2.5"}, "ISUP grade: '2.5' is not one of 1, 2, 3, 4, 5"),
        (
            "details",
            "change_details",
            {"surgery_date": "2014-01-01"},
            "Surgery date: surgery date 1 Jan 2014 is before birth date 1 Jun 2015",
        ),
        ("details", "change_details", {}, "Nothing differs from what is stored."),
    ],
)
def test_errors_use_the_forms_labels(api, clinician, patient_id, url, path, form_name, values, expected):
    version = api.get(f"/patients/{patient_id}").json()["version"]
    assert clinician.submit_form(clinician.render(f"{url}/{path}"), form_name, values)["message"] == expected
    assert api.get(f"/patients/{patient_id}").json()["version"] == version


def test_a_correction_returns_to_the_chart_with_its_choices(api, clinician, patient_id, url):
    page = clinician.render(f"{url}/values/{find_observation(api, patient_id, 'height_cm')['id']}?horizon=3")
    result = clinician.submit_form(page, "change_value", {"value": "131,5", "reason": "misread"})
    assert (result["url"], get_values(api, patient_id)) == (f"{url}?measure=height_cm&horizon=3", [80, 131.5])


def test_an_invalid_correction_is_reported_on_its_field(api, clinician, patient_id, url):
    page = clinician.render(f"{url}/values/{find_observation(api, patient_id, 'height_cm')['id']}")
    result = clinician.submit_form(page, "change_value", {"value": "1.31", "reason": "r"})
    assert (result["invalid_fields"], result["message"][:12]) == (["value"], "Height (cm):")


@pytest.mark.parametrize(("label", "expected"), [("Keep both", [80, 130, 132]), ("Save as a correction", [80, 132])])
def test_a_second_value_on_one_date_asks_first(api, clinician, patient_id, url, label, expected):
    page, values = clinician.render(f"{url}/new-visit"), {"date": DATE, "height_cm": "132"}
    assert "on 1 Mar 2024: Height 130 cm" in clinician.submit_form(page, "add_visit", values)["message"]
    assert get_values(api, patient_id) == [80, 130]
    assert submit_with_answers(clinician, page, "add_visit", values, label)["url"] == f"{url}?measure=height_cm"
    assert get_values(api, patient_id) == expected


def test_an_answer_does_not_apply_to_a_value_that_was_not_shown(api, clinician, patient_id, url):
    page, values = clinician.render(f"{url}/new-visit"), {"date": DATE, "height_cm": "132"}
    button = answer_question(clinician, page, "add_visit", values, "Save as a correction")
    message = clinician.submit_form(page, "add_visit", values | {"fev1_pct": "60"}, button=button)["message"]
    assert "FEV1 80% predicted" in message
    assert get_values(api, patient_id) == [80, 130]


def test_a_whole_visit_is_redated_moved_and_withdrawn(api, clinician, patient_id, url):
    def render_visit(owner_id):
        visit_id = find_observation(api, owner_id, "height_cm")["visit_id"]
        return clinician.render(f"{get_url(api, owner_id)}/visits/{visit_id}")

    stale = render_visit(patient_id)
    assert clinician.submit_form(stale, "redate_visit", {"date": OTHER_DATE, "reason": "swapped"})["error"] is None
    assert [item["date"] for item in get_observations(api, patient_id)] == [OTHER_DATE] * 2
    assert "someone else has moved" in clinician.submit_form(stale, "withdraw_visit", {"reason": "stale"})["error"]
    assert url in clinician.render(f"{url}/visits/999999").urls

    add_visit(api, "twin", date=OTHER_DATE, fev1_pct=75, name="Right Twin", **CHILD)
    page, values = render_visit(patient_id), {"patient_id": "twin", "reason": "wrong twin"}
    for wrong_id in ("TWIN", "twin/visits", patient_id):
        assert clinician.submit_form(page, "move_visit", values | {"patient_id": wrong_id})["invalid_fields"] == [
            "patient_id"
        ]
    assert (
        "to twin (Right Twin, female, born 1 Jun 2015)?" in clinician.submit_form(page, "move_visit", values)["message"]
    )
    assert submit_with_answers(clinician, page, "move_visit", values, "Yes", "Save as a correction")["error"] is None
    assert (get_values(api, patient_id), get_values(api, "twin")) == ([], [80, 130])
    assert [row[3:] for row in clinician.render(f"{url}/history").get_rows("Changes")[:2]] == [
        ["Moved to twin", "wrong twin"]
    ] * 2
    moved_url = next(link for link in clinician.render(f"{url}/record").urls if "/values/" in link)
    assert "This value was moved to twin" in clinician.render(moved_url).text
    received = clinician.render(f"{get_url(api, 'twin')}/history").get_rows("Changes")
    assert [row[2:4] for row in received[:2]] == [
        ["75% predicted, 3 Jan 2024", "Withdrawn"],
        [f"On the record of {patient_id}", "80% predicted, 3 Jan 2024"],
    ]

    assert clinician.submit_form(render_visit("twin"), "withdraw_visit", {"reason": "never came"})["error"] is None
    assert get_values(api, "twin") == []


def test_a_withdrawn_event_and_a_changed_detail_have_a_history(api, clinician, patient_id, url):
    values = {"date": DATE, "detail": "ivacaftor"}
    assert (
        clinician.submit_form(clinician.render(f"{url}/new-event?kind=modulator"), "add_event", values)["error"] is None
    )
    [event_url] = (link for link in clinician.render(f"{url}/record").urls if "/events/" in link)
    clinician.submit_form(clinician.render(event_url), "change_event", {"reason": "never started"}, button="withdraw")
    clinician.submit_form(
        clinician.render(f"{url}/details"), "change_details", {"birth_date": "2015-01-06", "reason": "swapped"}
    )

    changed, withdrawn, added, *_ = clinician.render(f"{url}/history").get_rows("Changes")
    assert re.fullmatch(r"\d+ \w+ \d{4}, \d\d:\d\d \S+ token:tests", changed[0])
    assert changed[1:] == ["Birth date", "1 Jun 2015", "6 Jan 2015", "swapped"]
    assert withdrawn[1:] == ["Modulator", "Modulator (ivacaftor), 1 Mar 2024", "Withdrawn", "never started"]
    assert added[2:4] == ["–", "Modulator (ivacaftor), 1 Mar 2024"]
    assert "Withdrawn" in clinician.render(f"{url}/record").get_rows("Treatments and events")[0][0]
    clinician.submit_form(clinician.render(event_url), "change_event", {"reason": "it was started"})
    assert [row[1] for row in clinician.render(event_url).get_rows("History")] == ["In use", "Withdrawn", "In use"]


def test_a_discharge_can_end_one_programme(api, clinician, patient_id, url):
    api.put(f"/patients/{patient_id}/programmes/growth", json={}).raise_for_status()
    page, values = clinician.render(f"{url}/new-event?kind=discharge"), {"date": "2024-04-01", "ends": "growth"}
    assert clinician.submit_form(page, "add_event", values | {"detail": "moved"})["invalid_fields"] == ["detail"]
    assert clinician.submit_form(page, "add_event", values)["error"] is None
    programmes = api.get(f"/patients/{patient_id}").json()["programmes"]
    assert {item["programme"]: item["ended_by"] for item in programmes} == {"cf": None, "growth": "discharge"}


def test_details_refuse_only_a_real_clash(api, clinician, patient_id, url):
    path = f"/patients/{patient_id}"
    api.patch(path, json={"mother_height_cm": 65 * 2.54 + 1e-12}).raise_for_status()
    page = clinician.render(f"{url}/details")
    add_visit(api, patient_id, date="2024-06-01", fev1_pct=81)
    api.patch(path, json={"name": "Theirs", "father_height_cm": 180}).raise_for_status()
    api.put(f"{path}/programmes/cf", json={"start": "2020-01-01"}).raise_for_status()

    assert clinician.submit_form(page, "change_details", {"sex": "male"})["error"] is None
    assert clinician.submit_form(page, "change_membership", {"diagnosis": "F508del"}, instance="cf")["error"] is None
    assert (
        "someone else has changed Name to “Theirs”"
        in clinician.submit_form(page, "change_details", {"name": "Mine"})["message"]
    )
    patient = api.get(path).json()
    assert [patient[name] for name in ("name", "sex", "father_height_cm")] == ["Theirs", "male", 180]
    assert patient["mother_height_cm"] == 65 * 2.54 + 1e-12
    assert [(item["start"], item["diagnosis"]) for item in patient["programmes"]] == [("2020-01-01", "F508del")]
    submit_with_answers(clinician, page, "change_details", {"name": "Mine"}, "Replace theirs")
    assert api.get(path).json()["name"] == "Mine"


@pytest.mark.parametrize("new_id", ["taken-1", "TAKEN-1"])
def test_an_id_in_use_is_refused_with_its_patient(api, clinician, new_id):
    add_visit(api, "taken-1", date=DATE, height_cm=130, name="First Owner", **CHILD)
    result = clinician.submit_form(
        clinician.render("/new-patient"), "add_patient", {"patient_id": new_id, "name": "Second"}
    )
    assert result["message"].startswith("Patient id: The id taken-1 is taken by First Owner, born 1 Jun 2015.")
    assert len(api.get("/patients", params={"search": "taken-1"}).json()["items"]) == 1


def test_an_admin_merges_and_erases_after_seeing_who(api, open_dashboard, clinician, patient_id, url):
    admin = open_dashboard("admin")
    add_visit(api, "duplicate", date=OTHER_DATE, fev1_pct=75, name="Same Child")
    page, duplicate_page = (admin.render(f"{item}/details") for item in (url, get_url(api, "duplicate")))
    assert "Erase" not in clinician.render(f"{url}/details").text
    values = {"duplicate_id": "duplicate", "reason": "same child"}
    assert (
        "Merge duplicate (Same Child), who has 1 visit" in admin.submit_form(page, "merge_duplicate", values)["message"]
    )
    assert submit_with_answers(admin, page, "merge_duplicate", values, "Yes")["error"] is None
    assert get_values(api, patient_id) == [75, 80, 130]

    confirmation = {"confirm_patient_id": "duplicate"}
    assert "has merged this record" in admin.submit_form(duplicate_page, "erase_open_patient", confirmation)["error"]
    assert admin.submit_form(page, "erase_open_patient", confirmation)["invalid_fields"] == ["confirm_patient_id"]
    submit_with_answers(admin, page, "erase_open_patient", {"confirm_patient_id": patient_id}, "Yes")
    assert api.get(f"/patients/{patient_id}").status_code == 404


def test_a_form_does_not_write_to_a_new_patient_who_has_an_erased_id(api, clinician, patient_id, url):
    page = clinician.render(f"{url}/new-visit")
    api.post("/erasures", json={"patient_id": patient_id, "confirm_patient_id": patient_id}).raise_for_status()
    api.post("/erasures/releases", json={"patient_id": patient_id}).raise_for_status()
    api.post("/patients", json={"patient_id": patient_id}).raise_for_status()
    assert clinician.submit_form(page, "add_visit", {"height_cm": "131"})["error"] == "There is no such patient."
    assert get_values(api, patient_id) == []
