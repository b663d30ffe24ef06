from fastapi import APIRouter

from trajecta.alerts import service
from trajecta.alerts.schemas import CreatedDestination, Destination, NewDestination, NewSubscription, Subscription
from trajecta.auth.dependencies import Admin, UnrestrictedAdmin, Viewer
from trajecta.idempotency.middleware import SECRET_TAG
from trajecta.web.dependencies import Db, Id
from trajecta.web.pagination import Page, Paginator

router = APIRouter(prefix="/subscriptions", tags=["alerts"])


@router.get("/destinations")
def list_alert_destinations(caller: Viewer, database: Db, paginator: Paginator) -> Page[Destination]:
    """Those that you may subscribe to. An admin of all centres gets all."""
    with database.read() as connection:
        return paginator.slice_page(service.list_destinations(connection, caller))


@router.post("/destinations", status_code=201, tags=[SECRET_TAG])
def add_alert_destination(caller: UnrestrictedAdmin, body: NewDestination, database: Db) -> CreatedDestination:
    with database.write() as connection:
        return service.create_destination(connection, caller, body)


@router.post("/destinations/{destination_id}/secrets", status_code=201, tags=[SECRET_TAG])
def rotate_alert_secret(destination_id: Id, caller: UnrestrictedAdmin, database: Db) -> CreatedDestination:
    """Replaces a webhook's signing secret. For 24 hours, each alert also has a signature with the previous one."""
    with database.write() as connection:
        return service.rotate_secret(connection, caller, destination_id)


@router.delete("/destinations/{destination_id}", status_code=204)
def delete_alert_destination(destination_id: Id, _: UnrestrictedAdmin, database: Db) -> None:
    """Also deletes its subscriptions and their unsent alerts."""
    with database.write() as connection:
        service.delete_destination(connection, destination_id)


@router.get("")
def list_own_subscriptions(caller: Viewer, database: Db, paginator: Paginator) -> Page[Subscription]:
    with database.read() as connection:
        return paginator.slice_page(service.list_subscriptions(connection, caller))


@router.get("/all")
def list_all_subscriptions(_: Admin, database: Db, paginator: Paginator) -> Page[Subscription]:
    """The subscriptions of every user and token that you manage, with their failing deliveries."""
    with database.read() as connection:
        return paginator.slice_page(service.list_subscriptions(connection, None))


@router.post("", status_code=201)
def add_subscription(caller: Viewer, body: NewSubscription, database: Db) -> Subscription:
    """Sends each flag that is raised from now on, for the patients whom you can see when it is sent."""
    with database.write() as connection:
        return service.create_subscription(connection, caller, body)


@router.delete("/{subscription_id}", status_code=204)
def delete_subscription(subscription_id: Id, caller: Viewer, database: Db) -> None:
    """For its owner or an admin. Also deletes its unsent alerts."""
    with database.write() as connection:
        service.delete_subscription(connection, caller, subscription_id)


@router.post("/{subscription_id}/retries", status_code=204)
def retry_subscription(subscription_id: Id, caller: Admin, database: Db) -> None:
    """Makes its failing alerts due now."""
    with database.write() as connection:
        service.schedule_retry(connection, caller, subscription_id)
