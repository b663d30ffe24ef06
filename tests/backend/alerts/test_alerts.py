"""Delivery of alerts to real webhook and SMTP receivers."""

import contextlib
import datetime
import threading

import pytest
from sqlalchemy import Update, delete, event, insert, select, update
from standardwebhooks import WebhookVerificationError

from harness.alerts import add_subscription, run_mail_server, run_webhook_receiver
from harness.service import wait_until
from tests.support.alerts import PUBLIC_URL, list_received_keys, make_due, raise_flag
from tests.support.centres import PASSWORD, post_json
from trajecta.alerts import channels, outbox
from trajecta.alerts.dispatcher import deliver_due_alerts, run_dispatcher
from trajecta.alerts.tables import alert_destinations, alert_outbox, subscriptions
from trajecta.db.base import get_utc_now
from trajecta.db.database import open_database
from trajecta.demo.clinic import seed_demo_database
from trajecta.fits.jobs import run_fit
from trajecta.fits.schedule import schedule_fits
from trajecta.operations.backup import create_backup, restore_backup
from trajecta.worklist.backlog import try_refresh_backlog
from trajecta.worklist.tables import worklist_rows


@pytest.fixture
def receiver():
    with run_webhook_receiver() as server:
        yield server


def load_outbox(database):
    with database.read() as connection:
        return connection.execute(select(alert_outbox).order_by(alert_outbox.c.id)).all()


def downgrade_alerts(database):
    with database.write() as connection:
        connection.execute(update(alert_outbox).values(severity="review"))


def test_new_flag_is_sent_once_and_again_after_its_acknowledgement_is_withdrawn(api, database, receiver):
    raise_flag(api, "before")
    destination = add_subscription(api, api, receiver.url, min_severity="urgent")
    key = raise_flag(api, "after", simulated=False)
    deliver_due_alerts(database, destination["id"])
    flag = {"programme": "cf", "rule": "acute_drop"}
    expected = flag | {"patient_key": key, "url": f"{PUBLIC_URL}/patients/{key}", "severity": "urgent"}
    expected |= {"simulated": False}
    assert receiver.verify_payloads(destination["secret"]) == [expected]
    try_refresh_backlog(database, datetime.date.today() + datetime.timedelta(1))
    acknowledgement = api.post("/patients/after/acknowledgements", json=flag | {"note": "Seen"}).json()
    api.get("/worklist")
    assert load_outbox(database) == []
    api.delete(f"/acknowledgements/{acknowledgement['id']}").raise_for_status()
    api.get("/worklist")
    deliver_due_alerts(database, destination["id"])
    assert receiver.verify_payloads(destination["secret"]) == [expected] * 2
    assert len({headers["webhook-id"] for headers, _ in receiver.requests}) == 2


@pytest.mark.both_databases
def test_scope_is_that_of_the_owner_at_the_time_of_sending(api, create_client, database, receiver):
    owner = create_client("viewer", "owner", centres=["Leeds"])
    destination = add_subscription(api, owner, receiver.url, centres=["Leeds"])
    keys = {name: raise_flag(api, name, centre="Leeds") for name in ("leaves", "stays")}
    raise_flag(api, "elsewhere", centre="York")
    api.patch("/patients/leaves", json={"centre": "York", "reason": "Transferred"}).raise_for_status()
    deliver_due_alerts(database, destination["id"])
    assert list_received_keys(receiver, destination) == {keys["stays"]}
    assert load_outbox(database) == []
    assert len(owner.get("/subscriptions").json()["items"]) == 1
    for other in (create_client("admin", centres=["York"]), create_client("clinician")):
        assert other.get("/subscriptions").json()["items"] == []
        assert other.delete("/subscriptions/1").status_code == 404
    assert owner.get("/subscriptions/destinations").json()["items"][0]["address"] is None
    raise_flag(api, "later", centre="Leeds")
    [token] = (item for item in api.get("/tokens").json()["items"] if item["name"] == "owner")
    api.delete(f"/tokens/{token['id']}").raise_for_status()
    deliver_due_alerts(database, destination["id"])
    assert list_received_keys(receiver, destination) == {keys["stays"]}
    assert api.get("/subscriptions/all").json()["items"][0]["has_access"] is False


