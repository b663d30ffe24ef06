"""The API and the dashboard as one web application."""

import contextlib
import socket
from typing import Any, cast

import httpx
import uvicorn
from a2wsgi import ASGIMiddleware, WSGIMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from trajecta.app.api import API_ROOTS, create_api
from trajecta.core.errors import TrajectaError
from trajecta.db.database import Database
from trajecta.erasures.caches import clear_caches_on_erasure
from trajecta.jobs.worker import run_worker
from trajecta.web.middleware import SecurityHeadersMiddleware
from trajecta_dashboard.app import create_dashboard


def _create_transport(api: ASGIApp) -> httpx.BaseTransport:
    """Return an in-process transport through which the dashboard calls `api`, including its middleware."""
    wsgi_app: Any = ASGIMiddleware(cast(Any, api))

    def call_api(environ: dict[str, Any], start_response: Any) -> Any:
        # WSGI expects PATH_INFO as Latin-1 bytes, but httpx passes it decoded, which would corrupt the id "Zoë".
        return wsgi_app(environ | {"PATH_INFO": environ["PATH_INFO"].encode().decode("latin-1")}, start_response)

    return httpx.WSGITransport(app=call_api)


def create_app(database: Database) -> ASGIApp:
    api = create_api(database)
    dashboard: Any = WSGIMiddleware(cast(Any, create_dashboard(_create_transport(api))), workers=20)

    async def dispatch_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_page = scope["type"] == "http" and scope["path"].removeprefix("/").partition("/")[0] not in API_ROOTS
        await (dashboard if is_page else api)(scope, receive, send)

    return SecurityHeadersMiddleware(GZipMiddleware(dispatch_request, compresslevel=3))


def run_server(database: Database, host: str, port: int, banner: str) -> None:
    """Listen, print `banner` with its `{address}` filled in, and serve. On SQLite, also run the worker."""
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        raise TrajectaError(f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and --port.") from None
    # Accepted connections inherit TCP_NODELAY. Without it, each keep-alive response is delayed by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The access log would contain patient ids.
    config = uvicorn.Config(create_app(database), access_log=False, log_config=None, server_header=False)
    print(banner.format(address=f"http://{f'[{host}]' if is_ipv6 else host}:{port}"), flush=True)
    with clear_caches_on_erasure(database), run_worker(database) if database.is_sqlite else contextlib.nullcontext():
        uvicorn.Server(config).run([listener])
