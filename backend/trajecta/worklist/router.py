import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from trajecta.auth.dependencies import Viewer
from trajecta.web.dependencies import Db
from trajecta.web.pagination import build_request_url
from trajecta.worklist import service
from trajecta.worklist.schemas import (
    IdList,
    MatchedIds,
    PagedSelection,
    PastedText,
    Selection,
    Worklist,
    WorklistSummary,
)

router = APIRouter(tags=["worklist"])


@router.get("/worklist")
def read_worklist(_: Viewer, selection: Annotated[PagedSelection, Query()], request: Request, database: Db) -> Worklist:
    """One row for each patient in each of their programmes."""
    return service.get_page(database, selection, lambda cursor: build_request_url(request, offset=0, cursor=cursor))


@router.get("/worklist/summary")
def read_worklist_summary(_: Viewer, database: Db, ids: Annotated[IdList, Query()] = "") -> WorklistSummary:
    """Each programme's counts and the text of its rules. With `ids`, the counts are of those patients."""
    return service.get_summary(database, ids)


@router.post("/worklist/match-ids")
def match_patient_ids(body: PastedText, _: Viewer, unkeyed_database: Db) -> MatchedIds:
    """Finds the patient ids in pasted text. In whole rows, only the id column counts. Nothing is stored."""
    # A parameter named `database` would claim an Idempotency-Key in the refresh, which other requests share.
    return service.match_patient_ids(unkeyed_database, body.text)


@router.get("/worklist.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def download_worklist(_: Viewer, selection: Annotated[Selection, Query()], database: Db) -> Response:
    """Responds with 409 while a large change is being processed, since the file would omit patients."""
    today = datetime.date.today()
    text = service.export_csv(database, selection, today)
    # The byte order mark makes Excel read it as UTF-8.
    headers = {"Content-Disposition": f'attachment; filename="worklist-{today}.csv"'}
    return Response(text.encode("utf-8-sig"), media_type="text/csv", headers=headers)