@pytest.mark.parametrize("status", [307, 500])
def test_failure_is_reported_and_retried_with_backoff_under_one_id(api, database, receiver, status):
    destination = add_subscription(api, api, receiver.url, min_severity="urgent")
    raise_flag(api, "P1")
    receiver.get_status = lambda _: status
    for attempt_count, delay_seconds in enumerate((6, 11, 21), start=1):
        api.post("/subscriptions/1/retries").raise_for_status()
        for _ in range(2):
            deliver_due_alerts(database, destination["id"])
        assert len(receiver.requests) == attempt_count
        [alert] = load_outbox(database)
        assert (alert.next_attempt_at - get_utc_now()).total_seconds() == pytest.approx(delay_seconds, abs=2)
    [item] = api.get("/subscriptions/all").json()["items"]
    assert item["failing_count"] == 1 and f"status {status}" in item["error"]
    receiver.get_status = lambda _: 200
    make_due(database)
    deliver_due_alerts(database, destination["id"])
    assert api.get("/subscriptions/all").json()["items"][0]["failing_count"] == 0
    assert [headers["webhook-id"] for headers, _ in receiver.requests] == [alert.message_id] * 4


def test_rejected_alert_does_not_block_the_next(api, database, receiver, monkeypatch):
    monkeypatch.setattr(outbox, "FIRST_RETRY_SECONDS", 0)
    destination = add_subscription(api, api, receiver.url, min_severity="urgent")
    rejected, accepted = raise_flag(api, "P1"), raise_flag(api, "P2")
    receiver.get_status = lambda body: 400 if rejected.encode() in body else 204
    for _ in range(2):
        deliver_due_alerts(database, destination["id"])
    assert list_received_keys(receiver, destination) == {rejected, accepted}
    assert len(load_outbox(database)) == 1


def test_unresponsive_destination_delays_no_other_and_times_out(api, database, receiver, monkeypatch):
    monkeypatch.setattr(channels, "TIMEOUT_SECONDS", 3)
    stopping = threading.Event()
    dispatcher = threading.Thread(target=run_dispatcher, args=(database, stopping))
    with run_webhook_receiver() as unresponsive:
        unresponsive.get_status = lambda _: stopping.wait() and 204
        for server in (unresponsive, receiver):
            add_subscription(api, api, server.url, min_severity="urgent")
        raise_flag(api, "P1")
        dispatcher.start()
        try:
            wait_until(lambda: receiver.requests, 20)
            assert load_outbox(database)[0].error is None
            assert wait_until(lambda: load_outbox(database)[0].error, 20) == "No response within 3 seconds."
        finally:
            stopping.set()
            dispatcher.join()


def test_digest_has_only_links_survives_an_outage_and_keeps_its_interval(api, database, smtp_port):
    destination = add_subscription(api, api, "team@example.org")
    keys = [raise_flag(api, f"zqx-{number}", name="Zqx Name", simulated=False) for number in range(2)]
    deliver_due_alerts(database, destination["id"])
    assert "connection failed" in api.get("/subscriptions").json()["items"][0]["error"]
    make_due(database)
    with run_mail_server(smtp_port) as messages:
        deliver_due_alerts(database, destination["id"])
        later_key = raise_flag(api, "zqx-later")
        downgrade_alerts(database)
        deliver_due_alerts(database, destination["id"])
        [message] = messages
        assert (message["To"], message["Subject"]) == ("team@example.org", "Trajecta: new urgent flags")
        assert [message.get_content().count(f"{PUBLIC_URL}/patients/{key}") for key in keys] == [1, 1]
        assert not any(text in message.as_string().lower() for text in ("zqx", "fev", "drop"))
        with database.write() as connection:
            connection.execute(update(subscriptions).values(last_sent_at=get_utc_now() - datetime.timedelta(hours=1)))
        deliver_due_alerts(database, destination["id"])
        assert later_key in messages[1].get_content() and keys[0] not in messages[1].get_content()


def test_simulated_patient_is_marked_and_does_not_make_a_digest_urgent(api, database, receiver, smtp_port):
    webhook, email = (add_subscription(api, api, address) for address in (receiver.url, "team@example.org"))
    with run_mail_server(smtp_port) as messages:
        real_key = raise_flag(api, "real", simulated=False)
        downgrade_alerts(database)
        simulated_key = raise_flag(api, "simulated")
        for destination in (webhook, email):
            deliver_due_alerts(database, destination["id"])
        raise_flag(api, "also simulated")
        deliver_due_alerts(database, email["id"])
    payloads = receiver.verify_payloads(webhook["secret"])
    assert {data["patient_key"]: data["simulated"] for data in payloads} == {real_key: False, simulated_key: True}
    expected_subjects = ["Trajecta: new flags for review", "Trajecta: TEST, simulated patients only"]
    assert [message["Subject"] for message in messages] == expected_subjects
    real_section, _, simulated_section = messages[0].get_content().partition("Simulated patients")
    assert (real_key in real_section, simulated_key in simulated_section) == (True, True)
    assert simulated_key not in real_section


