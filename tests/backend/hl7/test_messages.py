"""HL7 v2 messages over HTTP, and the queue."""

import pytest
from hl7apy.parser import parse_message

from harness.fhir import SERVER
from harness.hl7 import MEDIA_TYPE, build_message, build_obr, build_obx, build_pid, build_segment, get_ack_code
from tests.support.records import get_observations, list_patient_ids


def post_message(api, message):
    content = message if isinstance(message, bytes) else message.encode()
    response = api.post(f"{SERVER}/hl7", content=content, headers={"Content-Type": MEDIA_TYPE})
    assert (response.status_code, response.headers["Content-Type"]) == (200, MEDIA_TYPE), response.text
    return response.text


def send_segments(api, *segments, expected="AA", **header):
    ack = post_message(api, build_message(*segments, **header))
    assert get_ack_code(ack) == expected, ack
    return ack


def list_values(api, patient_id="P1"):
    return sorted(
        (item["measure"], item["comparator"] or "", item["value"]) for item in get_observations(api, patient_id)
    )


def list_queue(api):
    return api.get("/hl7-queue").json()["items"]


@pytest.mark.both_databases
def test_result_is_created_corrected_and_deleted_in_any_order_of_resends(api):
    def send_result(value, status, day):
        return send_segments(api, build_pid(), build_obr(), build_obx(value, status), sent_at=f"202406{day:02}1200")

    ack = parse_message(send_result("0.4", "F", 1))
    assert (ack.validate(), ack.msa.msa_2.value) == (True, "ID1")
    send_result("0.4", "F", 1)
    assert list_values(api) == [("psa_ng_ml", "", 0.4)]
    send_result("0.04", "C", 3)
    for value, status, day in (("0.4", "F", 4), ("0.3", "C", 2), ("9", "P", 5)):
        assert "ERR|" in send_result(value, status, day)
    assert list_values(api) == [("psa_ng_ml", "", 0.04)]
    send_result("", "D", 6)
    assert list_values(api) == []
    send_result("0.05", "F", 7)
    assert list_values(api) == [("psa_ng_ml", "", 0.05)]


def test_value_types_units_and_local_codes(api):
    results = [
        build_obx("<^0.1", f2="SN"),
        build_obx(">=100", f4="2", f6="ug/L"),
        build_obx("1.75", f3="HT^Height^L^8302-2^^LN", f6="m^metre^UCUM"),
        build_obx("2500", f3="F1^FEV1^L", f6="mL"),
        build_obx("52499004^Pseudomonas aeruginosa^SCT", f2="CWE", f3="624-7^Sputum culture^LN", f6=""),
        build_obx("0.2", f3="10886-0^Free PSA^LN"),
        build_obx("4.1", f3="K^Potassium^L", f6="mmol/L"),
    ]
    pathology = build_obr("B1", f4="RP^Radical prostatectomy^L"), build_obx("^3^+^4", f2="SN", f3="35266-6^^LN", f6="")
    send_segments(api, build_pid(), build_obr(), *results, *pathology)
    assert list_values(api) == [
        ("culture", "", 1),
        ("fev1_l", "", 2.5),
        ("height_cm", "", 175),
        ("psa_ng_ml", "<", 0.1),
        ("psa_ng_ml", ">", 100),
    ]
    assert api.get("/patients/P1").json()["gleason_score"] == "3+4"
    assert "Nothing was stored" in send_segments(api, build_pid("P2"), build_obr(), results[-1])
    assert list_patient_ids(api) == ["P1"]


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (build_obx("^1^-^2", f2="SN"), "OBX 1 field 5"),
        (build_obx("1^2"), "OBX 1 field 5"),
        (build_obx("haemolysed", f2="ST"), "not a plain number"),
        (build_obx(f6="mmol/L"), "is not known"),
        (build_obx("", "U"), "status U"),
        (build_obx(status="Q"), "field 11"),
        (build_obx(f14="20241301"), "field 14"),
        (build_obx(f3="PSA^Free PSA^L"), "LOINC"),
    ],
)
def test_unreadable_result_is_queued_once_with_its_cause(api, result, cause):
    for _ in range(2):
        assert cause in send_segments(api, build_pid(), build_obr(), result, expected="AE")
    assert (len(list_queue(api)), list_patient_ids(api)) == (1, [])


