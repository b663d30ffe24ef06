"""Sends alerts as a Standard Webhooks request or an e-mail digest. Neither has a patient's id, name or values."""

import contextlib
import datetime
import functools
import json
import smtplib
import ssl
from collections.abc import Sequence, Set
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from urllib.parse import unquote, urlsplit

import httpx
from standardwebhooks import Webhook

from trajecta.alerts.outbox import Alert, Subscription
from trajecta.core.encryption import DecryptionError, decrypt_secret
from trajecta.core.settings import LOOPBACK_HOSTS, Settings
from trajecta.db.base import get_utc_now
from trajecta.patients.keys import format_patient_key

TIMEOUT_SECONDS = 15  # Standard Webhooks recommends 15 to 30
SECRET_OVERLAP = datetime.timedelta(hours=24)
MAX_DIGEST_LINKS = 50  # for each severity
# The heading of each section of a digest, and the e-mail's subject if that section is the first.
_SECTIONS = {
    "urgent": ("Urgent", "new urgent flags"),
    "review": ("For review", "new flags for review"),
    "simulated": ("Simulated patients (test data, no clinical action needed)", "TEST, simulated patients only"),
}


class DeliveryError(Exception):
    """The message is stored and shown, so it holds no URL and no text from the destination."""


@functools.cache
def get_tls_context() -> ssl.SSLContext:
    """Trust the system's certificate authorities, which include a hospital's own, as well as httpx's."""
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context


def _describe_connection_error(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if cause:
        return "The destination's TLS certificate is untrusted, expired or for another host."
    return f"The connection failed ({type(error).__name__})."


def find_missing_setting(settings: Settings, kind: str) -> str | None:
    names = ["public_url", *(["smtp_url", "smtp_sender"] if kind == "email" else [])]
    return next((f"TRAJECTA_{name.upper()}" for name in names if not getattr(settings, name)), None)


def send_alerts(
    settings: Settings, subscription: Subscription, alerts: Sequence[Alert], simulated_keys: Set[int]
) -> None:
    """Raise DeliveryError unless the destination has accepted `alerts`."""
    if name := find_missing_setting(settings, subscription.kind):
        raise DeliveryError(f"{name} is not set.")
    try:
        if subscription.kind == "email":
            _send_email(settings, _build_digest(settings, subscription.address, alerts, simulated_keys))
        else:
            for alert in alerts:
                _post_webhook(settings, subscription, alert, alert.patient in simulated_keys)
    except smtplib.SMTPAuthenticationError:
        raise DeliveryError("The mail server refused the user name or password in TRAJECTA_SMTP_URL.") from None
    except smtplib.SMTPResponseException as error:
        raise DeliveryError(f"The mail server answered with status {error.smtp_code}.") from None
    except smtplib.SMTPRecipientsRefused:
        raise DeliveryError("The mail server refused the address.") from None
    except smtplib.SMTPNotSupportedError:
        raise DeliveryError("The mail server does not offer STARTTLS or authentication.") from None
    except httpx.TimeoutException, TimeoutError:
        raise DeliveryError(f"No response within {TIMEOUT_SECONDS} seconds.") from None
    except (httpx.HTTPError, OSError, UnicodeError) as error:
        raise DeliveryError(_describe_connection_error(error)) from None
    except DecryptionError as error:
        raise DeliveryError(str(error)) from None


def _build_link(settings: Settings, alert: Alert) -> str:
    return f"{settings.public_url}/patients/{format_patient_key(alert.patient)}"


def _list_secrets(settings: Settings, subscription: Subscription) -> list[str]:
    secrets = [decrypt_secret(settings, subscription.secret)]
    if subscription.rotated_at and get_utc_now() - subscription.rotated_at < SECRET_OVERLAP:
        # A rotation is also the remedy for a secret that cannot be decrypted.
        with contextlib.suppress(DecryptionError):
            secrets.append(decrypt_secret(settings, subscription.previous_secret))
    return secrets


def _post_webhook(settings: Settings, subscription: Subscription, alert: Alert, is_simulated: bool) -> None:
    data: dict[str, object] = {"patient_key": format_patient_key(alert.patient), "url": _build_link(settings, alert)}
    data |= {"programme": alert.programme, "rule": alert.rule, "severity": alert.severity, "simulated": is_simulated}
    body, now = (
        json.dumps({"type": "flag.raised", "timestamp": alert.raised_at.isoformat(), "data": data}),
        get_utc_now(),
    )
    signatures = (Webhook(secret).sign(alert.message_id, now, body) for secret in _list_secrets(settings, subscription))
    headers = {
        "content-type": "application/json",
        "webhook-id": alert.message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signatures),
    }
    # Streaming leaves the response body unread, whatever its size.
    with (
        httpx.Client(verify=get_tls_context(), timeout=TIMEOUT_SECONDS, follow_redirects=False) as client,
        client.stream("POST", subscription.address, content=body, headers=headers) as response,
    ):
        if not response.is_success:
            hint = " Redirects are not followed." if response.is_redirect else ""
            raise DeliveryError(f"The destination answered with status {response.status_code}.{hint}")


def _build_digest(
    settings: Settings, recipient: str, alerts: Sequence[Alert], simulated_keys: Set[int]
) -> EmailMessage:
    """Each patient is listed once: as simulated, or else under their highest severity."""
    sections = {_build_link(settings, alert): "review" for alert in alerts}
    sections |= {_build_link(settings, alert): "urgent" for alert in alerts if alert.severity == "urgent"}
    sections |= {_build_link(settings, alert): "simulated" for alert in alerts if alert.patient in simulated_keys}
    subject = next(subject for section, (_, subject) in _SECTIONS.items() if section in sections.values())
    paragraphs = ["Trajecta has raised new flags. Each link opens one patient, after you sign in."]
    for section, (heading, _) in _SECTIONS.items():
        if links := [link for link in sections if sections[link] == section]:
            remainder = [f"and {len(links) - MAX_DIGEST_LINKS:,} more"] if len(links) > MAX_DIGEST_LINKS else []
            paragraphs.append("\n".join([f"{heading}:", *links[:MAX_DIGEST_LINKS], *remainder]))
    paragraphs.append(f"Worklists: {settings.public_url}/\nChange your alerts: {settings.public_url}/alerts")
    message = EmailMessage()
    message["Subject"] = f"Trajecta: {subject}"
    message["From"], message["To"], message["Date"] = settings.smtp_sender, recipient, formatdate()
    message["Message-ID"] = make_msgid(domain=str(settings.smtp_sender).rpartition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content("\n\n".join(paragraphs))
    return message


def _send_email(settings: Settings, message: EmailMessage) -> None:
    url, context = urlsplit(str(settings.smtp_url)), get_tls_context()
    connect = functools.partial(smtplib.SMTP_SSL, context=context) if url.scheme == "smtps" else smtplib.SMTP
    with connect(str(url.hostname), url.port or 0, timeout=TIMEOUT_SECONDS) as client:
        client.ehlo_or_helo_if_needed()
        # Many servers offer AUTH only after STARTTLS, on loopback too.
        needs_tls = url.hostname not in LOOPBACK_HOSTS or (url.username and not client.has_extn("auth"))
        if url.scheme == "smtp" and needs_tls:
            client.starttls(context=context)
        if url.username:
            client.login(unquote(url.username), unquote(url.password or ""))
        client.send_message(message)
