"""Sends files to the API, and reads its exports."""

import csv
import io


def upload_file(api, content, name="visits.csv", **form):
    return api.post("/imports", files={"file": (name, content)}, data=form).raise_for_status().json()


def import_file(api, content, name="visits.csv", **form):
    result = api.post(f"/imports/{upload_file(api, content, name, **form)['id']}/commit").raise_for_status().json()
    assert result["status"] == "committed"
    return result


def read_export(api, dataset="observations", **query):
    return list(csv.DictReader(io.StringIO(api.get(f"/exports/{dataset}", params=query).raise_for_status().text)))
