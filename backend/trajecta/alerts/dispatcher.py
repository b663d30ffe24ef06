"""Drains the outbox, with a thread for each destination so that a slow one delays no other."""

import threading

import structlog

from trajecta.alerts import outbox
from trajecta.alerts.channels import DeliveryError, send_alerts
from trajecta.audit.service import record_access
from trajecta.db.database import Database

POLL_SECONDS = 0.5
MAX_DIGEST_ALERTS = 10_000
# Limits one subscription's turn, so that its backlog does not starve the destination's other subscriptions.
MAX_WEBHOOKS_PER_TURN = 50

log = structlog.get_logger(__name__)


def run_dispatcher(database: Database, stopping: threading.Event) -> None:
    threads: dict[int, threading.Thread] = {}
    while not stopping.wait(POLL_SECONDS):
        threads = {key: thread for key, thread in threads.items() if thread.is_alive()}
        try:
            with database.read() as connection:
                due_ids = {row.destination_id for row in outbox.list_due_subscriptions(connection)}
            for key in due_ids - threads.keys():
                threads[key] = threading.Thread(target=_deliver_or_log, args=(database, key), daemon=True)
                threads[key].start()
        except Exception:
            log.exception("could not look for alerts")


def _deliver_or_log(database: Database, destination_id: int) -> None:
    try:
        deliver_due_alerts(database, destination_id)
    except Exception:
        log.exception("could not send alerts", destination=destination_id)


def deliver_due_alerts(database: Database, destination_id: int) -> None:
    with database.read() as connection:
        due = [row for row in outbox.list_due_subscriptions(connection) if row.destination_id == destination_id]
    for subscription in due:
        if subscription.kind == "email":
            _deliver_batch(database, subscription, MAX_DIGEST_ALERTS)
            continue
        for _ in range(MAX_WEBHOOKS_PER_TURN):
            if not _deliver_batch(database, subscription, 1):
                break


def _deliver_batch(database: Database, subscription: outbox.Subscription, limit: int) -> bool:
    """Return whether any alert was delivered. The write lock is not held while sending."""
    lock_name = f"subscription {subscription.id}"
    with database.write_concurrently(lock_name) as connection:
        alerts = outbox.claim_alerts(connection, subscription, limit)
    if not alerts:
        return False
    try:
        with database.read() as connection:
            simulated_keys = outbox.find_simulated_keys(connection, alerts)
        send_alerts(database.settings, subscription, alerts, simulated_keys)
    except Exception as error:
        # An unexpected error must also show as a failure, and not as a subscription with nothing to send.
        is_expected = isinstance(error, DeliveryError)
        reason = str(error) if is_expected else f"Sending failed ({type(error).__name__}). The log says where."
        log.warning(
            "an alert was not delivered",
            destination=subscription.destination_id,
            reason=reason,
            exc_info=not is_expected,
        )
        with database.write_concurrently(lock_name) as connection:
            outbox.record_failure(connection, subscription.id, alerts, reason)
        return False
    record_access(database, subscription.owner, "exported", "send_alerts", {alert.patient for alert in alerts})
    with database.write_concurrently(lock_name) as connection:
        outbox.record_delivery(connection, subscription.id, alerts)
    return True
