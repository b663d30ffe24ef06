"""The pages of the HL7 queue."""

from harness.fhir import SERVER
from harness.hl7 import build_message, build_obr, build_obx, build_pid


def test_admin_reads_replays_and_discards_messages(api, open_dashboard):
    for patient_id in ("P1", "P2"):
        results = build_obx(), build_obx("<b>high</b>", f4="2")
        api.post(f"{SERVER}/hl7", content=build_message(build_pid(patient_id), build_obr(), *results))
    admin = open_dashboard("admin")
    assert [row[2] for row in admin.render("/admin/hl7-queue").get_rows("Waiting messages")] == ["ORU^R01"] * 2
    first, second = (admin.render(f"/admin/hl7-queue/{number}") for number in (1, 2))
    assert "<b>high</b>" in first.text
    assert "still cannot be filed" in admin.submit_form(first, "resolve_hl7_message", button="replay")["message"]
    assert admin.submit_form(first, "resolve_hl7_message", button="partial")["error"] is None
    assert admin.submit_form(second, "resolve_hl7_message", button="discard")["error"] is None
    assert "No messages are waiting" in admin.render("/admin/hl7-queue").text
    assert [item["patient_id"] for item in api.get("/patients").json()["items"]] == ["P1"]
