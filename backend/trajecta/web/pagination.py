"""Keyset pagination. The cursor is the last item's sort key, so concurrent writes neither skip nor repeat an item."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Depends, Query, Request
from pydantic import BaseModel, Field
from sqlalchemy import Select

from trajecta.web.dependencies import MAX_ID, Db

DEFAULT_LIMIT = 100
Limit = Annotated[int, Query(ge=1, le=1000, description="The maximum number of items per page.")]
Cursor = Annotated[int | None, Query(ge=0, le=MAX_ID, description="From the `next` URL of the previous page.")]


class Page[Item](BaseModel):
    items: list[Item]
    next: str | None = Field(description="The next page's URL, or null on the last page.")


def build_page[Item](
    request: Request, results: Sequence[Item], limit: int, get_cursor: Callable[[Item], object]
) -> Page[Item]:
    """Return the first `limit` of `results`. An extra item in `results` means that a next page exists."""
    items = list(results[:limit])
    if len(results) <= limit:
        return Page(items=items, next=None)
    return Page(items=items, next=build_request_url(request, cursor=get_cursor(items[-1])))


@dataclass(frozen=True)
class _Paginator:
    request: Request
    database: Db
    cursor: Cursor = None
    limit: Limit = DEFAULT_LIMIT

    def slice_page[Item](self, items: Sequence[Item]) -> Page[Item]:
        """Return the page of `items`, which are in ascending order of their `id`, that follows the cursor."""
        get_id = attrgetter("id")
        remaining = [item for item in items if get_id(item) > (self.cursor or 0)]
        return build_page(self.request, remaining, self.limit, get_id)

    def load_page[Item](self, query: Select[Any], schema: type[Item], *, ascending: bool = False) -> Page[Item]:
        """Return a page of `query`, which selects the fields of `schema`, ordered by its `id` column."""
        row_id = query.selected_columns.id
        is_next = row_id > (self.cursor or 0) if ascending else row_id < (self.cursor or MAX_ID)
        query = query.where(is_next).order_by(row_id if ascending else row_id.desc()).limit(self.limit + 1)
        with self.database.read() as connection:
            items = [schema(**row) for row in connection.execute(query).mappings()]
        return build_page(self.request, items, self.limit, attrgetter("id"))


Paginator = Annotated[_Paginator, Depends()]


def build_request_url(request: Request, **parameters: object) -> str:
    """Return the request's URL with the query `parameters` replaced. The path is percent-encoded again."""
    query = request.scope["query_string"].decode("latin-1")
    url = request.base_url.replace(path=quote(request.scope["path"]), query=query)
    return str(url.include_query_params(**parameters))
