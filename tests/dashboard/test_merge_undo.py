"""Undoing a merge from the History tab."""

from tests.support.patients import get_page_url
from tests.support.records import add_visit, get_values


def test_admin_undoes_a_merge_and_is_told_what_stays(api, open_dashboard):
    for patient_id, height in (("A", 130), ("B", 131)):
        add_visit(api, patient_id, date="2021-03-01", height_cm=height)
    api.post("/patients/A/merges", json={"duplicate_id": "B", "reason": "Same child"}).raise_for_status()
    add_visit(api, "A", date="2022-03-01", height_cm=136)
    admin, url = open_dashboard("admin"), f"{get_page_url(api, '/patients/A')}/history"
    assert "Undo the merge" not in open_dashboard("clinician").render(url).text
    result = admin.submit_form(admin.render(url), "undo_merge", {"reason": "Twins"})
    assert result["error"] is None and "136" in str(result)
    assert (get_values(api, "A"), get_values(api, "B")) == ([130, 136], [131])
    assert "Merge undone" in str(admin.render(url).get_rows("Changes"))