def test_escapes_character_sets_and_line_endings(api):
    def build_registration(patient_id, name, charset):
        return build_message(build_pid(patient_id, f5=name), kind="ADT^A04", charset=charset)

    messages = [
        build_registration("1", "Müller^Zoë", "8859/1").encode("latin-1"),
        build_registration("2", "Müller^Zoë", "").encode("latin-1").replace(b"\r", b"\n"),
        build_registration("3", "Müller^Zoë", "UNICODE UTF-8").replace("\r", "\r\n"),
        build_registration("4", "M\\XC3BC\\ller^\\H\\Zo\\XC3\\\\XAB\\\\N\\", ""),
        build_registration("5", "Müller^Zoë", "").replace("|", "#").replace("^", "$"),
        build_registration("A\\T\\B\\E\\XC3", "Müller^Zoë", ""),
    ]
    assert [get_ack_code(post_message(api, message).replace("#", "|")) for message in messages] == ["AA"] * 6
    patients = api.get("/patients").json()["items"]
    assert {(item["patient_id"], item["name"]) for item in patients} == {
        (key, "Zoë Müller") for key in [*"12345", "A&B\\XC3"]
    }
    assert "not valid in utf-8" in post_message(
        api, build_registration("7", "Müller", "UNICODE UTF-8").encode("latin-1")
    )
    assert "not supported" in post_message(api, build_registration("8", "Li", "BIG-5"))


def test_messages_that_are_rejected_are_not_queued(api):
    order = build_message(build_pid(), kind="ORM^O01")
    result = build_message(build_pid(), build_obr(), build_obx())
    for content in (b"", b"\xff\x00", b"MSH|^~", b"MSH|^~\\^|", order, f"{result}\r{result}", f"FHS|^~\\&|\r{result}"):
        assert get_ack_code(post_message(api, content)) == "AR"
    assert (list_queue(api), list_patient_ids(api)) == ([], [])
    send_segments(api, build_pid(), build_obr(), build_obx(), accept="AL", expected="CA")


@pytest.mark.both_databases
def test_each_patient_is_filed_or_queued_and_erasure_empties_the_queue(api, create_client):
    invalid = build_pid("P2"), build_obr("A2"), build_obx("0.7"), build_obx("900", f3="8302-2^^LN", f6="cm")
    # The order number of the first is used again, which must not move its result.
    valid = [(build_pid(name), build_obr(), build_obx()) for name in ("P1", "P3")]
    send_segments(api, *valid[0], *invalid, *valid[1], expected="AE")
    assert [list_values(api, name) for name in list_patient_ids(api)] == [[("psa_ng_ml", "", 0.4)]] * 2
    [message] = list_queue(api)
    url = f"/hl7-queue/{message['id']}"
    assert "trajecta_queued_messages 1.0" in api.get(f"{SERVER}/metrics").text
    assert api.get(url).json()["segments"][1:] == list(invalid)
    assert create_client("clinician", "nurse").get(url).status_code == 403
    assert api.post(f"{url}/replays").json()["is_filed"] is False
    assert "outside 20 to 260" in api.post(f"{url}/replays", json={"skip_invalid": True}).json()["remarks"][0]
    assert (list_values(api, "P2"), list_queue(api)) == ([("psa_ng_ml", "", 0.7)], [])
    send_segments(api, *invalid, expected="AE")
    api.get(f"/hl7-queue/{list_queue(api)[0]['id']}")
    assert "read_queued_message" in api.get("/audit", params={"patient_id": "P2"}).text
    api.post("/erasures", json={"patient_id": "P2", "confirm_patient_id": "P2"}).raise_for_status()
    assert "not kept" in send_segments(api, *invalid, expected="AE")
    assert list_queue(api) == []


