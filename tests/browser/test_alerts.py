"""From a laboratory result to the patient's page, through an alert and single sign-on."""

import contextlib
import re

from hl7.client import MLLPClient
from playwright.sync_api import expect

from harness.alerts import build_recurrence_message, run_mail_server, run_webhook_receiver
from harness.browser import DESKTOP, click_control, fill_fields, navigate_to, wait_for_render
from harness.hl7 import get_ack_code
from harness.oidc import Provider, run_provider, sign_in_at_provider
from harness.service import find_free_port, issue_token, run_server, wait_until
from trajecta.alerts.tables import alert_outbox
from trajecta.core.settings import Settings
from trajecta.db.database import open_database

PATIENT_ID = "zqx-1"


def open_link(page, url, account):
    page.goto(url)
    page.get_by_role("link", name="Continue with your hospital account").click()
    sign_in_at_provider(page, account)
    page.wait_for_url(url)
    return wait_for_render(page)


def test_result_raises_an_alert_whose_link_opens_the_patient_in_their_centre_only(browser, tmp_path, assert_accessible):
    port, provider_port, mllp_port, smtp_port = (find_free_port() for _ in range(4))
    url = f"http://127.0.0.1:{port}"
    mail = {"smtp_url": f"smtp://127.0.0.1:{smtp_port}", "smtp_sender": "trajecta@example.org"}
    settings = Settings(data_dir=tmp_path / "data", **Provider(provider_port).settings | mail | {"public_url": url})
    with (
        contextlib.closing(open_database(settings)) as database,
        run_server(settings, options=["--mllp-port", str(mllp_port), "--mllp-centre", "Leeds"], port=port) as server,
        run_provider(url, port=provider_port) as provider,
        server.create_client(issue_token(database, "admin")) as api,
        run_webhook_receiver() as receiver,
        run_mail_server(smtp_port) as messages,
        browser.new_context(base_url=url, viewport=DESKTOP) as leeds_context,
        browser.new_context(base_url=url, viewport=DESKTOP) as york_context,
    ):
        patient = {"patient_id": PATIENT_ID, "centre": "Leeds", "surgery_date": "2023-01-01"}
        api.post("/patients", json=patient).raise_for_status()
        api.get("/worklist").raise_for_status()
        leeds, york = leeds_context.new_page(), york_context.new_page()
        for centre, page, kind, address in (
            ("Leeds", leeds, "email", "leeds@example.org"),
            ("York", york, "webhook", receiver.url),
        ):
            destination = {"name": centre, "kind": kind, "address": address, "centres": [centre]}
            api.post("/subscriptions/destinations", json=destination).raise_for_status()
            provider.set_account(centre, preferred_username=centre, roles=["clinician"], centres=[centre])
            click_control(fill_fields(open_link(page, f"{url}/alerts", centre), {"Send to": centre}), "Subscribe")
            expect(page.get_by_text("Nothing sent yet")).to_be_visible()
        assert_accessible(leeds)
        leeds_context.clear_cookies()

        with MLLPClient("127.0.0.1", mllp_port) as laboratory:
            assert get_ack_code(laboratory.send_message(build_recurrence_message(PATIENT_ID)).decode()) == "AA"
        [message] = wait_until(lambda: messages, 30)
        assert PATIENT_ID not in message.as_string()
        [link] = (line for line in message.get_content().splitlines() if line.startswith(f"{url}/patients/"))
        expect(open_link(leeds, link, "Leeds").get_by_role("heading", level=1)).to_have_text(PATIENT_ID)
        expect(leeds.get_by_text(re.compile("recurrence", re.IGNORECASE)).first).to_be_visible()

        def is_outbox_empty():
            with database.read() as connection:
                return connection.execute(alert_outbox.select()).first() is None

        wait_until(is_outbox_empty, 30)
        assert receiver.requests == []
        expect(navigate_to(york, link.removeprefix(url)).get_by_role("heading", level=1)).to_have_text("Not found")
        for path in ("/worklists/prostate", "/patients", "/alerts"):
            assert PATIENT_ID not in navigate_to(york, path).content()
        assert york.request.get("/api/v1/changes").json()["items"] == []
