"""Route parameters that all domains share: the database, row ids and If-Match."""

from typing import Annotated

from fastapi import Depends, Header, Path, Request, Response

from trajecta.core.errors import VersionMismatchError
from trajecta.db.database import Database


async def _get_database(request: Request) -> Database:
    return request.app.state.database


Db = Annotated[Database, Depends(_get_database)]

MAX_ID = 2**31 - 1
Id = Annotated[int, Path(ge=1, le=MAX_ID)]


async def _parse_if_match(
    if_match: Annotated[str | None, Header(description="The ETag, or `version` in quotes, that you last read.")] = None,
) -> int | None:
    if if_match in (None, "*"):
        return None
    try:
        return int(str(if_match).removeprefix("W/").strip('"'))
    except ValueError:
        raise VersionMismatchError("If-Match does not hold an ETag that this service gave.") from None


ExpectedVersion = Annotated[int | None, Depends(_parse_if_match)]


def set_etag(response: Response, version: int) -> None:
    response.headers["ETag"] = f'"{version}"'
