"""Reads patients' values back through the API."""

from urllib.parse import quote


def get_patient_path(patient_id):
    return f"/patients/{quote(patient_id, safe='')}"


def get_observations(api, patient_id="P1", **query):
    response = api.get(f"{get_patient_path(patient_id)}/visits", params={"limit": 1000} | query)
    assert response.status_code == 200, response.text
    return [observation for visit in response.json()["items"] for observation in visit["observations"]]


def get_values(api, patient_id="P1", measure=None):
    return sorted(
        observation["value"]
        for observation in get_observations(api, patient_id)
        if measure in (None, observation["measure"])
    )


def list_patient_ids(api, **query):
    return [patient["patient_id"] for patient in api.get("/patients", params=query).json()["items"]]


def add_visit(api, patient_id="P1", **visit):
    response = api.post(f"{get_patient_path(patient_id)}/visits", json=visit)
    assert response.status_code == 201, response.text
    return response.json()


def amend_observation(api, observation, **change):
    response = api.patch(f"/observations/{observation['id']}", json={"reason": "checked"} | change)
    assert response.status_code == 200, response.text
    return response.json()