def test_unsent_alerts_follow_erasure_merge_and_backup(api, database, receiver, tmp_path):
    destination = add_subscription(api, api, receiver.url)
    raise_flag(api, "erased")
    raise_flag(api, "duplicate")
    survivor_key = api.post("/patients", json={"patient_id": "survivor", "simulated": True}).json()["patient_key"]
    api.post("/erasures", json={"patient_id": "erased", "confirm_patient_id": "erased"}).raise_for_status()
    api.post("/patients/survivor/merges", json={"duplicate_id": "duplicate", "reason": "Same"}).raise_for_status()
    create_backup(database, tmp_path / "backup")
    restored = open_database(database.settings.model_copy(update={"data_dir": tmp_path / "restored"}))
    restore_backup(restored, tmp_path / "backup")
    deliver_due_alerts(restored, destination["id"])
    restored.close()
    assert list_received_keys(receiver, destination) == {survivor_key}


def test_invalid_destinations_and_subscriptions_are_refused(api, receiver):
    addresses = {
        "webhook": ["http://example.org/", "https://", "https://[", "https://a:99999/", "https://a/\n1", "a@b.org"],
        "email": ["a@b.org, c@d.org", "a@b.org\nBcc: c@d.org", "team", ""],
    }
    for kind in addresses:
        for address in addresses[kind]:
            response = api.post("/subscriptions/destinations", json={"name": "A", "kind": kind, "address": address})
            assert response.status_code == 422 and "address" in response.text, address
    assert api.post("/subscriptions", json={"destination_id": 1}).status_code == 422
    add_subscription(api, api, receiver.url)
    assert api.post("/subscriptions", json={"destination_id": 1}).status_code == 409
    api.delete("/subscriptions/destinations/1").raise_for_status()
    assert api.get("/subscriptions").json()["items"] == []


def test_destination_accepts_only_its_own_audience(api, create_client, receiver):
    def add_destination(name, **fields):
        return post_json(api, "/subscriptions/destinations", name=name, kind="webhook", address=receiver.url, **fields)

    post_json(api, "/users", name="ann", role="viewer", password=PASSWORD, centres=["Leeds"])
    ann, token_named_ann = create_client(None), create_client("admin", "ann", centres=["Leeds"])
    ann.headers["Authorization"] = f"Bearer {post_json(ann, '/sign-in', name='ann', password=PASSWORD)['token']}"
    destinations = [add_destination("All"), add_destination("Ann", user_name="Ann")]
    destinations += [add_destination(centre, centres=[centre]) for centre in ("leeds", "York")]
    for client, expected in ((ann, ["Ann", "leeds"]), (token_named_ann, ["leeds"]), (api, ["All", "leeds", "York"])):
        responses = {
            item["name"]: client.post("/subscriptions", json={"destination_id": item["id"]}) for item in destinations
        }
        assert [name for name, response in responses.items() if response.is_success] == expected
    assert [item["name"] for item in ann.get("/subscriptions/destinations").json()["items"]] == ["Ann", "leeds"]
    api.patch("/users/1", json={"centres": ["York"]}).raise_for_status()
    assert [item["has_access"] for item in ann.get("/subscriptions").json()["items"]] == [True, False]
    body = {"name": "Bob", "kind": "webhook", "address": receiver.url, "user_name": "bob"}
    assert "is not the name of a user" in api.post("/subscriptions/destinations", json=body).text


@pytest.mark.both_databases
def test_destination_receives_only_its_centre_and_a_patient_who_is_assigned_later(api, database, receiver):
    destination = add_subscription(api, api, receiver.url, centres=["Leeds"], min_severity="urgent")
    keys = {centre: raise_flag(api, f"P-{centre}", centre=centre) for centre in ("Leeds", "York", None)}
    deliver_due_alerts(database, destination["id"])
    assert list_received_keys(receiver, destination) == {keys["Leeds"]}
    api.patch("/patients/P-None", json={"centre": "Leeds"}).raise_for_status()
    make_due(database)
    deliver_due_alerts(database, destination["id"])
    assert list_received_keys(receiver, destination) == {keys["Leeds"], keys[None]}
    assert load_outbox(database) == []


