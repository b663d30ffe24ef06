"""The transactional outbox. An alert is deleted only after its destination has accepted it."""

import datetime
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, delete, exists, insert, select, sql, update

from trajecta.alerts.tables import alert_destinations, alert_outbox, subscriptions
from trajecta.auth.repository import load_owner_scope
from trajecta.db.base import get_utc_now
from trajecta.db.policies import match_patient, patient_scopes
from trajecta.db.scope import AccessScope
from trajecta.patients.repository import PATIENT_EXISTS, iter_records
from trajecta.patients.tables import patient_fields, patients

# Another worker, or this one after a crash, sends a claimed alert again when its lease expires.
LEASE = datetime.timedelta(seconds=30)
FIRST_RETRY_SECONDS = 5
MAX_RETRY_SECONDS = 3600
# A sender may create a patient with no centre. Their alerts wait this long for an admin to assign one.
MAX_CENTRE_WAIT = datetime.timedelta(days=7)
CENTRE_RECHECK_INTERVAL = datetime.timedelta(minutes=5)
_ALERT = alert_outbox.c

type Subscription = Row[*tuple[Any, ...]]  # with its destination's columns
type Alert = Row[*tuple[Any, ...]]


def enqueue_alerts(connection: Connection, flags: Sequence[Mapping[str, Any]]) -> None:
    """Queue `flags` for each subscription that selects them. The owner's scope is applied when they are sent."""
    subscribers = connection.execute(select(subscriptions)).all() if flags else []
    message_ids = [f"msg_{uuid.uuid4().hex}" for _ in flags]
    rows = [
        {name: flag[name] for name in ("patient", "programme", "rule", "severity")}
        | {"subscription_id": subscriber.id, "message_id": message_id, "failure_count": 0}
        | dict.fromkeys(("raised_at", "next_attempt_at"), flag["at"])
        for flag, message_id in zip(flags, message_ids, strict=True)
        for subscriber in subscribers
        if subscriber.programme in (None, flag["programme"]) and flag["severity"] in ("urgent", subscriber.min_severity)
    ]
    if rows:
        connection.execute(insert(alert_outbox), rows)


def intersect_scopes(first: AccessScope, second: AccessScope) -> AccessScope | None:
    """Return the scope of the patients' centres and programmes that are in both, or None if there are none."""
    centres = tuple(filter(second.includes_centre, first.centres or second.centres))
    programmes = tuple(name for name in first.programmes or second.programmes if second.includes_any_programme([name]))
    is_disjoint = (first.centres and not centres) or (first.programmes and not programmes)
    return None if is_disjoint else AccessScope(centres, programmes)


def load_delivery_scope(connection: Connection, subscription: Subscription) -> AccessScope | None:
    """Return the scope that the owner and the destination share now. None means that nothing is sent."""
    scope = load_owner_scope(connection, subscription.user_id, subscription.credential_id)
    scope = scope and intersect_scopes(scope, AccessScope.from_json(subscription.scope))
    selection = AccessScope(programmes=(subscription.programme,) if subscription.programme else ())
    return scope and intersect_scopes(scope, selection)


def _is_within_digest_interval(subscription: Subscription, now: datetime.datetime) -> bool:
    minutes, last_sent_at = subscription.digest_minutes, subscription.last_sent_at
    return bool(minutes and last_sent_at and now - last_sent_at < datetime.timedelta(minutes=minutes))


def list_due_subscriptions(connection: Connection) -> list[Subscription]:
    """An urgent alert does not wait for the digest interval."""
    now = get_utc_now()
    has_due_alert = exists().where(_ALERT.subscription_id == subscriptions.c.id, _ALERT.next_attempt_at <= now)
    columns = alert_destinations.c["kind", "address", "secret", "scope", "previous_secret", "rotated_at"]
    query = select(subscriptions, *columns, has_due_alert.where(_ALERT.severity == "urgent").label("is_urgent"))
    rows = connection.execute(query.join(alert_destinations).where(has_due_alert).order_by(subscriptions.c.id))
    return [row for row in rows if row.is_urgent or not _is_within_digest_interval(row, now)]


