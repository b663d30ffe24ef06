"""Request every route as an admin of another centre or programme. A route that is not covered here fails."""

import re

import pytest
from sqlalchemy import Column, MetaData, Table, Text, insert, select

from harness import fhir
from tests.support.centres import (
    MARKER,
    PASSWORD,
    add_destination,
    add_visible_child,
    dump_stored_rows,
    populate_centre,
)
from trajecta.auth.middleware import PUBLIC_PATHS
from trajecta.db import scope_compiler
from trajecta.db.policies import find_policy
from trajecta.db.scope import AccessScope, use_scope
from trajecta.schema import metadata

HIDDEN_ID = f"{MARKER}-1"
VISIT = {"date": "2024-03-01", "fev1_pct": 70}
REASON = {"reason": "Checked"}
SCOPES = {"centre": {"centres": ["Leeds"]}, "programme": {"programmes": ["growth"]}}
# The values of path parameters that select no patient's row. Any other parameter must come from populate_centre.
SHARED_PARAMETERS = {"measure": ["fev1_pct"], "programme": ["cf"], "fit_id": [1], "destination_id": [1]}
SHARED_PARAMETERS["what"] = ["observations", "events", "patients", "notes", "lists", "forecasts"]
# Further queries of GET routes, by operation id.
QUERIES = {
    "list_patients": [{"search": MARKER}],
    "read_worklist": [{"search": MARKER}, {"programme": "cf", "show": "flagged"}],
    "download_worklist": [{"ids": HIDDEN_ID}],
    "read_worklist_summary": [{"ids": HIDDEN_ID}],
    "search_audit_trail": [{"patient_id": HIDDEN_ID}, {"action": "changed"}],
    "list_saved_lists": [{"name": MARKER}],
    "search_fhir_patients": [{"_total": "accurate"}, {"identifier": f"{fhir.HOSPITAL}|"}],
    "search_fhir_observations": [{"_total": "accurate"}, {"code": fhir.FEV1_PCT}],
}
# The body of each other request about the hidden centre. It must be refused, and must change nothing.
WRITES = {
    **dict.fromkeys(("sign_user_out", "reset_second_factor", "revoke_token", "withdraw_acknowledgement")),
    **dict.fromkeys(("withdraw_event", "withdraw_note", "withdraw_visit", "delete_saved_list")),
    **dict.fromkeys(
        ("discard_import", "commit_import", "undo_import", "restore_fit", "request_fits", "release_pinned_fit")
    ),
    **dict.fromkeys(("replay_queued_message", "discard_queued_message")),
    **dict.fromkeys(("delete_alert_destination", "delete_subscription", "retry_subscription", "rotate_alert_secret")),
    "add_alert_destination": {"name": "New", "kind": "email", "address": "team@example.org"},
    "add_user": {"name": "wider", "role": "admin", "password": PASSWORD, "centres": [], "programmes": []},
    "change_user": {"password": PASSWORD},
    "create_token": {"name": "wider", "role": "admin", "centres": [], "programmes": []},
    "start_emergency_access": {"patient_id": HIDDEN_ID, **REASON},
    "erase_patient": {"patient_id": HIDDEN_ID, "confirm_patient_id": HIDDEN_ID},
    "release_erased_id": {"patient_id": HIDDEN_ID},
    "add_event": {"kind": "diagnosis", "date": "2024-03-01", "detail": "New"},
    "correct_event": {"kind": "diagnosis", "date": "2024-03-01", **REASON},
    "choose_for_import": {},
    "acknowledge_flag": {"programme": "cf", "rule": "overdue", "note": "Seen"},
    "change_thresholds": {"values": {"cf_overdue_months": 5}},
    "match_patient_ids": {"text": HIDDEN_ID},
    "merge_patients": {"duplicate_id": "child", **REASON},
    "undo_patient_merge": REASON,
    "add_note": {"text": "New"},
    "change_note": {"text": "New"},
    "add_saved_list": {"name": "New", "patient_ids": [HIDDEN_ID]},
    "change_saved_list": {"name": "New"},
    "add_visit": VISIT,
    "move_visit": {"date": "2024-03-01", **REASON},
    "reassign_visit": {"patient_id": "child", **REASON},
    "change_observation": {"value": 50, **REASON},
    "add_visits": {"visits": [{"patient_id": HIDDEN_ID, **VISIT}]},
    "add_patient": {"patient_id": f"{MARKER}-duplicate"},
    "set_membership": {"member": False},
    "change_patient": {"centre": "Leeds"},
    "post_fhir_bundle": fhir.build_bundle(fhir.build_patient(f"{MARKER}-4")),
}
# These report a refusal or an unknown id with a 200.
PARTIAL_RESULTS = {"match_patient_ids": '"patient_ids":[]', "add_visits": "is not available to you"}
# Requests that can name no row of another centre, or that test_scope.py sends.
OTHER_OPERATIONS = {
    # The tests of fhir/ and hl7/ send these.
    *("create_fhir_resource", "update_fhir_resource", "update_fhir_resource_by_identifier", "post_hl7_message"),
    *("delete_fhir_resource", "delete_fhir_resource_by_identifier"),
    *("sign_out", "change_own_password", "start_second_factor", "confirm_second_factor", "remove_second_factor"),
    *("end_own_emergency_accesses", "forecast_history", "preview_import", "request_backtests"),
    "add_subscription",
}


