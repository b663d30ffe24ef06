"""An element that changes a value's meaning is applied or rejected, and stored values are searchable."""

import json
import tracemalloc

import pytest

from harness.fhir import (
    FEV1_L,
    FEV1_PCT,
    HOSPITAL,
    PSA,
    SERVER,
    build_bundle,
    build_entry,
    build_loinc_concept,
    build_observation,
    build_patient,
    get_diagnostics,
    post_bundle,
    send_resources,
)
from tests.backend.fhir.test_search import get_next_link, read_resource, search_resources
from tests.support.records import add_visit, get_observations, get_values

PRE, POST = "20157-4", "20155-8"


def build_psa(value=0.2, interpretation=None, **quantity):
    concepts = interpretation and [{"coding": [{"code": interpretation}]}]
    resource = build_observation(value, "ng/mL", PSA, result_id=None, interpretation=concepts)
    resource.get("valueQuantity", {}).update(quantity)
    return resource


def get_fields(api, *names):
    return [tuple(item[name] for name in names) for item in get_observations(api)]


def search_values(api, **query):
    return [item["valueQuantity"]["value"] for item in search_resources(api, "Observation", **query)]


def test_codes_units_and_off_scale_interpretations(api):
    cases = [
        (build_observation(131, code="8308-9"), ("", 131)),
        (build_observation(132, code="3137-7"), ("", 132)),
        (build_observation(50, "[in_us]"), ("", 127)),
        (build_observation(4.5, "[ft_i]"), ("", 137.16)),
        (build_psa(30, code="pg/mL"), ("", 0.03)),
        (build_psa(40, code="ng/L", comparator="<="), ("<", 0.04)),
        (build_psa(0.2, "<"), ("<", 0.2)),
        (build_psa(100, ">"), (">", 100)),
        (build_psa(0.1, "ND", comparator="<"), ("<", 0.1)),
        (build_psa(5, "H"), ("", 5)),
        (build_psa(6) | {"focus": [{"reference": "Condition/cancer"}, {"reference": "Patient/ehr-P1"}]}, ("", 6)),
    ]
    send_resources(api, build_patient(), *(resource | {"identifier": []} for resource, _ in cases))
    assert get_fields(api, "comparator", "value") == [expected for _, expected in cases]


def test_shared_examples(api, shared):
    for path in sorted((shared / "cases" / "files").glob("*.json")):
        assert post_bundle(api, json.loads(path.read_text())).status_code == 200
    assert get_values(api, "G1401") == [139.7, 144.78]
    assert [(item["comparator"], item["value"]) for item in get_observations(api, "U1501")] == [("<", 0.2)]


def test_elements_that_cannot_be_applied_are_refused_by_name(api):
    modifier = {"modifierExtension": [{"url": "urn:example:negated"}]}
    component = {"code": build_loinc_concept(PSA), "valueQuantity": {"value": 0.2, "code": "ng/mL"}}
    cases = [
        (build_psa(0.2, "<", comparator=">"), "both below and above"),
        (build_psa(0.2, "ND"), "not detected"),
        (build_psa(0.2, "QCF"), "quality control"),
        (build_psa(None, "<"), "Send the limit"),
        (build_psa(None) | {"valueRange": {"high": {"value": 0.1}}}, "valueRange"),
        (build_psa() | {"valueString": "<0.2"}, "valueString"),
        (build_psa() | {"dataAbsentReason": {"text": "error"}}, "dataAbsentReason"),
        (build_psa() | {"implicitRules": "urn:example:rules"}, "implicitRules"),
        (build_psa() | {"focus": [{"display": "father"}]}, "focus"),
        (build_psa(unit="pg/mL"), "disagree"),
        (
            build_psa(None) | {"code": build_loinc_concept("1-8"), "component": [component | modifier]},
            "modifierExtension",
        ),
        (build_psa(None, "<") | {"code": build_loinc_concept("1-8"), "component": [component]}, "off scale"),
        (build_entry(build_psa(), **modifier), "modifierExtension"),
        (build_observation(70, "%{FEV1/FVC}", FEV1_PCT), "is not known"),
        (build_observation(3, "L{predicted}", FEV1_L), "is not known"),
        (build_observation(3, "L") | {"code": build_loinc_concept(PRE, POST)}, "both before and after"),
    ]
    _, *responses = send_resources(api, build_patient(), *(resource for resource, _ in cases), kind="batch")
    for (_, cause), response in zip(cases, responses, strict=True):
        assert response["status"].startswith("422") and cause in get_diagnostics(response), (cause, response)
    assert (
        post_bundle(api, build_bundle(build_observation()) | {"implicitRules": "urn:example:rules"}).status_code == 400
    )
    assert get_values(api) == []


