"""Certificate checks of the HTTPS and SMTP channels, against a test authority."""

import re
import ssl

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from harness.alerts import add_subscription, run_mail_server, run_webhook_receiver
from harness.service import find_free_port
from tests.support.alerts import list_received_keys, make_due, raise_flag
from trajecta.alerts import channels
from trajecta.alerts.dispatcher import deliver_due_alerts


@pytest.fixture
def create_server_context(tmp_path, monkeypatch):
    """Return a function that builds a server's TLS context. Trajecta trusts one test authority."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))

    def create_context(is_trusted=True, host="127.0.0.1"):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        (authority if is_trusted else trustme.CA()).issue_cert(host).configure_cert(context)
        return context

    channels.get_tls_context.cache_clear()
    yield create_context
    channels.get_tls_context.cache_clear()


def test_https_webhook_needs_a_trusted_certificate_for_its_host(api, database, create_server_context):
    with (
        run_webhook_receiver(create_server_context()) as trusted,
        run_webhook_receiver(create_server_context(is_trusted=False)) as untrusted,
        run_webhook_receiver(create_server_context(host="other.test")) as misnamed,
    ):
        destinations = [add_subscription(api, api, server.url) for server in (trusted, untrusted, misnamed)]
        key = raise_flag(api, "P1")
        for destination in destinations:
            deliver_due_alerts(database, destination["id"])
    assert list_received_keys(trusted, destinations[0]) == {key}
    assert untrusted.requests == misnamed.requests == []
    errors = [item["error"] or "" for item in api.get("/subscriptions").json()["items"]]
    assert ["TLS certificate" in error for error in errors] == [False, True, True]


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_mail_needs_tls_with_a_trusted_certificate_before_the_login(
    api, database, create_server_context, scheme, monkeypatch
):
    destination, logins = add_subscription(api, api, "team@example.org"), []
    raise_flag(api, "P1")

    def check_login(_server, _session, _envelope, _mechanism, credentials):
        logins.append(credentials)
        return AuthResult(success=credentials == (b"lab@x", b"p:w"), handled=False)

    def deliver_mail(context, password="p%3Aw"):
        """Return the subscription's error, and the number of messages received."""
        port, is_starttls = find_free_port(), scheme == "smtp" and context is not None
        options = {"tls_context" if is_starttls else "ssl_context": context, "auth_require_tls": is_starttls}
        url = f"{scheme}://lab%40x:{password}@127.0.0.1:{port}"
        monkeypatch.setattr(database, "settings", database.settings.model_copy(update={"smtp_url": url}))
        make_due(database)
        with run_mail_server(port, authenticator=check_login, **options) as messages:
            deliver_due_alerts(database, destination["id"])
        return api.get("/subscriptions").json()["items"][0]["error"], len(messages)

    with monkeypatch.context() as patch:
        patch.setattr(channels, "LOOPBACK_HOSTS", ())
        assert re.search("does not offer STARTTLS|connection failed", deliver_mail(None)[0])
    assert "TLS certificate" in deliver_mail(create_server_context(is_trusted=False))[0]
    assert "TLS certificate" in deliver_mail(create_server_context(host="other.test"))[0]
    assert logins == []
    assert "user name or password" in deliver_mail(create_server_context(), "wrong")[0]
    assert deliver_mail(create_server_context()) == (None, 1)