def list_operations(api):
    paths = api.get("http://testserver/openapi.json").json()["paths"]
    return [
        (operation["operationId"], method, path)
        for path, operations in paths.items()
        for method, operation in operations.items()
        if path not in PUBLIC_PATHS
    ]


def expand_path(path, ids):
    """Return each URL of `path`. A parameter with no value raises KeyError."""
    path = re.sub(r"/fhir/(\w+)/{resource_id}", r"/fhir/\1/{\1}", path)
    if not (match := re.search(r"{(\w+)}", path)):
        return [f"http://testserver{path}"]
    values = SHARED_PARAMETERS.get(match[1]) or [ids[match[1]]]
    return [url for value in values for url in expand_path(path.replace(match[0], str(value)), ids)]


def has_row_parameter(path):
    return not set(re.findall(r"{(\w+)}", path)) <= SHARED_PARAMETERS.keys()


def read_collections(client, operations):
    """Return the text of each GET route that takes no row's id. Those that change with every request are omitted."""
    return {
        (url, str(query)): re.sub(r'"(timestamp|occurrenceDateTime)":"[^"]*"', "", client.get(url, params=query).text)
        for name, method, path in operations
        if method == "get" and not has_row_parameter(path) and name != "metrics"
        for url in expand_path(path, {})
        for query in [{}, *QUERIES.get(name, ())]
    }


@pytest.mark.both_databases
def test_no_route_reveals_or_changes_another_scope(api, create_client, database):
    operations = list_operations(api)
    uncovered = {name for name, method, _ in operations if method != "get"} - WRITES.keys() - OTHER_OPERATIONS
    assert not uncovered, "add each to WRITES"
    add_visible_child(api)
    add_destination(database)
    api.post("/fits", json={"programme": "growth"}).raise_for_status()
    clients = [create_client("admin", **scope) for scope in SCOPES.values()]
    before = [read_collections(client, operations) for client in clients]
    ids = populate_centre(api, "York", MARKER)
    assert sum(MARKER in text for text in read_collections(api, operations).values()) > 20  # also fills the caches
    for client, expected in zip(clients, before, strict=True):
        for key, text in read_collections(client, operations).items():
            assert MARKER not in text.replace(f"={MARKER}", ""), key
            # The walk's own reads add audit entries.
            assert text == expected[key] or ("/audit" in key[0] and key[1] == "{}"), key
    stored_rows = dump_stored_rows(database)
    for name, method, path in operations:
        if name in WRITES or (method == "get" and has_row_parameter(path)):
            for url in expand_path(path, ids):
                assert method != "get" or api.get(url).status_code == 200, url
                for client in clients:
                    assert_refused(client, name, method, url)
    assert dump_stored_rows(database) == stored_rows


def assert_refused(client, name, method, url):
    query = REASON if method == "delete" else {}
    response = client.request(method, url, json=WRITES.get(name), params=query)
    assert MARKER not in response.text.replace(HIDDEN_ID, "") and "York" not in response.text, name
    if name in PARTIAL_RESULTS:
        assert PARTIAL_RESULTS[name] in response.text, name
    elif response.status_code == 422:
        assert re.search("is not available to you|no patient has the id", response.text), (name, response.text)
    else:
        assert response.status_code in ((404,) if method == "get" else (403, 404)), (name, response.text)
        assert "no such route" not in response.text, name


def test_every_table_has_a_policy_and_none_with_a_patient_column_is_unfiltered():
    for table in metadata.tables.values():
        policy = find_policy(table)
        assert policy, f"{table.name} needs a policy from trajecta.db.policies"
        assert policy.build_condition or {"patient", "patient_id"}.isdisjoint(table.c.keys()), table.name


def test_table_without_a_policy_has_no_rows_in_a_restricted_scope(database, monkeypatch):
    table = Table("undeclared", MetaData(), Column("text", Text))
    monkeypatch.setattr(scope_compiler, "metadata", table.metadata)
    with database.write() as connection:
        table.create(connection)
        connection.execute(insert(table).values(text="patient data"))
        assert connection.scalars(select(table)).all() == ["patient data"]
        with use_scope(AccessScope(("Leeds",))):
            assert connection.scalars(select(table)).all() == []