def test_another_persons_result_waits_until_the_record_is_corrected(api):
    api.post("/patients", json={"patient_id": "P1", "birth_date": "1965-01-01"}).raise_for_status()
    assert "PID 1 field 7" in send_segments(api, build_pid(), build_obr(), build_obx(), expected="AE")
    api.patch("/patients/P1", json={"birth_date": "1955-01-01"}).raise_for_status()
    assert api.post(f"/hl7-queue/{list_queue(api)[0]['id']}/replays").json() == {"is_filed": True, "remarks": []}
    assert "test message" in send_segments(api, build_pid(), build_obr("A2"), build_obx("5"), mode="T", expected="AE")
    assert list_values(api) == [("psa_ng_ml", "", 0.4)]


def test_correction_under_another_patient_is_queued(api):
    send_segments(api, build_pid(), build_obr(), build_obx())
    assert "another patient" in send_segments(api, build_pid("P2"), build_obr(), build_obx("9", "C"), expected="AE")
    assert (list_patient_ids(api), list_values(api)) == (["P1"], [("psa_ng_ml", "", 0.4)])


def test_assigning_authority_selects_the_patient_id(api, database, monkeypatch):
    monkeypatch.setitem(vars(database.settings), "hl7_assigning_authority", "TRUST")
    send_segments(api, build_pid(f3="L7^^^LAB^MR~T1^^^TRUST^PI"), kind="ADT^A04")
    assert "no identifier from TRUST" in send_segments(api, build_pid("T1"), kind="ADT^A04", expected="AE")
    assert list_patient_ids(api) == ["T1"]


def test_registration_death_and_merge(api):
    def list_event_kinds():
        return [item["kind"] for item in api.get("/patients/P1/events").json()["items"]]

    send_segments(api, build_pid("P0"), kind="ADT^A02")
    send_segments(api, build_pid(f3="123456789^^^SSA^SS~P1^^^HOSP^MR"), kind="ADT^A04")
    send_segments(api, build_pid("P2"), build_obr(), build_obx())
    send_segments(api, build_pid("P3", f7="19600101"), kind="ADT^A28")
    for _ in range(2):
        send_segments(api, build_pid(), build_segment("MRG", f1="P2^^^HOSP^MR"), kind="ADT^A40")
    conflict = build_pid(), build_segment("MRG", f1="P3^^^HOSP^MR")
    assert "birth_date" in send_segments(api, *conflict, kind="ADT^A40", expected="AE")
    send_segments(api, build_pid(), build_obr(), build_obx("0.5", "C"), sent_at="20240602")
    assert (list_patient_ids(api), list_values(api)) == (["P1", "P3"], [("psa_ng_ml", "", 0.5)])
    assert "day of the death" in send_segments(api, build_pid(f30="Y"), kind="ADT^A08", expected="AE")
    send_segments(api, build_pid(f29="202405011030", f30="Y"), kind="ADT^A03")
    assert list_event_kinds() == ["death"]
    send_segments(api, build_pid(f30="N"), kind="ADT^A08", sent_at="202406021200")
    assert list_event_kinds() == []


def test_senders_scope_applies_to_filing_the_queue_and_replays(api, create_client):
    leeds, york = (create_client("admin", centre, centres=[centre]) for centre in ("Leeds", "York"))
    send_segments(leeds, build_pid(f5="Leeds^Lee"), build_obr(), build_obx())
    for segments in (
        (build_pid(), build_obr(), build_obx("9", "C")),
        (build_pid("P9"), build_obr(), build_obx("9", "C")),
    ):
        assert "Lee" not in send_segments(york, *segments, expected="AE")
    send_segments(york, build_pid("P2"), build_segment("MRG", f1="P1^^^HOSP^MR"), kind="ADT^A40")
    assert (list_queue(leeds), len(list_queue(york))) == ([], 2)
    url = f"/hl7-queue/{list_queue(api)[0]['id']}"
    assert {leeds.get(url).status_code, leeds.delete(url).status_code, leeds.post(f"{url}/replays").status_code} == {
        404
    }
    assert api.post(f"{url}/replays").json()["is_filed"] is False
    assert (list_patient_ids(leeds), list_values(leeds)) == (["P1"], [("psa_ng_ml", "", 0.4)])


