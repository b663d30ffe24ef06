"""The alert pages."""

import pytest

from harness.alerts import run_webhook_receiver
from tests.support.patients import add_cf
from trajecta.alerts.dispatcher import deliver_due_alerts
from trajecta.core.settings import Settings
from trajecta.db.database import open_database


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    opened = open_database(Settings(data_dir=tmp_path_factory.mktemp("alerts"), public_url="http://testserver"))
    yield opened
    opened.close()


def test_admin_adds_a_destination_and_sees_a_subscriber_failing(api, database, open_dashboard):
    admin, viewer = open_dashboard("admin"), open_dashboard("viewer")
    assert "An admin must first add a destination" in viewer.render("/alerts").text
    page = admin.render("/admin/alerts")
    mailbox = {"name": "Team", "address": "team@example.org"}
    assert "TRAJECTA_SMTP_URL" in admin.submit_form(page, "add_destination", mailbox)["error"]
    with run_webhook_receiver() as receiver:
        receiver.get_status = lambda _: 503
        webhook = {"name": "Pager", "kind": "webhook", "address": receiver.url}
        assert "whsec_" in str(admin.submit_form(page, "add_destination", webhook))
        assert (
            viewer.submit_form(viewer.render("/alerts"), "add_subscription", {"min_severity": "urgent"})["error"]
            is None
        )
        add_cf(api, "P1", (95, 92, 94, 60))
        api.get("/worklist")
        deliver_due_alerts(database, 1)
    page = admin.render("/admin/alerts")
    assert "1 alert waiting" in page.text and "status 503" in page.text
    assert admin.submit_form(page, "change_subscription", button="retry")["error"] is None
    assert viewer.submit_form(viewer.render("/alerts"), "change_subscription")["error"] is None
    assert api.get("/subscriptions/all").json()["items"] == []
    assert "whsec_" in str(admin.submit_form(page, "change_destination", button="rotate"))
    assert admin.submit_form(page, "change_destination")["error"] is None
    assert api.get("/subscriptions/destinations").json()["items"] == []
