"""`POST /fhir/TYPE/_search`, which FHIR defines as equivalent to `GET /fhir/TYPE`."""

import re
from urllib.parse import quote_from_bytes

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from trajecta.core.errors import MalformedRequestError
from trajecta.web.limits import limit_body_size

MAX_FORM_BYTES = 100_000
_FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"
_SEARCH_PATH = re.compile(r"(/fhir/[A-Za-z]+)/_search")


class PostSearchMiddleware:
    """Rewrite the request as a GET, so that it has the same validation, role check and audit entry."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and (match := _SEARCH_PATH.fullmatch(scope["path"])):
            request = Request(scope, limit_body_size(Request(scope), receive, MAX_FORM_BYTES))
            body = await request.body()
            if body and not request.headers.get("Content-Type", "").startswith(_FORM_MEDIA_TYPE):
                raise MalformedRequestError(f"The body of _search must have the Content-Type {_FORM_MEDIA_TYPE}.")
            query = b"&".join(filter(None, [scope["query_string"], quote_from_bytes(body, "&=%+").encode()]))
            scope.update(method="GET", path=match[1], raw_path=match[1].encode(), query_string=query)
        await self.app(scope, receive, send)