@pytest.mark.parametrize(("separator", "name"), [("\n", "PID"), ("\r ", "PID"), ("\r\x0b", "PID"), ("\r", "pid")])
def test_result_after_a_misplaced_pid_does_not_go_to_the_previous_patient(api, separator, name):
    note = "NTE|1||Checked" + separator + build_pid("P2").replace("PID", name)
    send_segments(api, build_pid(), note, build_obr(), build_obx(), expected="AR")
    assert list_patient_ids(api) == []


def test_new_patient_with_no_centre_is_reported_where_centres_are_in_use(api):
    assert "no centre" not in send_segments(api, build_pid(), build_obr(), build_obx())
    api.post("/patients", json={"patient_id": "other", "centre": "Leeds"}).raise_for_status()
    assert "no centre" in send_segments(api, build_pid("P2"), build_obr("A2"), build_obx())
    assert list_values(api, "P2") == [("psa_ng_ml", "", 0.4)]
    assert ["no centre" in item["error"] for item in list_queue(api)] == [True]


def test_signed_in_clinician_cannot_merge(api, create_client):
    user = {"name": "ann", "password": "a long enough password"}
    api.post("/users", json=user | {"role": "clinician"}).raise_for_status()
    client = create_client(None)
    client.headers["Authorization"] = f"Bearer {client.post('/sign-in', json=user).json()['token']}"
    for patient_id in ("P1", "P2"):
        send_segments(client, build_pid(patient_id), kind="ADT^A04")
    merge = build_message(build_pid(), "MRG|P2^^^HOSP^MR", kind="ADT^A40")
    assert client.post(f"{SERVER}/hl7", content=merge).status_code == 403
    assert sorted(list_patient_ids(api)) == ["P1", "P2"]


def test_batch_is_refused_as_a_batch(api):
    result = build_message(build_pid(), build_obr(), build_obx())
    for header in ("FHS|^~\\&|\rBHS|^~\\&|", "BHS|^~\\&|"):
        ack = post_message(api, f"{header}\r{result}\rBTS|1")
        assert get_ack_code(ack) == "AR" and "Batches (FHS or BHS) are not supported" in ack
    assert list_patient_ids(api) == []


def test_production_message_about_a_simulated_patient_is_queued(api):
    send_segments(api, build_pid(), build_obr(), build_obx(), mode="T")
    assert "MSH field 11" in send_segments(api, build_pid(), build_obr("A2"), build_obx("5"), expected="AE")
    send_segments(api, build_pid("P2"), build_segment("MRG", f1="P1^^^HOSP^MR"), kind="ADT^A40", expected="AE")
    assert (list_values(api), len(list_queue(api))) == ([("psa_ng_ml", "", 0.4)], 2)


def test_resent_merge_does_not_repeat_one_that_was_undone(api):
    for patient_id, value in (("P1", "0.4"), ("P2", "9")):
        send_segments(api, build_pid(patient_id), build_obr(patient_id), build_obx(value))
    merge = build_pid(), build_segment("MRG", f1="P2^^^HOSP^MR")
    send_segments(api, *merge, kind="ADT^A40")
    [merged] = api.get("/patients/P1/merges").json()["items"]
    api.post(f"/patients/P1/merges/{merged['id']}/undo", json={"reason": "Twins"}).raise_for_status()
    assert "an admin undid" in send_segments(api, *merge, kind="ADT^A40", expected="AE")
    assert list_values(api) == [("psa_ng_ml", "", 0.4)]
