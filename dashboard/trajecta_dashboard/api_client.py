"""The dashboard's only data source: the REST API, called as the signed-in user."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

import flask
import httpx

API_ROOT = "/api/v1"
SIGN_IN_COOKIE = "trajecta_sign_in"
TRANSPORT_KEY = "trajecta.transport"  # in the WSGI environ

type Json = Any


class ApiError(Exception):
    """An error to show to the user. The message may contain patient data, so it must not be logged."""

    def __init__(self, status: int, detail: str, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.fields = fields or {}


def build_url(*segments: object, **query: Any) -> str:
    """Return a relative URL. Each segment is percent-encoded, slashes included. Empty parameters are omitted."""
    parameters = {name: value for name, value in query.items() if value not in (None, "", [])}
    path = "/" + "/".join(quote(str(segment), safe="") for segment in segments)
    return f"{path}?{urlencode(parameters, doseq=True)}" if parameters else path


@dataclass(frozen=True)
class ApiClient:
    client: httpx.Client

    def get_json(self, *segments: object, **query: Any) -> Json:
        return self.send_json("GET", build_url(*segments, **query))

    def iterate_pages(self, *segments: object, **query: Any) -> Iterator[Json]:
        yield (page := self.get_json(*segments, limit=1000, **query))
        while page["next"]:
            yield (page := self.send_json("GET", page["next"]))

    def iterate_items(self, *segments: object, **query: Any) -> Iterator[Json]:
        """Yield the items of every page of a paginated list."""
        for page in self.iterate_pages(*segments, **query):
            yield from page["items"]

    def send_json(self, method: str, url: str, body: Json = None, *, version: object = None) -> Json:
        """Return the JSON response. version is sent as If-Match, so that a concurrent change gives a 412."""
        response = self.send_request(method, url, body, version=version)
        return response.json() if response.content else {}

    def send_request(self, method: str, url: str, body: Json = None, *, version: object = None) -> httpx.Response:
        """Return the raw response. Raise ApiError for a 4xx or 5xx status."""
        headers = {} if version is None else {"If-Match": f'"{version}"'}
        response = self.client.request(method, url, json=body, headers=headers)
        if response.is_error:
            problem = response.json()
            fields = {error["field"]: error["reason"] for error in problem.get("errors", [])}
            raise ApiError(response.status_code, problem["detail"], fields)
        return response


def create_api_client(is_background: bool = False) -> ApiClient:
    """Return a client that is authenticated by the sign-in cookie of the current Flask request.

    With is_background, its requests do not reset the idle timeout.
    """
    token = flask.request.cookies.get(SIGN_IN_COOKIE, "")
    return ApiClient(
        httpx.Client(
            transport=flask.request.environ[TRANSPORT_KEY],
            base_url=f"http://api{API_ROOT}",
            headers={"Authorization": f"Bearer {quote(token)}"}
            | ({"X-Background-Request": "1"} if is_background else {}),
            trust_env=False,
        )
    )