def claim_alerts(connection: Connection, subscription: Subscription, limit: int) -> list[Alert]:
    """Lease up to `limit` due alerts. Delete the earlier ones that are outside the delivery scope now."""
    now, scope = get_utc_now(), load_delivery_scope(connection, subscription)
    is_due = (_ALERT.subscription_id == subscription.id) & (_ALERT.next_attempt_at <= now)
    is_visible = sql.and_(
        sql.false() if scope is None else exists().where(patients.c.key == _ALERT.patient, PATIENT_EXISTS),
        match_patient(_ALERT.patient, scope) if scope and scope.is_restricted else sql.true(),
    )
    # A patient in two programmes has flags of both.
    if programmes := AccessScope.from_json(subscription.scope).programmes:
        is_visible &= _ALERT.programme.in_(programmes)
    is_digest = subscription.kind == "email"
    order = *[_ALERT.severity != "urgent"] * is_digest, _ALERT.next_attempt_at, _ALERT.id
    alerts = connection.execute(select(alert_outbox).where(is_due, is_visible).order_by(*order).limit(limit)).all()
    is_earlier = _ALERT.next_attempt_at <= (alerts[-1].next_attempt_at if len(alerts) == limit else now)
    is_excluded = is_due & is_earlier & ~is_visible
    if scope and scope.centres:
        has_no_centre = exists().where(patient_scopes.c.patient == _ALERT.patient, patient_scopes.c.centre.is_(None))
        is_awaiting_centre = has_no_centre & (_ALERT.raised_at > now - MAX_CENTRE_WAIT)
        postponement = update(alert_outbox).where(is_excluded, is_awaiting_centre)
        connection.execute(postponement.values(next_attempt_at=now + CENTRE_RECHECK_INTERVAL))
        # On PostgreSQL, a worklist refresh can commit an alert between the update and the delete.
        is_excluded &= ~is_awaiting_centre
    connection.execute(delete(alert_outbox).where(is_excluded))
    # The urgent alert that made the subscription due may have been outside the scope.
    if _is_within_digest_interval(subscription, now) and all(alert.severity != "urgent" for alert in alerts):
        return []
    is_claimed = _ALERT.id.in_([alert.id for alert in alerts])
    connection.execute(update(alert_outbox).where(is_claimed).values(next_attempt_at=now + LEASE))
    return list(alerts)


def find_simulated_keys(connection: Connection, alerts: Sequence[Alert]) -> set[int]:
    """Return the keys of the simulated patients in `alerts`. Only records that have the field are loaded."""
    fields, keys = patient_fields.c, {alert.patient for alert in alerts}
    candidate_keys = select(fields.patient).where(fields.patient.in_(keys), fields.name == "simulated")
    records = iter_records(connection, patients.c.key.in_(candidate_keys))
    return {record.key for record in records if record.details.simulated}


def record_delivery(connection: Connection, subscription_id: int, alerts: Sequence[Alert]) -> None:
    connection.execute(delete(alert_outbox).where(_ALERT.id.in_([alert.id for alert in alerts])))
    connection.execute(update(subscriptions).filter_by(id=subscription_id).values(last_sent_at=get_utc_now()))


def record_failure(connection: Connection, subscription_id: int, alerts: Sequence[Alert], error: str) -> None:
    """Postpone the subscription's due alerts with exponential backoff.

    `alerts` go behind the others, so that one that the destination always rejects does not block them.
    """
    now = get_utc_now()
    delay_seconds = min(FIRST_RETRY_SECONDS * 2 ** min(alert.failure_count for alert in alerts), MAX_RETRY_SECONDS)
    statement = update(alert_outbox).filter_by(subscription_id=subscription_id)
    statement = statement.values(failure_count=_ALERT.failure_count + 1, error=error)
    for condition, seconds in (
        (_ALERT.next_attempt_at <= now, delay_seconds),
        (_ALERT.id.in_([alert.id for alert in alerts]), delay_seconds + 1),
    ):
        connection.execute(statement.where(condition).values(next_attempt_at=now + datetime.timedelta(seconds=seconds)))
