"""Health, readiness and Prometheus metrics. Labels are operation ids, never paths, which hold patient ids."""

import shutil

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from sqlalchemy import func, select

from trajecta.auth.dependencies import Viewer
from trajecta.fits.tables import fits
from trajecta.jobs.heartbeat import list_active_workers
from trajecta.message_queue.repository import count_messages
from trajecta.patients.repository import get_data_revision
from trajecta.web.dependencies import Db

router = APIRouter(tags=["operations"])


@router.get("/health")
async def health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/ready")
def ready(database: Db) -> dict[str, str]:
    """The database answers, and no stalled process blocks writes. Otherwise 503."""
    with database.read() as connection:
        get_data_revision(connection)
    database.check_writable()
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(_: Viewer, request: Request, database: Db) -> Response:
    """Request durations are those of this process. The gauges cover the whole service."""
    registry = CollectorRegistry()
    free_bytes = Gauge("trajecta_data_folder_free_bytes", "Free space in the data directory", registry=registry)
    free_bytes.set(shutil.disk_usage(database.settings.data_dir).free)
    counts = Gauge("trajecta_fits", "Fits", ["programme", "model", "status"], registry=registry)
    with database.read() as connection:
        Gauge("trajecta_workers", "Live workers", registry=registry).set(len(list_active_workers(connection)))
        Gauge("trajecta_queued_messages", "HL7 v2 messages that wait", registry=registry).set(
            count_messages(connection)
        )
        groups = fits.c["programme", "model", "status"]
        for *labels, count in connection.execute(select(*groups, func.count()).group_by(*groups)):
            counts.labels(*labels).set(count)
    content = generate_latest(request.app.state.metrics) + generate_latest(registry)
    return Response(content, media_type=CONTENT_TYPE_LATEST)