def test_value_whose_focus_is_another_person_is_not_stored(api):
    focus = [{"reference": "RelatedPerson/mother"}]
    *_, response = send_resources(
        api, build_patient(), build_observation(), build_observation(165, result_id="r2", focus=focus)
    )
    assert "another person" in get_diagnostics(response) and get_values(api) == [130]
    send_resources(api, build_observation(status="corrected", focus=focus))
    assert get_values(api) == []


@pytest.mark.both_databases
def test_bronchodilator_and_time_of_day_are_stored_and_returned(api):
    def build_percent(value, text):
        return build_observation(value, "%", date="2021-03-01T09:45:00+01:00") | {
            "code": build_loinc_concept(FEV1_PCT) | {"text": text}
        }

    # All four share the order's identifier.
    send_resources(
        api,
        build_patient(),
        build_observation(2, "L", PRE, date="2021-03-01T09:05:30+01:00"),
        build_observation(2.3, "L", POST),
        build_percent(80, "FEV1 % predicted, pre and post bronchodilator"),
        build_percent(92, "FEV1 % predicted post-BD"),
    )
    expected = [(2, "pre", "09:05"), (2.3, "post", None), (80, None, "09:45"), (92, "post", "09:45")]
    assert get_fields(api, "value", "bronchodilator", "time_of_day") == expected
    assert [search_values(api, code=code) for code in (PRE, POST, FEV1_L, "fev1_l")] == [[2], [2.3], [], [2, 2.3]]
    resources = search_resources(api, "Observation")
    assert [item["code"]["coding"][0]["code"] for item in resources] == [PRE, POST, FEV1_PCT, FEV1_PCT]
    for resource in resources:
        resource["valueQuantity"]["value"] += 1
    send_resources(api, *(build_entry(resource, "PUT") for resource in resources))
    assert get_fields(api, "value", "bronchodilator", "time_of_day") == [(item + 1, *rest) for item, *rest in expected]


@pytest.mark.both_databases
def test_search_by_any_code_by_system_and_by_time(api):
    send_resources(api, build_patient(), build_observation(0.02, "ng/mL", "35741-8", date="2021-03-01T09:30:00Z"))
    add_visit(api, "LOCAL", date="2021-04-01", height_cm=120)
    for query in (
        {"code": "35741-8"},
        {"code": "http://loinc.org|2857-1"},
        {"patient.identifier": f"{HOSPITAL}|"},
        {"date": "2021-03-01T09:30:00Z"},
        {"date": ["gt2021-03-01T08:00:00Z", "lt2021-03-01T10:00:00+00:00"]},
        {"patient": f"{SERVER}/fhir/Patient/trj-1"},
    ):
        assert search_values(api, **query) == [0.02], query
    assert search_values(api, patient="https://other.example/fhir/Patient/trj-1") == []
    systems = (HOSPITAL, "urn:trajecta:patient-id", "urn:other")
    assert [len(search_resources(api, "Patient", identifier=f"{system}|")) for system in systems] == [1, 2, 0]
    for query in ("code:not=2857-1", "code:text=PSA", "date=ne2021", "_include=Observation:subject"):
        assert api.get(f"{SERVER}/fhir/Observation?{query}").status_code == 400


def test_post_search_is_equivalent_to_get(api, create_client):
    send_resources(
        api, build_patient("Zoë", id="ehr-P1"), build_observation(), build_observation(131, result_id="r2"), build_psa()
    )
    url, viewer = f"{SERVER}/fhir/Observation/_search", create_client("viewer", "reader")
    page = viewer.post(f"{url}?_count=1", data={"code": "8302-2", "patient.identifier": "Zoë"}).json()
    pages = (page, read_resource(api, get_next_link(page)))
    assert ([item["entry"][0]["resource"]["valueQuantity"]["value"] for item in pages], page["total"]) == (
        [130, 131],
        2,
    )
    assert viewer.post(url, data={"patinet": "trj-2"}).status_code == 400
    assert viewer.post(url, json={"patient": "trj-2"}).status_code == 400
    assert create_client(None).post(url).status_code == 401
    audit_entries = api.get("/audit", params={"patient_id": "Zoë"}).json()["items"]
    assert [item["action"] for item in audit_entries if "reader" in item["actor"]] == ["read"]


@pytest.mark.parametrize("element", [b"{},", b"[],", b'{"a":1},'])
def test_bundle_of_empty_entries_is_refused_before_it_is_parsed(api, element):
    body = b'{"resourceType":"Bundle","type":"batch","entry":[' + element * (12_000_000 // len(element)) + b"{}]}"
    post_bundle(api, build_bundle())
    tracemalloc.start()
    try:
        response = api.post(f"{SERVER}/fhir", content=body, headers={"Content-Type": "application/fhir+json"})
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert response.status_code == 413 and peak_bytes < 3 * len(body)
