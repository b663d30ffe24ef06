import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request

from trajecta.auth.dependencies import Viewer
from trajecta.feed.repository import load_changes
from trajecta.feed.schemas import Changes
from trajecta.web.dependencies import Db
from trajecta.web.pagination import DEFAULT_LIMIT, Limit, build_request_url
from trajecta.worklist.backlog import try_refresh_backlog

router = APIRouter(tags=["changes"])


FeedCursor = Annotated[
    str, Query(pattern=r"^([0-9]{1,9}-[0-9]{1,9}|now)$", description="By default the start; `now` skips the past.")
]


@router.get("/changes")
def list_changes(
    _: Viewer, request: Request, database: Db, cursor: FeedCursor = "0-0", limit: Limit = DEFAULT_LIMIT
) -> Changes:
    """Oldest first. Following the cursor gives each change once."""
    try_refresh_backlog(database, datetime.date.today())
    with database.read() as connection:
        items, cursor, has_more = load_changes(connection, cursor, limit)
    return Changes(items=items, cursor=cursor, next=build_request_url(request, cursor=cursor) if has_more else None)
