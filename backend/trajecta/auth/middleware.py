"""Authenticate each API request before its body is read, and apply the rate, size and concurrency limits."""

import contextlib
import time

import structlog
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trajecta.auth.repository import authenticate_secret, compute_sha256, record_activity
from trajecta.auth.roles import Caller
from trajecta.core.errors import AuthenticationError, AuthorizationError, TrajectaError
from trajecta.db.database import OPTIONAL_WRITE_TIMEOUT_SECONDS, Database, is_outage
from trajecta.db.scope import UNRESTRICTED, use_scope
from trajecta.web.concurrency import POSTGRESQL_SLOT_COUNT, SQLITE_SLOT_COUNT, acquire_request_slot, get_arrival_time
from trajecta.web.errors import build_error_response
from trajecta.web.limits import SIGN_INS_PER_SECOND, RateLimiter, get_max_body_bytes, limit_body_size

OIDC_CALLBACK_PATH = "/api/v1/sign-in/oidc/callback"
SMART_CALLBACK_PATH = "/smart/callback"
SIGN_IN_PATHS = frozenset(
    {"/api/v1/sign-in", "/api/v1/sign-in/oidc", OIDC_CALLBACK_PATH, "/smart/launch", SMART_CALLBACK_PATH}
)
PUBLIC_PATHS = SIGN_IN_PATHS | {
    "/health",
    "/ready",
    "/openapi.json",
    "/docs",
    "/fhir/metadata",
    "/api/v1/sign-in/methods",
}
# All that is open to a user who must still enrol a second factor.
_ENROLMENT_PATHS = frozenset({"/api/v1/me", "/api/v1/me/second-factor", "/api/v1/sign-out"})
DOCS_ASSETS_PATH = "/docs/assets"
SIGN_IN_COOKIE = "trajecta_sign_in"
# A cross-site request can include the cookie, but not this header.
CSRF_HEADER = "X-Requested-With"
# Marks polling, which does not reset the idle timeout.
BACKGROUND_HEADER = "X-Background-Request"
MAX_ACTIVITY_INTERVAL_SECONDS = 60
MAX_RECENT_LOOKUPS = 1000
_READ_METHODS = ("GET", "HEAD")

log = structlog.get_logger(__name__)


def get_request_secret(request: Request) -> str:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        secret = request.cookies.get(SIGN_IN_COOKIE, "")
        if secret and request.method not in _READ_METHODS and CSRF_HEADER not in request.headers:
            raise AuthorizationError(f"A change made with the sign-in cookie needs the {CSRF_HEADER} header.")
    if not secret.strip():
        raise AuthenticationError("Send a token as 'Authorization: Bearer TOKEN', or sign in.")
    return secret.strip()


def set_sign_in_cookie(request: Request, response: Response, secret: str) -> None:
    response.set_cookie(SIGN_IN_COOKIE, secret, httponly=True, samesite="lax", secure=request.url.scheme == "https")


class AuthMiddleware:
    def __init__(self, app: ASGIApp, database: Database) -> None:
        self.app, self.database = app, database
        self.request_limiter = RateLimiter(database.settings.requests_per_second)
        self.sign_in_limiter = RateLimiter(SIGN_INS_PER_SECOND)
        self.slot_count = SQLITE_SLOT_COUNT if database.is_sqlite else POSTGRESQL_SLOT_COUNT
        self.recent_lookups: dict[tuple[str, bool], tuple[float, Caller]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        # FHIR clients post a Bundle to the base URL with or without a trailing slash, and not all follow a redirect.
        if scope["path"] == "/fhir/":
            scope["path"] = "/fhir"
        request = Request(scope)
        has_response_started = False

        async def track_and_send(message: Message) -> None:
            nonlocal has_response_started
            has_response_started = True
            await send(message)

        try:
            is_public = scope["path"] in PUBLIC_PATHS or scope["path"].startswith(f"{DOCS_ASSETS_PATH}/")
            secret = None if is_public else get_request_secret(request)
            is_write = request.method not in _READ_METHODS
            # Public routes skip the concurrency limit, since a slow client could hold a slot with no credential.
            async with acquire_request_slot(self.slot_count, is_write) if secret else contextlib.nullcontext():
                caller = await self._authenticate_request(request, secret) if secret else None
                if caller:
                    request.state.caller = caller
                    self.request_limiter.count_request(caller.credential_id)
                elif request.method == "POST" or scope["path"] in SIGN_IN_PATHS:
                    self.sign_in_limiter.count_request(request.client and request.client.host)
                receive = limit_body_size(request, receive, get_max_body_bytes(request, self.database.settings))
                with use_scope(caller.scope if caller else UNRESTRICTED):
                    await self.app(scope, receive, track_and_send)
        except Exception as error:
            # The server then drops the connection, so that a truncated download is not taken as complete.
            if has_response_started:
                raise
            if not isinstance(error, TrajectaError | HTTPException):
                log.exception("request failed", route=getattr(scope.get("route"), "path", None))
            await build_error_response(error, scope["path"])(scope, receive, send)

    async def _authenticate_request(self, request: Request, secret: str) -> Caller:
        """Queued requests with one secret share a lookup that began after they arrived, so a revocation still holds."""
        is_activity = BACKGROUND_HEADER not in request.headers
        key = compute_sha256(secret), is_activity
        started_at, caller = self.recent_lookups.get(key, (0, None))
        if caller is None or started_at <= get_arrival_time():
            started_at = time.monotonic()
            caller = await run_in_threadpool(self._load_caller, secret, is_activity)
            if len(self.recent_lookups) >= MAX_RECENT_LOOKUPS:
                self.recent_lookups.clear()
            self.recent_lookups[key] = started_at, caller
        if caller.must_enrol_second_factor and request.scope["path"] not in _ENROLMENT_PATHS:
            raise AuthorizationError("Your account needs a second factor. Set one up first.")
        return caller

    def _load_caller(self, secret: str, is_activity: bool) -> Caller:
        caller = self.database.read_without_snapshot(lambda connection: authenticate_secret(connection, secret))
        interval_seconds = min(MAX_ACTIVITY_INTERVAL_SECONDS, self.database.settings.sign_in_idle_seconds / 20)
        if is_activity and caller.idle_seconds > interval_seconds:
            self._try_record_activity(caller)
        return caller

    def _try_record_activity(self, caller: Caller) -> None:
        """A read must not depend on the write lock. If it is unavailable, the next request tries again."""
        lock_name = f"credential {caller.credential_id}"
        try:
            with self.database.write_concurrently(
                lock_name, timeout_seconds=OPTIONAL_WRITE_TIMEOUT_SECONDS
            ) as connection:
                record_activity(connection, caller.credential_id)
        except Exception as error:
            if not is_outage(error):
                raise