@pytest.mark.both_databases
def test_alert_without_a_centre_is_kept_if_it_appears_during_a_claim(api, database, receiver):
    destination = add_subscription(api, api, receiver.url, centres=["Leeds"], min_severity="urgent")
    raise_flag(api, "P-York", centre="York")
    raise_flag(api, "P-None")
    late_alert = load_outbox(database)[-1]
    with database.write() as connection:
        connection.execute(delete(alert_outbox).filter_by(id=late_alert.id))
    pending_rows = [late_alert._asdict()]

    @event.listens_for(database.engine, "after_execute")
    def insert_after_postponement(connection, statement, *_):
        if isinstance(statement, Update) and pending_rows:
            connection.execute(insert(alert_outbox), pending_rows.pop())

    deliver_due_alerts(database, destination["id"])
    assert [alert.id for alert in load_outbox(database)] == [late_alert.id]


def test_only_an_urgent_flag_in_scope_interrupts_the_digest_interval(api, database, smtp_port):
    destination = add_subscription(api, api, "team@example.org", centres=["Leeds"], digest_minutes=24 * 60)
    with run_mail_server(smtp_port) as messages:
        raise_flag(api, "first", centre="Leeds")
        deliver_due_alerts(database, destination["id"])
        review_key = raise_flag(api, "review", centre="Leeds", simulated=False)
        downgrade_alerts(database)
        raise_flag(api, "elsewhere", centre="York")
        deliver_due_alerts(database, destination["id"])
        assert len(messages) == 1
        urgent_key = raise_flag(api, "urgent", centre="Leeds", simulated=False)
        deliver_due_alerts(database, destination["id"])
    _, urgent_section, review_section, _ = messages[1].get_content().replace("\r", "").split("\n\n")
    assert urgent_key in urgent_section and review_key in review_section


def test_rotated_secret_overlaps_for_a_day_and_neither_is_stored_as_plain_text(api, database, receiver, monkeypatch):
    old = add_subscription(api, api, receiver.url, min_severity="urgent")
    key = raise_flag(api, "P1")
    new = post_json(api, f"/subscriptions/destinations/{old['id']}/secrets")
    deliver_due_alerts(database, old["id"])
    assert list_received_keys(receiver, old) == list_received_keys(receiver, new) == {key}
    with database.read() as connection:
        assert "whsec_" not in str(connection.execute(select(alert_destinations)).all())
    monkeypatch.setattr(channels, "SECRET_OVERLAP", datetime.timedelta(0))
    later_key = raise_flag(api, "P2")
    deliver_due_alerts(database, old["id"])
    assert list_received_keys(receiver, new) == {key, later_key}
    with pytest.raises(WebhookVerificationError):
        list_received_keys(receiver, old)


def test_refit_and_restart_repeat_no_alert(api, database, receiver):
    def load_bases():
        with database.read() as connection:
            return set(connection.scalars(select(worklist_rows.c.basis)))

    destination = add_subscription(api, api, receiver.url)
    seed_demo_database(database, {"prostate": 12}, seed=3)
    api.get("/worklist").raise_for_status()
    deliver_due_alerts(database, destination["id"])
    prior_bases, first_count = load_bases(), len(receiver.requests)
    run_fit(database, *schedule_fits(database))
    with contextlib.closing(open_database(database.settings)) as restarted:
        try_refresh_backlog(restarted, datetime.date.today())
        deliver_due_alerts(restarted, destination["id"])
    assert first_count > 0 and load_bases().isdisjoint(prior_bases)
    flags = [(data["patient_key"], data["rule"]) for data in receiver.verify_payloads(destination["secret"])]
    assert len(flags) == len(set(flags))


def test_unexpected_error_shows_as_a_failure(api, database, receiver):
    destination = add_subscription(api, api, receiver.url, min_severity="urgent")
    raise_flag(api, "P1")
    with database.write() as connection:
        connection.execute(update(alert_destinations).values(secret=""))
    deliver_due_alerts(database, destination["id"])
    assert api.get("/subscriptions").json()["items"][0]["error"].startswith("Sending failed")
